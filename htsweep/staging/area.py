"""The staging folder. A file's name contains its hash and is never reused, because OSDF caches files by name."""

from __future__ import annotations

import hashlib
import json
import marshal
import os
import platform
import re
import shutil
import tarfile
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from htsweep import credentials
from htsweep.config.project import Project
from htsweep.config.site import Site
from htsweep.errors import HtsweepError
from htsweep.files import drafting, read_text
from htsweep.progress import bar
from htsweep.staging import indexes
from htsweep.store import records
from htsweep.store.batch import Staged
from htsweep.store.gzips import gzip_errors, open_gzip
from htsweep.worker import PLATFORM_FILE, pack, permissions

Entries = Sequence[tuple[str, str]]  # (path, name in the archive)
_MAIN = "import os, worker.job\nos._exit(worker.job.main())\n"  # all files are written, so skip Python's teardown
_NOT_FOR_SHORT_RUNS = ("worker/live/", "worker/metrics/")  # not precompiled: only long runs import these
FAST_ABOVE = 64 * 1024**2


def _compiled(path: str, name: str) -> bytes:
    """Return a .pyc file that Python never checks against its source. An existing bytecode cache is reused."""

    def with_file_name(code: Any) -> Any:
        if not isinstance(code, CodeType):
            return code
        return code.replace(co_filename=name, co_consts=tuple(map(with_file_name, code.co_consts)))

    flags = (1).to_bytes(4, "little") + bytes(8)
    # Later marshal versions record shared objects, so their output differs between processes.
    return MAGIC_NUMBER + flags + marshal.dumps(with_file_name(SourceFileLoader(name, path).get_code(name)), 2)


def _mode(role: str, entries: Entries, target: Path) -> int:
    """Return a mode that lets only readers of all the source files read a staged file. htsweep's files are public."""
    if role in ("job", "worker", "builder", "installer"):
        return permissions.EVERYONE
    if role in ("code", "inputs") and any(credentials.holds_credentials(*entry) for entry in entries):
        return permissions.OWNER
    return permissions.allowed((path for path, _ in entries), str(target))


class Contents(NamedTuple):
    """The fields of `Staged` other than the file's role, path and size."""

    unpacked: int = 0
    arch: str = ""
    system: int = 0


def _examine(path: Path, display_path: Path) -> Contents:
    """Check that a tarball is complete, and return its unpacked size and the platform that it was built for."""
    platform_info = {}
    read_errors: tuple[type[Exception], ...] = (*gzip_errors(), tarfile.TarError, ValueError)
    try:
        with open_gzip(str(path)) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                if Path(member.name).name == PLATFORM_FILE and (platform_file := archive.extractfile(member)):
                    platform_info = json.load(platform_file)
            while stream.read(1024**2):
                pass
            size = stream.tell()
    except read_errors as error:
        raise HtsweepError(
            f"{display_path} is not a complete .tar.gz: {error}", "pack it again, with tar -czf"
        ) from None
    arch, system = (re.sub(r"\W", "", str(platform_info.get(name, ""))) for name in ("pool_arch", "pool_system"))
    return Contents(size, arch, int(system) if system.isdigit() else 0)


@dataclass(frozen=True)
class Area:
    """Stages files in the project's staging/ folder, or in the site's staging area if they are large.

    In a dry run, `scratch` is set. New files are then written there, but get the paths that they would really have.
    """

    project: Project
    scratch: Path | None = None
    site: Site = field(default_factory=Site)
    runs_here: bool = False  # whether the jobs run on this machine
    has_image: bool = False  # whether the backend provides its own container image
    known: indexes.Hashes | None = None  # the hashes of the project's files, if already loaded

    def _folder(self, role: str, size: int) -> Path:
        """Return the folder for a file of this size. The job's executable always stays in the project."""
        if role != "job" and self.site.route(role, size).url:
            return self.site.area(self.project)
        return self.project.staging

    def _stage(self, role: str, suffix: str, entries: Entries, write: Callable[[Path], Contents]) -> Staged:
        """Stage the file that `write` creates, or reuse the earlier one if the entries have not changed."""
        stats = [os.lstat(path) for path, _ in entries]
        stamps = [
            (name, st.st_mode, st.st_size, st.st_mtime_ns, st.st_ctime_ns) for (_, name), st in zip(entries, stats)
        ]
        fingerprint = hashlib.sha256(repr((stamps, self.site.transfer, self.site.staging)).encode()).hexdigest()
        cache_path = self.project.staging / "cache" / f"{role}-{fingerprint[:32]}.json"
        cached = records.read_cache(cache_path, Staged)
        if cached and not cached.fault(self.project):
            return self._protected(cached, entries)
        started = time.time()
        draft_folder = self.project.staging
        with suppress(HtsweepError):  # a large draft could exceed the home folder's quota
            draft_folder = self._folder(role, sum(status.st_size for status in stats))
        with drafting((self.scratch or draft_folder) / role, _mode(role, entries, draft_folder / role)) as draft:
            contents = write(draft)
            size = draft.stat().st_size
            with draft.open("rb") as stream:
                target = self._folder(role, size) / f"{role}-{indexes.hash_of(stream)}{suffix}"
            is_in_project = target.parent == self.project.staging
            staged = Staged(role, f"staging/{target.name}" if is_in_project else str(target), size, *contents)
            if not self.scratch and not (target.is_file() and target.stat().st_size == size):
                with drafting(target, permissions.OWNER) as partial:
                    shutil.move(draft, partial)
                    partial.replace(target)
        # File times are coarse: a recently changed file could change again and keep its time, so do not cache it.
        if not self.scratch and all(status.st_mtime < started - 2 for status in stats):
            records.write_cache(cache_path, staged)
        return self._protected(staged, entries)

    def _protected(self, staged: Staged, entries: Entries) -> Staged:
        """Tighten a staged file's mode, since its sources may have been made private after it was staged."""
        path = self.project.root / staged.path
        with suppress(PermissionError):  # the file belongs to another user
            if not self.scratch:
                permissions.restrict(str(path), _mode(staged.role, entries, path))
        return staged

    def pack(self, role: str, entries: Entries, keep_times: bool = False) -> Staged:
        """Pack the entries into a tarball and stage it.

        `keep_times` is for installed packages, whose .pyc files are valid only if their sources keep their times.
        """

        def write(draft: Path) -> Contents:
            # ISA-L is several times faster, but only zlib gives the same bytes on every processor.
            if sum(os.lstat(path).st_size for path, _ in entries) <= FAST_ABOVE:
                return Contents(pack.pack(entries, str(draft), reproducible=not keep_times))
            from isal import isal_zlib

            with_progress = bar(entries, what=f"packing {role}", unit="file")
            return Contents(pack.pack(with_progress, str(draft), engine=isal_zlib, reproducible=not keep_times))

        if keep_times or self.scratch:
            return self._stage(role, ".tar.gz", entries, write)
        # Hash before packing, so that an edit in between makes the runs look stale rather than up to date.
        index = self.hashes.index(entries)
        staged = self._stage(role, ".tar.gz", entries, write)
        if not indexes.path_in(self.project.staging, staged.name).exists():
            mode = (self.project.root / staged.path).stat().st_mode & 0o666
            indexes.write(self.project.staging, staged.name, index, mode)
        return staged

    @cached_property
    def hashes(self) -> indexes.Hashes:
        return self.known or indexes.Hashes(self.project)

    def save_hashes(self) -> None:
        if not self.scratch:
            self.hashes.save()

    def environment(self, role: str, path: Path, top_folder: str) -> Staged:
        """Stage an environment that the user made. A folder is packed under the name `top_folder`."""
        if not path.is_dir():
            return self.freeze(role, path)
        entries = [entry for entry in pack.walk(os.path.realpath(path), top_folder) if entry[1]]
        return self.pack(role, entries, keep_times=True)

    def freeze(self, role: str, source: Path) -> Staged:
        """Stage a copy of a tarball or image, so that replacing the original does not affect queued jobs."""
        is_image = role == "container"

        def write(draft: Path) -> Contents:
            shutil.copyfile(source, draft)
            return Contents() if is_image else _examine(draft, source)

        self.hashes.of(os.path.realpath(source))  # hash it now, so that the first `status` does not have to
        return self._stage(role, ".sif" if is_image else ".tar.gz", [(os.path.realpath(source), str(source))], write)

    def program(self, role: str, source: Path) -> Staged:
        """Stage a binary that runs only on this machine's architecture."""

        def write(draft: Path) -> Contents:
            shutil.copyfile(source, draft)
            return Contents(arch=platform.machine())

        return self._stage(role, ".bin", [(os.path.realpath(source), str(source))], write)

    def script(self, role: str, source: Path) -> Staged:
        def write(draft: Path) -> Contents:
            draft.write_text(read_text(source), encoding="utf-8")  # this converts CRLF line endings
            draft.chmod(0o755)
            return Contents()

        return self._stage(role, ".sh", [(os.path.realpath(source), str(source))], write)

    def worker(self) -> Staged:
        package = Path(pack.__file__).parent
        modules = [(str(path), path.relative_to(package.parent).as_posix()) for path in sorted(package.rglob("*.py"))]

        def write(draft: Path) -> Contents:
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN)
                for path, name in modules:
                    archive.writestr(zipfile.ZipInfo(name), Path(path).read_bytes())
                    if name.startswith(_NOT_FOR_SHORT_RUNS):
                        continue
                    # Compiling takes a third of a job's start-up. Other Python versions ignore the .pyc files.
                    archive.writestr(zipfile.ZipInfo(name + "c"), _compiled(path, name))
            return Contents()

        return self._stage("worker", ".zip", modules, write)


@dataclass(frozen=True)
class _InPlace(Staged):
    """A user's file that stays where it is, but has the name that staging would give it."""

    staged_name: str = ""

    @property
    def name(self) -> str:
        return self.staged_name


class Preview(Area):
    """A staging area that computes the names of an environment's files without copying them."""

    def environment(self, role: str, path: Path, top_folder: str) -> Staged:
        return self.freeze(role, path)

    def freeze(self, role: str, source: Path) -> Staged:
        path = os.path.realpath(source)
        name = f"{role}-{self.hashes.of(path) or 'folder'}{'.sif' if role == 'container' else '.tar.gz'}"
        return _InPlace(role, path, 0, 0, staged_name=name)
