"""The job's scratch folder: the unpacked code and environment, and what a checkpoint saves of it."""

from __future__ import annotations

import json
import os
import stat
import subprocess
import sys
import tarfile

from . import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE, folders
from .pack import pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHECKPOINT, RESUME = "checkpoint.tar.gz", "resume.json"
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


def _kind(stamp: list[Any]) -> int:
    return stat.S_IFMT(stamp[2])


class Sandbox:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.root = os.getcwd()
        self.work = os.path.join(self.root, "work")
        self.pristine: folders.Stamps = {}
        self.secrets = {name: os.environ[name] for name in spec.get("secret_variables", ()) if name in os.environ}
        for name in self.staged("secrets"):
            with open(name) as stream:
                self.secrets = json.load(stream)

    def staged(self, *roles: str) -> list[str]:
        return [name for role, name in self.spec["files"] if role in roles]

    def _tops(self) -> list[str]:
        """Where a run can write: its folder, its source, and the home we gave it, whose hidden files are caches."""
        at_home = os.listdir("home") if os.path.isdir("home") else []
        return ["work", "source", *(f"home/{name}" for name in sorted(at_home) if not name.startswith("."))]

    def scan(self) -> folders.Stamps:
        """Packages and environments are unpacked beside these folders, and so are never walked."""
        return folders.stamps(*self._tops())

    def changed(self, now: folders.Stamps) -> folders.Stamps:
        return {path: stamp for path, stamp in now.items() if self.pristine.get(path) != stamp}

    def reset(self, run: dict[str, Any]) -> None:
        """Give the run the snapshot, its source if it has one, and nothing else.

        The snapshot is unpacked again only if the last run altered it.
        """
        for name in self.staged("packages"):
            if not os.path.exists(".packages-unpacked"):
                self._unpack_packages(name)
                open(".packages-unpacked", "w").close()
        folders.remove(folders.STRETCHES)
        now = self.scan() if self.pristine and "source" not in run else {}
        if now and all(now.get(path) == stamp for path, stamp in self.pristine.items()):
            for path in now:
                if path not in self.pristine:
                    folders.remove(path)
            return
        for path in self._tops():
            folders.remove(path)
        os.makedirs(os.path.join(self.work, "results"))
        for name in self.staged("code", "inputs"):
            untar(name, self.work)
        if "source" in run:
            sent = os.path.basename(run["source"]["path"])
            untar(sent if os.path.exists(sent) else run["source"]["path"], "source")
        for name in self.spec["links"] + ["env"] * bool(self.staged("archive")):
            if not os.path.lexists(os.path.join(self.work, name)):
                os.symlink(os.path.join("..", name), os.path.join(self.work, name))
        self.pristine = self.scan()

    def _unpack_packages(self, archive: str) -> None:
        """The tarball may hold the folder of packages, under any name, or just its contents."""
        for folder in ("packages", ".packages"):
            folders.remove(folder)
        untar(archive, ".packages")
        inside = os.listdir(".packages")
        wrapped = len(inside) == 1 and os.path.isdir(f".packages/{inside[0]}")
        wrapped = wrapped and not os.path.exists(f".packages/{inside[0]}/__init__.py")
        os.rename(f".packages/{inside[0]}" if wrapped else ".packages", "packages")
        if os.path.exists("packages/htsweep-platform.json"):
            with open("packages/htsweep-platform.json") as stream:
                _check_platform(json.load(stream))

    def save(self, state: dict[str, Any], outbox: str) -> None:
        """Write the checkpoint: the job's state first, then all that differs from the snapshot."""
        now = self.scan()
        gone = [path for path, stamp in self.pristine.items() if path not in now or _kind(now[path]) != _kind(stamp)]
        with open(RESUME, "w") as stream:
            json.dump({"state": state, "pristine": self.pristine, "gone": gone}, stream)
        readable = [path for path in self.changed(now) if os.path.islink(path) or os.access(path, os.R_OK)]
        paths = [RESUME, *readable, *folders.stamps(folders.STRETCHES, outbox)]
        pack(zip(paths, paths), CHECKPOINT + ".part")
        os.replace(CHECKPOINT + ".part", CHECKPOINT)

    def restore(self, run: dict[str, Any]) -> dict[str, Any] | None:
        """The state that was saved, if any. HTCondor restarts a job in place, or elsewhere with just its checkpoint."""
        if os.path.exists(RESUME):
            with open(RESUME) as stream:
                saved = json.load(stream)
            self.pristine = saved["pristine"]
            return saved["state"]
        if not os.path.exists(CHECKPOINT):
            return None
        self.reset(run)
        with tarfile.open(CHECKPOINT, "r|gz") as archive:
            saved = json.load(archive.extractfile(archive.next()))  # type: ignore[arg-type]
        for path in saved["gone"]:
            folders.remove(path)
        untar(CHECKPOINT, ".")
        with open(RESUME, "w") as stream:  # what counts as unchanged is what this machine unpacked
            json.dump({**saved, "pristine": self.pristine}, stream)
        return saved["state"]

    def variables(self, run: dict[str, Any]) -> dict[str, str]:
        env = {**os.environ, **self.secrets, **self.spec["env"]}
        # Some pools make the sandbox itself the home, where a run's files could not be told from theirs and ours.
        if not os.access(env.get("HOME", ""), os.W_OK) or os.path.realpath(env["HOME"]) == self.root:
            env["HOME"] = os.path.join(self.root, "home")
            os.makedirs(env["HOME"], exist_ok=True)
        env["USER"] = env.get("USER") or self.spec["user"]
        env["LOGNAME"] = env.get("LOGNAME") or env["USER"]
        for name in THREAD_LIMITS:
            env.setdefault(name, str(run["cpus"]))
        env.setdefault("PYTHONUNBUFFERED", "1")  # a killed run's log must show how far it got
        programs, modules = [self._python_folder()], [self.work]
        modules += [os.path.join(self.work, folder) for folder in self.spec["imports"]]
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
