"""The worker's other uses: an interactive shell in a run's sandbox, and packing an environment."""

from __future__ import annotations

import os
import shlex
import sys
import zlib

from .attempt import Attempt
from .outbox import Outbox
from .pack import pack, walk
from .sandbox import Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .job import Job


def pack_packages(folder: str, tarball: str) -> int:
    try:
        from isal import isal_zlib as engine
    except ImportError:
        engine = zlib  # type: ignore[misc]
    pack(walk(folder, "packages"), tarball + ".part", engine=engine)
    os.replace(tarball + ".part", tarball)
    return 0


def shell(job: Job, run: dict[str, Any]) -> int:
    import subprocess

    root, outbox = job.sandbox.root, Outbox("out", job.spec["batch"], run["run"])
    attempt = Attempt(job, run, outbox, {"seconds": 0})
    print("htsweep: unpacking...", flush=True)
    try:
        attempt.prepare()
    except Unfit as problem:  # which may be just what the user has come to look at
        attempt.env = attempt.env or job.sandbox.variables(run)
        outbox.say(problem.detail)
    for log in filter(os.path.exists, outbox.logs):
        with open(log, errors="replace") as stream:
            print(stream.read(), end="")
    packages, tools = os.path.join(root, "packages"), os.path.join(root, "tools")
    save = ["bash", os.path.join(root, job.sandbox.staged("builder")[0]), "", packages, f"{root}/out/packages.tar.gz"]
    command = " ".join(map(shlex.quote, run["argv"]))
    os.makedirs(tools, exist_ok=True)
    os.makedirs(attempt.cwd, exist_ok=True)
    scripts = {"pip": 'exec python -m pip "$@"', "htsweep-save": " ".join(map(shlex.quote, save))}
    for name, text in {**scripts, "rc": f"PS1='(htsweep) \\W$ '\nhistory -s {shlex.quote(command)}"}.items():
        with open(os.path.join(tools, name), "w", encoding="utf-8") as stream:
            stream.write(f"#!/bin/bash\n{text}\n")
        os.chmod(stream.name, 0o755)
    env = dict(attempt.env, PIP_TARGET=packages, HISTFILE="")
    env["PATH"] = os.pathsep.join([tools, env["PATH"], os.path.join(packages, "bin")])
    env["PYTHONPATH"] = os.pathsep.join([env.get("PYTHONPATH", "."), packages])
    print(f"\nThis is the run's code and environment. Try its command (it is in the history too):\n\n  {command}\n")
    print("After `pip install`, `htsweep-save` keeps the environment for later batches. `exit` ends the job.")
    sys.stdout.flush()
    subprocess.call(["bash", "--rcfile", os.path.join(tools, "rc"), "-i"], env=env, cwd=attempt.cwd)
    for tree in attempt.trees:
        tree.stop(job.alarm, 0)
    return 0
