"""The worker's other uses: an interactive shell in a run's sandbox, and installing and packing packages."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
import subprocess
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


def pip(folder: str, *arguments: str) -> int:
    """pip, installing into the packages folder as it would into an environment.

    By itself `pip install --target` either keeps an old version's files or upgrades every dependency, and it leaves
    the old version's metadata behind.
    """
    os.environ.pop("PIP_TARGET", None)  # it would reach the pip that builds a source package
    command = [sys.executable, "-m", "pip", *arguments]
    if "install" not in arguments:
        return subprocess.call(command)

    def plain(text: str) -> str:
        return re.sub(r"[-_.]+", "_", text).lower()

    def installed() -> dict[str, list[str]]:
        paths = glob.glob(os.path.join(glob.escape(folder), "*.dist-info"))
        return {path: os.path.basename(path)[: -len(".dist-info")].split("-", 1) for path in paths}

    before, asked = installed(), "_".join(re.findall(r"\w+", plain(" ".join(arguments))))
    with open(folder + ".pins", "w") as pins:
        pins.writelines(f"{n}=={v}\n" for n, v in before.values() if f"_{plain(n)}_" not in f"_{asked}_")
    pinned = [] if {"-r", "--requirement"} & set(arguments) else ["--constraint", pins.name]
    status = subprocess.call([*command, "--target", folder, "--upgrade", *pinned])
    replaced = {plain(name) for path, (name, _) in installed().items() if path not in before}
    for path, (name, _) in before.items():
        if plain(name) in replaced:
            shutil.rmtree(path)
    return status


def shell(job: Job, run: dict[str, Any]) -> int:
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
    command = " ".join(map(shlex.quote, attempt.filled(run["argv"])))
    os.makedirs(tools, exist_ok=True)
    os.makedirs(attempt.cwd, exist_ok=True)
    scripts = {
        "pip": f'exec python "$HTSWEEP_WORKER" pip {shlex.quote(packages)} "$@"',
        "htsweep-save": " ".join(map(shlex.quote, save)),
    }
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
    attempt.stop(0)
    return 0
