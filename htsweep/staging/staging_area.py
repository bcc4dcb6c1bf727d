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

from isal import isal_zlib

from htsweep.config.project import Project
from htsweep.config.site_profile import SiteProfile
from htsweep.model.errors import HtsweepError
from htsweep.staging import file_hashes
from htsweep.store import records
from htsweep.store.batch import StagedFile
from htsweep.store.read_tarball import GZIP_ERRORS, open_gzip
from htsweep.util import credentials
from htsweep.util.console import progress_bar
from htsweep.util.files import read_text, temporary_path
from htsweep.worker import PLATFORM_FILE, filesystem, tarball

FileEntries = Sequence[tuple[str, str]]  # (path, name in the archive)
_MAIN = "import os, worker.job\nos._exit(worker.job.main())\n"  # all files are written, so skip Python's teardown
_NOT_PRECOMPILED = ("worker/progress/", "worker/metrics/")  # only long runs import these
FAST_GZIP_ABOVE = 64 * 1024**2


def _compile_pyc(path: str, name: str) -> bytes:
    """Return a .pyc file that Python never checks against its source. An existing bytecode cache is reused."""

    def with_file_name(code: Any) -> Any:
        if not isinstance(code, CodeType):
            return code
        return code.replace(co_filename=name, co_consts=tuple(map(with_file_name, code.co_consts)))

    flags = (1).to_bytes(4, "little") + bytes(8)
    # Later marshal versions record shared objects, so their output differs between processes.
    return MAGIC_NUMBER + flags + marshal.dumps(with_file_name(SourceFileLoader(name, path).get_code(name)), 2)


def _staged_file_mode(role: str, entries: FileEntries, target: Path) -> int:
    """Return a mode that lets only readers of all the source files read a staged file. htsweep's files are public."""
    if role in ("job", "worker", "builder", "installer"):
        return filesystem.PUBLIC_MODE
    if role in ("code", "inputs") and any(credentials.holds_credentials(*entry) for entry in entries):
        return filesystem.OWNER_MODE
    return filesystem.widest_mode((path for path, _ in entries), str(target))


class ArchiveInfo(NamedTuple):
    """The fields of `StagedFile` other than the file's role, path and size."""

    unpacked: int = 0
    arch: str = ""
    system: int = 0


def _inspect_tarball(path: Path, display_path: Path) -> ArchiveInfo:
    """Check that a tarball is complete, and return its unpacked size and the platform that it was built for."""
    platform_info = {}
    read_errors: tuple[type[Exception], ...] = (*GZIP_ERRORS, tarfile.TarError, ValueError)
    try:
        with open_gzip(str(path)) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                if Path(member.name).name == PLATFORM_FILE and (platform_file := archive.extractfile(member)):
                    platform_info = json.load(platform_file)
            while stream.read(1024**2):
                pass
            size = stream.tell()
    except read_errors as error:
        problem = f"{display_path} is not a complete .tar.gz: {error}"
        raise HtsweepError(problem, "pack it again, with tar -czf") from None
    arch, system = (re.sub(r"\W", "", str(platform_info.get(name, ""))) for name in ("pool_arch", "pool_system"))
    return ArchiveInfo(size, arch, int(system) if system.isdigit() else 0)


@dataclass(frozen=True)
class StagingArea:
    """Stages files in the project's staging/ folder, or in the site's staging area if they are large.

    In a dry run, `scratch` is set. New files are then written there, but get the paths that they would really have.
    """

    project: Project
    scratch: Path | None = None
    site: SiteProfile = field(default_factory=SiteProfile)
    runs_here: bool = False  # whether the jobs run on this machine
    has_image: bool = False  # whether the backend provides its own container image
    apptainer: str = ""  # the program that pulls an image for all jobs, if they share this filesystem
    loaded_hashes: file_hashes.FileHashes | None = None  # the hashes of the project's files, if already loaded

    def _folder_for(self, role: str, size: int) -> Path:
        """Return the folder for a file of this size. The job's executable always stays in the project."""
        if role != "job" and self.site.find_route(role, size).url:
            return self.site.project_staging_folder(self.project)
        return self.project.staging

    def _stage(self, role: str, suffix: str, entries: FileEntries, write: Callable[[Path], ArchiveInfo]) -> StagedFile:
        """Stage the file that `write` creates, or reuse the earlier one if the entries have not changed."""
        names, stats = [name for _, name in entries], [os.lstat(path) for path, _ in entries]
        stamps = [(name, st.st_mode, st.st_size, st.st_mtime_ns, st.st_ctime_ns) for name, st in zip(names, stats)]
        fingerprint = hashlib.sha256(repr((stamps, self.site.transfer, self.site.staging)).encode()).hexdigest()
        cache_path = self.project.staging / "cache" / f"{role}-{fingerprint[:32]}.json"
        cached = records.read_cache(cache_path, StagedFile)
        if cached and not cached.find_problem(self.project):
            return self._restrict_access(cached, entries)
        started = time.time()
        draft_folder = self.project.staging
        with suppress(HtsweepError):  # a large draft could exceed the home folder's quota
            draft_folder = self._folder_for(role, sum(status.st_size for status in stats))
        mode = _staged_file_mode(role, entries, draft_folder / role)
        with temporary_path((self.scratch or draft_folder) / role, mode) as draft:
            contents = write(draft)
            size = draft.stat().st_size
            with draft.open("rb") as stream:
                target = self._folder_for(role, size) / f"{role}-{file_hashes.hash_stream(stream)}{suffix}"
            is_in_project = target.parent == self.project.staging
            staged = StagedFile(role, f"staging/{target.name}" if is_in_project else str(target), size, *contents)
            if not self.scratch and not (target.is_file() and target.stat().st_size == size):
                with temporary_path(target, filesystem.OWNER_MODE) as partial:
                    shutil.move(draft, partial)
                    partial.replace(target)
        # File times are coarse: a recently changed file could change again and keep its time, so do not cache it.
        if not self.scratch and all(status.st_mtime < started - 2 for status in stats):
            records.write_cache(cache_path, staged)
        return self._restrict_access(staged, entries)

    def _restrict_access(self, staged: StagedFile, entries: FileEntries) -> StagedFile:
        """Tighten a staged file's mode, since its sources may have been made private after it was staged."""
        path = self.project.root / staged.path
        with suppress(PermissionError):  # the file belongs to another user
            if not self.scratch:
                filesystem.restrict_mode(str(path), _staged_file_mode(staged.role, entries, path))
        return staged

    def stage_tarball(self, role: str, entries: FileEntries, keep_times: bool = False) -> StagedFile:
        """Pack the entries into a tarball and stage it.

        `keep_times` is for installed packages, whose .pyc files are valid only if their sources keep their times.
        """

        def write(draft: Path) -> ArchiveInfo:
            # ISA-L is several times faster, but only zlib gives the same bytes on every processor.
            if sum(os.lstat(path).st_size for path, _ in entries) <= FAST_GZIP_ABOVE:
                return ArchiveInfo(tarball.pack(entries, str(draft), reproducible=not keep_times))
            with_progress = progress_bar(entries, description=f"packing {role}", unit="file")
            return ArchiveInfo(tarball.pack(with_progress, str(draft), engine=isal_zlib, reproducible=not keep_times))

        if keep_times or self.scratch:
            return self._stage(role, ".tar.gz", entries, write)
        # Hash before packing, so that an edit in between makes the runs look stale rather than up to date.
        index = self.hashes.build_index(entries)
        staged = self._stage(role, ".tar.gz", entries, write)
        if not file_hashes.index_path(self.project.staging, staged.name).exists():
            mode = (self.project.root / staged.path).stat().st_mode & 0o666
            file_hashes.write_index(self.project.staging, staged.name, index, mode)
        return staged

    @cached_property
    def hashes(self) -> file_hashes.FileHashes:
        return self.loaded_hashes or file_hashes.FileHashes(self.project)

    def save_hashes(self) -> None:
        if not self.scratch:
            self.hashes.save()

    def stage_environment(self, role: str, path: Path, top_folder: str) -> StagedFile:
        """Stage an environment that the user made. A folder is packed under the name `top_folder`."""
        if not path.is_dir():
            return self.stage_copy(role, path)
        entries = [entry for entry in tarball.walk(os.path.realpath(path), top_folder) if entry[1]]
        return self.stage_tarball(role, entries, keep_times=True)

    def stage_copy(self, role: str, source: Path) -> StagedFile:
        """Stage a copy of a tarball or image, so that replacing the original does not affect queued jobs."""
        is_image = role == "container"

        def write(draft: Path) -> ArchiveInfo:
            shutil.copyfile(source, draft)
            return ArchiveInfo() if is_image else _inspect_tarball(draft, source)

        self.hashes.hash_file(os.path.realpath(source))  # hash it now, so that the first `status` does not have to
        return self._stage(role, ".sif" if is_image else ".tar.gz", [(os.path.realpath(source), str(source))], write)

    def stage_program(self, role: str, source: Path) -> StagedFile:
        """Stage a binary that runs only on this machine's architecture."""

        def write(draft: Path) -> ArchiveInfo:
            shutil.copyfile(source, draft)
            return ArchiveInfo(arch=platform.machine())

        return self._stage(role, ".bin", [(os.path.realpath(source), str(source))], write)

    def stage_script(self, role: str, source: Path) -> StagedFile:
        def write(draft: Path) -> ArchiveInfo:
            draft.write_text(read_text(source), encoding="utf-8")  # this converts CRLF line endings
            draft.chmod(0o755)
            return ArchiveInfo()

        return self._stage(role, ".sh", [(os.path.realpath(source), str(source))], write)

    def stage_worker(self) -> StagedFile:
        package = Path(tarball.__file__).parent
        modules = [(str(path), path.relative_to(package.parent).as_posix()) for path in sorted(package.rglob("*.py"))]

        def write(draft: Path) -> ArchiveInfo:
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(zipfile.ZipInfo("__main__.py"), _MAIN)
                for path, name in modules:
                    archive.writestr(zipfile.ZipInfo(name), Path(path).read_bytes())
                    if name.startswith(_NOT_PRECOMPILED):
                        continue
                    # Compiling takes a third of a job's start-up. Other Python versions ignore the .pyc files.
                    archive.writestr(zipfile.ZipInfo(name + "c"), _compile_pyc(path, name))
            return ArchiveInfo()

        return self._stage("worker", ".zip", modules, write)


@dataclass(frozen=True)
class _UnstagedFile(StagedFile):
    """A user's file that stays where it is, but has the name that staging would give it."""

    staged_name: str = ""

    @property
    def name(self) -> str:
        return self.staged_name


class PreviewArea(StagingArea):
    """A staging area that computes the names of an environment's files without copying them."""

    def stage_environment(self, role: str, path: Path, top_folder: str) -> StagedFile:
        return self.stage_copy(role, path)

    def stage_copy(self, role: str, source: Path) -> StagedFile:
        path = os.path.realpath(source)
        name = f"{role}-{self.hashes.hash_file(path) or 'folder'}{'.sif' if role == 'container' else '.tar.gz'}"
        return _UnstagedFile(role, path, 0, 0, staged_name=name)
