"""The job's scratch folder: unpack the code and environment into it, and save and restore its checkpoint."""

from __future__ import annotations

import json
import os
import re
import stat
import string
import subprocess
import sys
import tarfile
import time
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import GROUP_FOLDER, OUTBOX, PLATFORM_FILE, RUN_ROOT, WORK_DIR, filesystem
from ..tarball import pack
from . import read_tracking
from .attempt_state import BadMachineError

if TYPE_CHECKING:
    from ..spec import ConfigTemplates, GroupMember, JobHeader, RunSpec

RESUME_FILE = "resume.json"
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def untar(archive: str, folder: str, *options: str) -> None:
    os.makedirs(folder, exist_ok=True)
    command = ["tar", "--no-same-owner", "-xzf", os.path.abspath(archive), "-C", folder, *options]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().splitlines()[:1]
        raise BadMachineError("infrastructure", f"cannot unpack {os.path.basename(archive)}: {''.join(reason)}")


def locate_input(path: str) -> str:
    """Return the path of a job's input: the copy that the scheduler transferred, or else the original."""
    transferred = os.path.basename(path)
    return transferred if os.path.exists(transferred) else path


def input_folders(run: RunSpec) -> list[str]:
    """Return the folders that hold other runs' files. Each has them in results/."""
    return [*run["inputs"], *([GROUP_FOLDER] if "group" in run else [])]


def _unpack_group(group: Sequence[tuple[str, GroupMember]]) -> None:
    top = os.path.join(GROUP_FOLDER, "results")
    for tarball, member in group:
        untar(locate_input(tarball), os.path.join(top, member["folder"]), "--strip-components=1")
    with open(os.path.join(top, "index.json"), "w") as stream:
        json.dump([member for _, member in group], stream, indent=1)


def _check_platform(built: dict[str, str]) -> None:
    """Raise `BadMachineError` unless packages that were built on this platform work on this machine."""
    import platform

    def compatibility(machine: dict[str, str]) -> tuple[list[str], str, str]:
        return machine["python"].split(".")[:2], machine["system"], machine["machine"]

    def libc_version(machine: dict[str, str]) -> list[int]:
        return [int(part) for part in machine["libc"].split(".") if part.isdigit()]

    here = {"python": platform.python_version(), "system": platform.system(), "machine": platform.machine()}
    here["libc"] = platform.libc_ver()[1]
    if compatibility(built) != compatibility(here) or libc_version(built) > libc_version(here):
        describe = "Python {python} on {system} {machine} (libc {libc})".format_map
        detail = f"the packages were built for {describe(built)}, but this machine has {describe(here)}"
        raise BadMachineError("setup", detail)


def _read_checkpoint_state(checkpoint: str) -> dict[str, Any]:
    """Return the state that a checkpoint holds, or nothing if the file is absent, empty or was cut short in transit."""
    if not (os.path.isfile(checkpoint) and os.path.getsize(checkpoint)):
        return {}
    try:
        with tarfile.open(checkpoint, "r:gz") as archive:
            state = json.load(archive.extractfile(archive.getmembers()[0]))  # type: ignore[arg-type]
    except (EOFError, tarfile.TarError, zlib.error):
        return {}
    return state


def _file_type(stamp: list[Any]) -> int:
    return stat.S_IFMT(stamp[2])


class Sandbox:
    """The worker's current folder. `initial_stamps` describes the run's files as they were unpacked."""

    def __init__(self, header: JobHeader) -> None:
        self.header = header
        self.root = os.getcwd()
        self.work = os.path.join(self.root, WORK_DIR)
        self.initial_stamps: filesystem.FileStamps = {}
        self.inputs: list[str] = []  # the folders that hold other runs' files
        self._files: list[str] = []  # the staged files that only some runs are given
        self._is_prepared = False
        self.reads = read_tracking.ReadTracker()
        self.secrets = {name: os.environ[name] for name in header["secret_variables"] if name in os.environ}
        for name in self.staged_files("secrets"):
            with open(name) as stream:
                self.secrets = json.load(stream)

    def staged_files(self, *roles: str) -> list[str]:
        return [name for role, name in self.header["files"] if role in roles]

    def _writable_roots(self) -> list[str]:
        """Return where a run can write: its folder, its inputs, and its home except for hidden files (caches)."""
        in_home = os.listdir("home") if os.path.isdir("home") else []
        return [RUN_ROOT, *self.inputs, *(f"home/{name}" for name in sorted(in_home) if not name.startswith("."))]

    def scan(self) -> filesystem.FileStamps:
        """Return the stamps of the run's files. Packages and environments lie elsewhere, and are not scanned."""
        return self.reads.scan(*self._writable_roots())

    def _scan_and_watch(self, snapshot: Sequence[str]) -> filesystem.FileStamps:
        """Scan the run's files, and track reads of the snapshot's paths from now on."""
        self.reads = read_tracking.ReadTracker(snapshot)
        stamps = self.scan()
        self.reads.reset()
        return stamps

    def written_files(self) -> filesystem.FileStamps:
        """Return the files that the run has created or changed so far, and that are not empty."""
        changed = self.changed_files(self.scan())
        return {path: stamp for path, stamp in changed.items() if stat.S_ISREG(stamp[2]) and stamp[0]}

    def changed_files(self, now: filesystem.FileStamps) -> filesystem.FileStamps:
        """Return the stamps in `now` that are new or have changed since the files were unpacked."""
        return {path: stamp for path, stamp in now.items() if self.initial_stamps.get(path) != stamp}

    def prepare(self, run: RunSpec) -> None:
        """Give an attempt the snapshot, its inputs, and nothing else. After a checkpoint, change nothing."""
        if self._is_prepared:
            return
        for name in self.staged_files("packages"):
            if not os.path.exists(".packages-unpacked"):
                self._unpack_packages(name)
                open(".packages-unpacked", "w").close()
        filesystem.remove(filesystem.SEGMENTS_DIR)
        if input_folders(run) or self.inputs or run["files"] != self._files or not self._try_clean():
            self._unpack(run)
        if self.header["config"]:
            self._write_config(self.header["config"], run["config"])
        self._is_prepared = True

    def _write_config(self, config: ConfigTemplates, values: dict[str, str]) -> None:
        """Write the run's config file in place of the base file, so that paths relative to it still lead somewhere."""
        path = os.path.join(WORK_DIR, config["path"])
        if not os.path.realpath(os.path.dirname(path)).startswith(os.path.realpath(self.work)):
            raise OSError(f"{config['path']} is behind a link that leads out of the job's folder")
        pieces = list(config["pieces"]["\n".join(values)])
        pieces[1::2] = [values[key] for key in pieces[1::2]]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        filesystem.remove(path)
        text = "".join(pieces)
        for name in self.inputs:
            text = _fill(text, f"{{{name}}}", os.path.join(self.root, name, "results"))
        with open(path, "w", encoding="utf-8") as stream:
            stream.write(text)
        self.initial_stamps = self._scan_and_watch([name for name in self.reads.snapshot if name != path])

    def config_has(self, placeholder: str) -> bool:
        text = self._read_config()[1] if self.header["config"] else ""
        return _fill(text, placeholder, "") != text

    def fill_config(self, placeholder: str, value: str) -> None:
        """Fill in a placeholder of the run's config file, which still does not count as an output."""
        path, text = self._read_config()
        with open(path, "w", encoding="utf-8") as stream:
            stream.write(_fill(text, placeholder, value))
        self.initial_stamps[path] = filesystem.scan_stamps(path)[path]

    def _read_config(self) -> tuple[str, str]:
        assert self.header["config"]
        path = os.path.join(WORK_DIR, self.header["config"]["path"])
        with open(path, encoding="utf-8") as stream:
            return path, stream.read()

    def mark_used(self) -> None:
        """Make the next attempt start from clean files."""
        self._is_prepared = False

    def _try_clean(self) -> bool:
        """Remove the files that the last run added. Return False, and remove none, if it altered the snapshot."""
        now = self.scan() if self.initial_stamps else {}
        if not now or any(now.get(path) != stamp for path, stamp in self.initial_stamps.items()):
            return False
        for path in now:
            if path not in self.initial_stamps:
                filesystem.remove(path)  # bytecode too, or Python would not read the source again
        self.reads.reset()
        return True

    def _unpack(self, run: RunSpec) -> None:
        for path in (*self._writable_roots(), *input_folders(run)):
            filesystem.remove(path)
        self.inputs, self._files = input_folders(run), run["files"]
        os.makedirs(self.work)
        for name in self.staged_files("code"):
            untar(name, self.work)
        snapshot = read_tracking.list_paths(WORK_DIR)
        os.makedirs(os.path.join(self.work, "results"), exist_ok=True)
        for name in (*self.staged_files("inputs"), *map(locate_input, run["files"])):
            untar(name, self.work)
        for name, path in run["inputs"].items():
            untar(locate_input(path), name)
        if "group" in run:
            _unpack_group(run["group"])
        links = [*self.header["links"], *run["links"]]
        places = {os.path.join(WORK_DIR, name): name for name in links}
        if self.staged_files("archive"):
            places.update({f"{WORK_DIR}/env": "env", f"{WORK_DIR}/../env": "env"})
        if self.staged_files("packages", "builder"):
            places[f"{WORK_DIR}/../packages"] = "packages"
        places["work"] = WORK_DIR  # where built environments expect the project
        for link, target in places.items():
            if not os.path.lexists(link):
                os.symlink(os.path.relpath(target, os.path.dirname(link) or "."), link)
        self.initial_stamps = self._scan_and_watch(snapshot)

    def _unpack_packages(self, archive: str) -> None:
        """Unpack into packages/. The tarball may hold that folder under any name, or only its contents."""
        for folder in ("packages", ".packages"):
            filesystem.remove(folder)
        untar(archive, ".packages")
        inside = os.listdir(".packages")
        wrapped = len(inside) == 1 and os.path.isdir(f".packages/{inside[0]}")
        wrapped = wrapped and not os.path.exists(f".packages/{inside[0]}/__init__.py")
        os.rename(f".packages/{inside[0]}" if wrapped else ".packages", "packages")
        if os.path.exists(f"packages/{PLATFORM_FILE}"):
            with open(f"packages/{PLATFORM_FILE}") as stream:
                _check_platform(json.load(stream))

    def save_checkpoint(self, state: dict[str, Any], checkpoint: str) -> None:
        """Write the checkpoint: the job's state first, then every file that differs from the snapshot."""
        now = self.scan()
        initial = self.initial_stamps
        gone = [path for path in initial if path not in now or _file_type(now[path]) != _file_type(initial[path])]
        saved = {"state": state, "pristine": initial, "snapshot": sorted(self.reads.snapshot), "gone": gone}
        with open(RESUME_FILE, "w") as stream:
            json.dump({**saved, "time": time.time()}, stream)
        readable = [path for path in self.changed_files(now) if os.path.islink(path) or os.access(path, os.R_OK)]
        paths = [RESUME_FILE, *readable, *filesystem.scan_stamps(filesystem.SEGMENTS_DIR, OUTBOX, "large")]
        pack(zip(paths, paths), checkpoint + ".part", mode=filesystem.OWNER_MODE)
        os.replace(checkpoint + ".part", checkpoint)

    def restore_checkpoint(self, run: RunSpec, checkpoints: Sequence[str]) -> dict[str, Any] | None:
        """Return the saved state, if any. After a move to another machine, unpack the newest checkpoint first."""
        if os.path.exists(RESUME_FILE):
            with open(RESUME_FILE) as stream:
                saved = json.load(stream)
            self.initial_stamps, self.inputs, self._files = saved["pristine"], input_folders(run), run["files"]
            self._is_prepared = True
            self._scan_and_watch(saved["snapshot"])
            return saved["state"]
        states = zip(map(_read_checkpoint_state, checkpoints), checkpoints)
        complete = [(saved, path) for saved, path in states if saved]
        if not complete:
            return None
        saved, checkpoint = max(complete, key=lambda pair: pair[0]["time"])
        self.prepare(run)
        for path in saved["gone"]:
            filesystem.remove(path)
        untar(checkpoint, ".")
        with open(RESUME_FILE, "w") as stream:  # changes are measured against the files that this machine unpacked
            json.dump({**saved, "pristine": self.initial_stamps}, stream)
        return saved["state"]

    def variables(self, run: RunSpec) -> dict[str, str]:
        env, own = {**os.environ, **self.secrets}, {**self.header["env"], **run.get("env", {})}
        if "HOME" in own:
            env["HOME"] = string.Template(own.pop("HOME")).safe_substitute(env)
        # Some pools set HOME to the sandbox itself, where a run's files would mix with the pool's and the worker's.
        if not os.access(env.get("HOME", ""), os.W_OK) or os.path.realpath(env["HOME"]) == self.root:
            env["HOME"] = os.path.join(self.root, "home")
            os.makedirs(env["HOME"], exist_ok=True)
        env["USER"] = env.get("USER") or self.header["user"]
        env["LOGNAME"] = env.get("LOGNAME") or env["USER"]
        env["PATH"] = env.get("PATH") or "/usr/local/bin:/usr/bin:/bin"
        env.update(PWD=self.work, HTSWEEP_SEED=str(run["seed"]), HTSWEEP_RUN=str(run["run"]))
        if run["seed"] is None:
            del env["HTSWEEP_SEED"]
        for name, value in own.items():
            env[name] = string.Template(value).safe_substitute(env)
        for name in THREAD_LIMITS:
            env.setdefault(name, str(run["cpus"]))
        env.setdefault("PYTHONUNBUFFERED", "1")  # a killed run's log must show how far it got
        programs, modules = [self._make_python_folder()], [self.work]
        modules += [os.path.join(self.work, folder) for folder in self.header["imports"]]
        if self.staged_files("packages"):
            modules.append(os.path.join(self.root, "packages"))
            programs.append(os.path.join(self.root, "packages", "bin"))
        env["PATH"] = os.pathsep.join([*programs, env["PATH"]])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [*modules, env.get("PYTHONPATH")]))
        env.update(HTSWEEP_WORKER=os.path.join(self.root, self.staged_files("worker")[0]))
        return env

    def _make_python_folder(self) -> str:
        """Return a folder in which both `python` and `python3` are the Python that job.sh chose."""
        folder, names, real = os.path.dirname(sys.executable), ("python", "python3"), os.path.realpath(sys.executable)
        if any(os.path.realpath(os.path.join(folder, name)) != real for name in names):
            folder = os.path.join(self.root, "bin")
            if not os.path.isdir(folder):
                os.mkdir(folder)
                for name in names:
                    os.symlink(sys.executable, os.path.join(folder, name))
        return folder


def _fill(text: str, placeholder: str, value: str) -> str:
    """Fill in a placeholder of a config file. After a dollar sign it is the program's, as in OmegaConf's ${source}."""
    return re.sub(r"(?<!\$)" + re.escape(placeholder), lambda _: value, text)
