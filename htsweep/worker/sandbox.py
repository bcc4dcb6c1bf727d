"""The job's scratch folder: the unpacked code and environment, and what a checkpoint saves of it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

from .pack import pack, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHECKPOINT = "checkpoint.tar.gz"
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Unfit(Exception):
    """The run cannot start here."""

    def __init__(self, failure: str, detail: str, elsewhere: bool = False) -> None:
        super().__init__(detail)
        self.failure, self.detail, self.elsewhere = failure, detail, elsewhere


def untar(archive: str, folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    command = ["tar", "--no-same-owner", "-xzf", os.path.abspath(archive), "-C", folder]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().splitlines()[:1]
        raise Unfit("infrastructure", f"cannot unpack {os.path.basename(archive)}: {''.join(reason)}", elsewhere=True)


class Sandbox:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.root = os.getcwd()
        self.work = os.path.join(self.root, "work")
        self.pristine: dict[str, list[int]] = {}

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
                untar(name, ".")
                open(".packages-unpacked", "w").close()
        now = self.scan() if self.pristine and os.path.isdir(self.work) else {}
        if now and all(now.get(name) == stamp for name, stamp in self.pristine.items()):
            for name in reversed([name for name in now if name not in self.pristine]):
                (os.rmdir if now[name] == [0, 0] else os.unlink)(name)
            return
        shutil.rmtree(self.work, ignore_errors=True)
        os.makedirs(os.path.join(self.work, "results"))
        for name in self.staged("code"):
            untar(name, self.work)
        self.pristine = self.scan()

    def save(self, *also: str) -> None:
        changed = [(name, name) for name, stamp in self.scan().items() if self.pristine.get(name) != stamp]
        more = [entry for name in also for entry in (walk(name, name) if os.path.isdir(name) else [(name, name)])]
        pack(changed + more, CHECKPOINT + ".part")
        os.replace(CHECKPOINT + ".part", CHECKPOINT)

    def variables(self, run: dict[str, Any]) -> dict[str, str]:
        env = dict(os.environ)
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
