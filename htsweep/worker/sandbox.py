"""The job's scratch folder: the unpacked code and environment, and what a checkpoint saves of it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys

from . import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE
from .pack import pack, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHECKPOINT = "checkpoint.tar.gz"
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Interrupted(Exception):
    """The worker, not the program, ended the attempt. `status` is what the job exits with."""

    def __init__(self, failure: str, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.failure, self.detail, self.status = failure, detail, status or EXIT_GIVE_UP


class Unfit(Interrupted):
    """The run cannot start, or with `elsewhere`, not on this machine."""

    def __init__(self, failure: str, detail: str, elsewhere: bool = False) -> None:
        super().__init__(failure, detail, EXIT_TRY_ELSEWHERE if elsewhere else None)


def untar(archive: str, folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    command = ["tar", "--no-same-owner", "-xzf", os.path.abspath(archive), "-C", folder]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().splitlines()[:1]
        raise Unfit("infrastructure", f"cannot unpack {os.path.basename(archive)}: {''.join(reason)}", elsewhere=True)


def _check_platform(built: dict[str, str]) -> None:
    import platform

    here = {"python": platform.python_version(), "system": platform.system(), "machine": platform.machine()}
    here["libc"] = platform.libc_ver()[1]
    wanted, found = ([side["python"].split(".")[:2], side["system"], side["machine"]] for side in (built, here))
    needs, has = ([int(part) for part in side["libc"].split(".") if part.isdigit()] for side in (built, here))
    if wanted != found or needs > has:
        said = ["Python {python} on {system} {machine} (libc {libc})".format(**side) for side in (built, here)]
        raise Unfit("setup", f"the packages were built for {said[0]}, but this machine has {said[1]}", elsewhere=True)


class Sandbox:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.root = os.getcwd()
        self.work = os.path.join(self.root, "work")
        self.pristine: dict[str, list[int]] = {}
        self.secrets = {name: os.environ[name] for name in spec.get("secret_variables", ()) if name in os.environ}
        for name in self.staged("secrets"):
            with open(name) as stream:
                self.secrets = json.load(stream)

    def staged(self, *roles: str) -> list[str]:
        return [name for role, name in self.spec["files"] if role in roles]

    def scan(self) -> dict[str, list[int]]:
        """Size and time of everything in the working folder. Folders count as unchanging."""
        found = {}
        for path, name in walk(self.work, "work"):
            status = os.lstat(path)
            folder = status.st_mode & 0o170000 == 0o040000
            found[name] = [0, 0] if folder else [status.st_size, status.st_mtime_ns]
        return found

    def reset(self) -> None:
        """Give the next run the snapshot and nothing else. It is unpacked again only if the last run altered it."""
        for name in self.staged("packages"):
            if not os.path.exists(".packages-unpacked"):
                self._unpack_packages(name)
                open(".packages-unpacked", "w").close()
        now = self.scan() if self.pristine and os.path.isdir(self.work) else {}
        if now and all(now.get(name) == stamp for name, stamp in self.pristine.items()):
            for name in reversed([name for name in now if name not in self.pristine]):
                (os.rmdir if now[name] == [0, 0] else os.unlink)(name)
            return
        shutil.rmtree(self.work, ignore_errors=True)
        os.makedirs(os.path.join(self.work, "results"))
        for name in self.staged("code", "inputs"):
            untar(name, self.work)
        for name in self.spec["links"] + ["env"] * bool(self.staged("archive")):
            if not os.path.lexists(os.path.join(self.work, name)):
                os.symlink(os.path.join("..", name), os.path.join(self.work, name))
        self.pristine = self.scan()

    def _unpack_packages(self, archive: str) -> None:
        """The tarball may hold the folder of packages, under any name, or just its contents."""
        for folder in ("packages", ".packages"):
            shutil.rmtree(folder, ignore_errors=True)
        untar(archive, ".packages")
        inside = os.listdir(".packages")
        wrapped = len(inside) == 1 and os.path.isdir(f".packages/{inside[0]}")
        wrapped = wrapped and not os.path.exists(f".packages/{inside[0]}/__init__.py")
        os.rename(f".packages/{inside[0]}" if wrapped else ".packages", "packages")
        if os.path.exists("packages/htsweep-platform.json"):
            with open("packages/htsweep-platform.json") as stream:
                _check_platform(json.load(stream))

    def save(self, *also: str) -> None:
        changed = [(name, name) for name, stamp in self.scan().items() if self.pristine.get(name) != stamp]
        more = [entry for name in also for entry in (walk(name, name) if os.path.isdir(name) else [(name, name)])]
        pack(changed + more, CHECKPOINT + ".part")
        os.replace(CHECKPOINT + ".part", CHECKPOINT)

    def variables(self, run: dict[str, Any]) -> dict[str, str]:
        env = {**os.environ, **self.secrets, **self.spec["env"]}
        if not os.access(env.get("HOME", ""), os.W_OK):
            env["HOME"] = os.path.join(self.root, "home")
            os.makedirs(env["HOME"], exist_ok=True)
        env["USER"] = env.get("USER") or self.spec["user"]
        env["LOGNAME"] = env.get("LOGNAME") or env["USER"]
        for name in THREAD_LIMITS:
            env.setdefault(name, str(run["cpus"]))
        env.setdefault("PYTHONUNBUFFERED", "1")  # a killed run's log must show how far it got
        programs, modules = [self._python_folder()], [self.work]
        if self.staged("packages"):
            modules.append(os.path.join(self.root, "packages"))
            programs.append(os.path.join(self.root, "packages", "bin"))
        env["PATH"] = os.pathsep.join([*programs, env.get("PATH") or "/usr/local/bin:/usr/bin:/bin"])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [*modules, env.get("PYTHONPATH")]))
        env.update(HTSWEEP_WORKER=os.path.join(self.root, self.staged("worker")[0]))
        env.update(PWD=self.work, HTSWEEP_SEED=str(run["seed"]), HTSWEEP_RUN=str(run["run"]))
        return env

    def _python_folder(self) -> str:
        """A folder in which both `python` and `python3` are the Python that job.sh chose."""
        folder, names, real = os.path.dirname(sys.executable), ("python", "python3"), os.path.realpath(sys.executable)
        if any(os.path.realpath(os.path.join(folder, name)) != real for name in names):
            folder = os.path.join(self.root, "bin")
            if not os.path.isdir(folder):
                os.mkdir(folder)
                for name in names:
                    os.symlink(sys.executable, os.path.join(folder, name))
        return folder
