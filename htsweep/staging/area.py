"""The staging folder. A name there stands for one content for ever, because caches such as OSDF's go by name."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.files import drafting, read_cache, write_cache
from htsweep.progress import bar
from htsweep.store.batch import Staged
from htsweep.worker import pack

Entries = Sequence[tuple[str, str]]  # (path, name in the archive)
FAST_ABOVE = 64 * 1024**2


def digest(path: Path) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1024**2):
            sha.update(block)
    return sha.hexdigest()[:16]


def unpacked_size(path: Path) -> int:
    from isal import igzip

    with igzip.open(path, "rb") as stream:
        return sum(map(len, iter(lambda: stream.read(1024**2), b"")))


@dataclass(frozen=True)
class Area:
    """With `scratch` set, as in a dry run, new files go there but are named as if they were staged."""

    project: Project
    scratch: Path | None = None

    def _stage(self, role: str, suffix: str, entries: Entries, write: Callable[[Path], int]) -> Staged:
        """Stage what `write` makes of the entries, unless they are just as they were the last time."""
        stats = [os.lstat(path) for path, _ in entries]
        stamps = [(name, s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for (_, name), s in zip(entries, stats)]
        memo = self.project.staging / "cache" / f"{role}.json"
        fingerprint, known = hashlib.sha256(repr(stamps).encode()).hexdigest(), read_cache(memo)
        if known.get("fingerprint") == fingerprint and (self.project.root / known["file"]["path"]).is_file():
            return Staged(**known["file"])
        began = time.time()
        with drafting((self.scratch or self.project.staging) / role) as draft:
            unpacked = write(draft)
            name, size = f"{role}-{digest(draft)}{suffix}", draft.stat().st_size
            staged = Staged(role, f"staging/{name}", size, unpacked)
            target = self.project.root / staged.path
            if not self.scratch and not (target.is_file() and target.stat().st_size == size):
                draft.replace(target)
        # File times are coarse, so an edit just after this look at a fresh file might leave its stamp unchanged.
        if not self.scratch and all(status.st_mtime < began - 2 for status in stats):
            write_cache(memo, {"fingerprint": fingerprint, "file": asdict(staged)})
        return staged

    def pack(self, role: str, entries: Entries) -> Staged:
        def write(draft: Path) -> int:
            # ISA-L is several times faster, but only zlib gives the same bytes on every processor.
            engine = zlib
            if sum(os.lstat(path).st_size for path, _ in entries) > FAST_ABOVE:
                from isal import isal_zlib as engine  # type: ignore[no-redef]
            shown = bar(entries, what=f"packing {role}", unit="file") if engine is not zlib else entries
            return pack.pack(shown, str(draft), engine=engine, reproducible=True)

        return self._stage(role, ".tar.gz", entries, write)

    def freeze(self, role: str, source: Path) -> Staged:
        """Stage a copy of a finished tarball, so that replacing the original never reaches queued jobs."""

        def write(draft: Path) -> int:
            shutil.copyfile(source, draft)
            return unpacked_size(draft)

        return self._stage(role, ".tar.gz", [(os.path.realpath(source), str(source))], write)

    def worker(self, launcher: Path) -> tuple[Staged, Staged]:
        """job.sh and the worker's modules."""
        modules = [(str(path), f"worker/{path.name}") for path in sorted(Path(pack.__file__).parent.glob("*.py"))]

        def write_zip(draft: Path) -> int:
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(
                    zipfile.ZipInfo("__main__.py"), "from worker.job import main\nraise SystemExit(main())"
                )
                for path, name in modules:
                    archive.writestr(zipfile.ZipInfo(name), Path(path).read_bytes())
            return 0

        def write_script(draft: Path) -> int:
            draft.write_text(launcher.read_text(encoding="utf-8"), encoding="utf-8")  # which undoes a CRLF checkout
            draft.chmod(0o755)
            return 0

        script = self._stage("job", ".sh", [(os.path.realpath(launcher), str(launcher))], write_script)
        return script, self._stage("worker", ".zip", modules, write_zip)
