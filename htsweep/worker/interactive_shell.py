"""An interactive shell in a run's sandbox."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .attempt import RunAttempt
from .outbox import Outbox
from .runtime.attempt_state import AttemptInterrupted, AttemptProgress
from .runtime.context import Worker
from .runtime.sandbox import Sandbox

if TYPE_CHECKING:
    from .spec import RunSpec


def open_shell(worker: Worker, run: RunSpec) -> None:
    """Prepare the run's sandbox, and run an interactive bash in it until the user exits."""
    outbox = Outbox("out", worker.header["batch"], run["run"])
    attempt = RunAttempt(worker, run, outbox, AttemptProgress())
    print("htsweep: unpacking...", flush=True)
    try:
        attempt.prepare(for_shell=True)
    except AttemptInterrupted as interruption:  # the user may have opened the shell to debug this very failure
        outbox.write_message(interruption.ending.detail)
    for log in filter(os.path.exists, outbox.logs):
        with open(log, errors="replace") as stream:
            print(stream.read(), end="")
    launch, packages = attempt.launch, os.path.join(worker.sandbox.root, "packages")
    command = _shell_join(launch.fill_placeholders(launch.add_resume_args(run["argv"])))
    tools = _write_tools(worker.sandbox, packages, command)
    env = dict(launch.variables(), PIP_TARGET=packages, HISTFILE="")
    env["PATH"] = os.pathsep.join([tools, env["PATH"], os.path.join(packages, "bin")])
    env["PYTHONPATH"] = os.pathsep.join([env.get("PYTHONPATH", "."), packages])
    print(f"\nThis is the run's code and environment. Try the run's command (also in the history):\n\n  {command}\n")
    print(
        "After `pip install`, `htsweep-save` keeps the environment for later batches. `exit` ends the job.", flush=True
    )
    os.makedirs(launch.cwd, exist_ok=True)
    subprocess.call(["bash", "--rcfile", os.path.join(tools, "rc"), "-i"], env=env, cwd=launch.cwd)
    attempt.context.stop(0)


def _shell_join(argv: Sequence[str]) -> str:
    return " ".join(map(shlex.quote, argv))


def _write_tools(sandbox: Sandbox, packages: str, command: str) -> str:
    """Write the shell's `pip`, `htsweep-save` and start-up file, and return their folder."""
    builder = os.path.join(sandbox.root, sandbox.staged_files("builder")[0])
    folder = os.path.join(sandbox.root, "tools")
    scripts = {
        "pip": f'exec python "$HTSWEEP_WORKER" pip {shlex.quote(packages)} "$@"',
        "htsweep-save": _shell_join(["bash", builder, "", packages, f"{sandbox.root}/out/packages.tar.gz"]),
        # Apptainer's PROMPT_COMMAND would replace the prompt.
        "rc": f"unset PROMPT_COMMAND\nPS1='(htsweep) \\W$ '\nhistory -s {shlex.quote(command)}",
    }
    os.makedirs(folder, exist_ok=True)
    for name, text in scripts.items():
        with open(os.path.join(folder, name), "w", encoding="utf-8") as stream:
            stream.write(f"#!/bin/bash\n{text}\n")
        os.chmod(stream.name, 0o755)
    return folder
