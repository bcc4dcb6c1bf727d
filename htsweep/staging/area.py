"""The staging folder. A name there stands for one content for ever, because caches such as OSDF's go by name."""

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
_MAIN = "import os, worker.job\nos._exit(worker.job.main())\n"  # all is written by then, so skip the teardown
_NOT_FOR_SHORT_RUNS = ("worker/live/", "worker/metrics/")  # a run that imports these has the time to compile them
FAST_ABOVE = 64 * 1024**2


def _compiled(path: str, name: str) -> bytes:
    """A .pyc file that is never checked against its source. It is made of this Python's own cache, if there is one."""

    def named(code: Any) -> Any:
        is_code = isinstance(code, CodeType)
        return code.replace(co_filename=name, co_consts=tuple(map(named, code.co_consts))) if is_code else code

    unchecked = (1).to_bytes(4, "little") + bytes(8)
    # Later versions of the format note which objects are shared, and so differ from one process to the next.
    return MAGIC_NUMBER + unchecked + marshal.dumps(named(SourceFileLoader(name, path).get_code(name)), 2)


def _mode(role: str, entries: Entries, target: Path) -> int:
    """Return a mode that lets nobody read a staged file who cannot read what is in it. htsweep's own are public."""
    if role in ("job", "worker", "builder", "installer"):
        return permissions.EVERYONE
    if role in ("code", "inputs") and any(credentials.holds_credentials(*entry) for entry in entries):
        return permissions.OWNER
    return permissions.allowed((path for path, _ in entries), str(target))


class Contents(NamedTuple):
    """What `Staged` knows of a file besides its place and size."""

    unpacked: int = 0
    arch: str = ""
    system: int = 0


def _examine(path: Path, shown: Path) -> Contents:
    """A tarball may hold its builder's note of the machines that it needs."""
    needs = {}
    faults: tuple[type[Exception], ...] = (*gzip_errors(), tarfile.TarError, ValueError)
    try:
        with open_gzip(str(path)) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                if Path(member.name).name == PLATFORM_FILE and (notes := archive.extractfile(member)):
                    needs = json.load(notes)
            while stream.read(1024**2):
                pass
            size = stream.tell()
    except faults as problem:
        raise HtsweepError(f"{shown} is not a whole .tar.gz: {problem}", "pack it again, with tar -czf") from None
    arch, system = (re.sub(r"\W", "", str(needs.get(name, ""))) for name in ("pool_arch", "pool_system"))
    return Contents(size, arch, int(system) if system.isdigit() else 0)


@dataclass(frozen=True)
class Area:
    """With `scratch` set, as in a dry run, new files go there but are named as if they were staged."""

    project: Project
    scratch: Path | None = None
    site: Site = field(default_factory=Site)
    runs_here: bool = False  # whether the jobs run on this machine
    has_image: bool = False  # whether the backend gives them one of its own
    known: indexes.Hashes | None = None  # the hashes of the project's files, if they have been loaded already

    def _folder(self, role: str, size: int) -> Path:
        """Where a file of this size belongs. The executable must stay at home."""
        return (
            self.site.area(self.project) if role != "job" and self.site.route(role, size).url else self.project.staging
        )

    def _stage(self, role: str, suffix: str, entries: Entries, write: Callable[[Path], Contents]) -> Staged:
        """Stage what `write` makes of the entries, unless they are just as they were the last time."""
        stats = [os.lstat(path) for path, _ in entries]
        stamps = [(name, s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for (_, name), s in zip(entries, stats)]
        fingerprint = hashlib.sha256(repr((stamps, self.site.transfer, self.site.staging)).encode()).hexdigest()
        memo = self.project.staging / "cache" / f"{role}-{fingerprint[:32]}.json"
        known = records.read_cache(memo, Staged)
        if known and not known.fault(self.project):
            return self._protected(known, entries)
        began, near = time.time(), self.project.staging
        with suppress(HtsweepError):  # a large draft could overrun the quota at home
            near = self._folder(role, sum(status.st_size for status in stats))
        with drafting((self.scratch or near) / role, _mode(role, entries, near / role)) as draft:
            contents = write(draft)
            size = draft.stat().st_size
            with draft.open("rb") as stream:
                target = self._folder(role, size) / f"{role}-{indexes.hash_of(stream)}{suffix}"
            at_home = target.parent == self.project.staging
            staged = Staged(role, f"staging/{target.name}" if at_home else str(target), size, *contents)
            if not self.scratch and not (target.is_file() and target.stat().st_size == size):
                with drafting(target, permissions.OWNER) as beside:
                    shutil.move(draft, beside)
                    beside.replace(target)
        # File times are coarse, so an edit just after this look at a fresh file might leave its stamp unchanged.
        if not self.scratch and all(status.st_mtime < began - 2 for status in stats):
            records.write_cache(memo, staged)
        return self._protected(staged, entries)

    def _protected(self, staged: Staged, entries: Entries) -> Staged:
        """A file of this content may have been staged before its sources were made private."""
        path = self.project.root / staged.path
        with suppress(PermissionError):  # it is another user's
            if not self.scratch:
                permissions.restrict(str(path), _mode(staged.role, entries, path))
        return staged

    def pack(self, role: str, entries: Entries, keep_times: bool = False) -> Staged:
        """`keep_times` is for installed packages, whose compiled files are valid only with their sources' times."""

        def write(draft: Path) -> Contents:
            # ISA-L is several times faster, but only zlib gives the same bytes on every processor.
            if sum(os.lstat(path).st_size for path, _ in entries) <= FAST_ABOVE:
                return Contents(pack.pack(entries, str(draft), reproducible=not keep_times))
            from isal import isal_zlib

            shown = bar(entries, what=f"packing {role}", unit="file")
            return Contents(pack.pack(shown, str(draft), engine=isal_zlib, reproducible=not keep_times))

        if keep_times or self.scratch:
            return self._stage(role, ".tar.gz", entries, write)
        # Hash before packing: an edit in between then makes the runs look stale, and never fresh.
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

    def environment(self, role: str, path: Path, inside: str) -> Staged:
        """Stage the user's own environment. A folder is packed under the name `inside`."""
        if not path.is_dir():
            return self.freeze(role, path)
        entries = [entry for entry in pack.walk(os.path.realpath(path), inside) if entry[1]]
        return self.pack(role, entries, keep_times=True)

    def freeze(self, role: str, source: Path) -> Staged:
        """Stage a copy of a finished tarball or image, so that replacing the original never reaches queued jobs."""
        image = role == "container"

        def write(draft: Path) -> Contents:
            shutil.copyfile(source, draft)
            return Contents() if image else _examine(draft, source)

        self.hashes.of(os.path.realpath(source))  # now, and not when `status` first asks whether it has changed
        return self._stage(role, ".sif" if image else ".tar.gz", [(os.path.realpath(source), str(source))], write)

    def program(self, role: str, source: Path) -> Staged:
        def write(draft: Path) -> Contents:
            shutil.copyfile(source, draft)
            return Contents(arch=platform.machine())

        return self._stage(role, ".bin", [(os.path.realpath(source), str(source))], write)

    def script(self, role: str, source: Path) -> Staged:
        def write(draft: Path) -> Contents:
            draft.write_text(read_text(source), encoding="utf-8")  # which undoes a CRLF checkout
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
                    # Compiling would be a third of a job's start. Another Python ignores these, and reads the source.
                    archive.writestr(zipfile.ZipInfo(name + "c"), _compiled(path, name))
            return Contents()

        return self._stage("worker", ".zip", modules, write)


@dataclass(frozen=True)
class _InPlace(Staged):
    """A file of the user's, under the name that staging would give it."""

    staged_name: str = ""

    @property
    def name(self) -> str:
        return self.staged_name


class Preview(Area):
    """Names the files of an environment as they would be staged, and copies none."""

    def environment(self, role: str, path: Path, inside: str) -> Staged:
        return self.freeze(role, path)

    def freeze(self, role: str, source: Path) -> Staged:
        path = os.path.realpath(source)
        name = f"{role}-{self.hashes.of(path) or 'folder'}{'.sif' if role == 'container' else '.tar.gz'}"
        return _InPlace(role, path, 0, 0, staged_name=name)
