"""Find which files of the code snapshot a run has read, from their access times.

Under `relatime`, the first read after a file was unpacked moves its access time. So this works for a program in any
language, and costs no more than the scans that the worker makes anyway.
"""

from __future__ import annotations

import binascii
import json
import os
import stat
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import RUN_ROOT, WORK_DIR, filesystem

if TYPE_CHECKING:
    from ..spec import ReadRecord
    from .attempt_state import AttemptProgress

CANARY = f"{RUN_ROOT}/.canary"  # a folder beside the project's, which no program has a reason to list
LONG_AGO = 946684800 * 10**9  # an access time, in nanoseconds
SCAN_TIME = 2 * 10**8  # the nanoseconds that a scheduler's scan of the snapshot may take
MAX_RECORDED_FILES = 2000  # above this, whole folders are recorded in place of their files


class ReadTracker:
    """The reads of one unpacked snapshot. Paths are relative to the sandbox."""

    def __init__(self, snapshot: Iterable[str] = ()) -> None:
        self.snapshot = set(snapshot)
        self.since = start_tracking() if self.snapshot else 0  # when tracking began; 0 if reads cannot be seen
        self._accessed: dict[str, int] = {}  # the paths that the last scan found read, with their modification times
        self._listed: set[str] = set()  # folders that the run listed before a scan by the scheduler
        self._was_scanned = False

    def scan(self, *roots: str) -> filesystem.FileStamps:
        """Return the stamps of all paths below `roots`, and note which paths were read."""
        self.undo_scheduler_scan(wait=False)
        self._accessed = {}
        return filesystem.scan_stamps(*roots, since=self.since, accessed=self._accessed if self.since else None)

    def reset(self) -> None:
        """Reset the access times of the paths that the last scan found read."""
        _reset_access_times({path: modified for path, modified in self._accessed.items() if path in self.snapshot})
        self._listed, self._was_scanned = set(), False

    def undo_scheduler_scan(self, wait: bool = True) -> None:
        """Reset the access times left by HTCondor, which lists every folder now and then to measure disk use.

        The canary shows when such a scan happened. With `wait`, a scan that may still be running is left for later.
        """
        with suppress(OSError):
            scanned_at = os.stat(CANARY).st_atime_ns
            if not self.since or scanned_at < self.since or (wait and time.time_ns() - scanned_at < SCAN_TIME):
                return
            self._was_scanned, scanned = True, {CANARY: LONG_AGO}
            for path in filter(os.path.isdir, self.snapshot):
                status = os.lstat(path)
                if stat.S_ISDIR(status.st_mode) and abs(status.st_atime_ns - scanned_at) <= SCAN_TIME:
                    scanned[path] = status.st_mtime_ns
                elif stat.S_ISDIR(status.st_mode) and status.st_atime_ns >= self.since:
                    self._listed.add(path)
            _reset_access_times(scanned)

    def record(self, progress: AttemptProgress, now: filesystem.FileStamps) -> None:
        """Add the reads of the latest scan, `now`, to `progress`. A deleted file counts as read."""
        if not self.since and self.snapshot:
            progress.read = None
        elif progress.read is not None:
            read = self.snapshot.intersection(self._accessed) | self.snapshot.difference(now) | self._listed
            read |= self._fully_read_folders(read) if self._was_scanned else set()
            progress.read = sorted(read.difference(progress.overwritten).union(progress.read))

    def _fully_read_folders(self, read: set[str]) -> set[str]:
        """Return the folders whose several entries were all read. The scheduler's scan may hide their listing."""
        partly = {os.path.dirname(path) for path in self.snapshot - read}
        counts = Counter(map(os.path.dirname, read))
        return {folder for folder in self.snapshot.intersection(counts) - partly if counts[folder] > 1}


def start_tracking() -> int:
    """Create the canary, and return the file system's time. Return 0 if access times do not show reads here."""
    paths = (CANARY, f"{CANARY}/empty")  # a file system that notes the read of an empty file notes any
    try:
        os.makedirs(CANARY, exist_ok=True)
        with open(paths[1], "wb+", buffering=0) as stream:
            _reset_access_times(dict.fromkeys(paths, LONG_AGO))
            now = os.stat(CANARY).st_ctime_ns
            stream.read(1)
        os.listdir(CANARY)
        works = all(os.stat(path).st_atime_ns >= now for path in paths)
        _reset_access_times({CANARY: LONG_AGO})
    except OSError:
        return 0
    return now if works else 0


def _reset_access_times(accessed: dict[str, int]) -> None:
    """Make these paths look unread. The values are their modification times, which are kept."""
    for path, modified in accessed.items():
        with suppress(FileNotFoundError):
            os.utime(path, ns=(LONG_AGO, modified))


def list_paths(folder: str) -> list[str]:
    paths = []
    for entry in os.scandir(folder):
        paths.append(entry.path)
        if entry.is_dir(follow_symlinks=False):
            paths += list_paths(entry.path)
    return paths


def build_record(
    paths: Collection[str], initial_stamps: filesystem.FileStamps, argv: Sequence[str], imports: Iterable[str]
) -> ReadRecord:
    """Sort the accessed paths of the snapshot into files that were read and folders whose listing counts.

    Python lists each folder that it imports from. So in a package, only the files of a kind that the run read there
    count, and nothing does in the script's own folder or on the import path.
    """
    files = [path for path in paths if not filesystem.is_folder(initial_stamps[path])]
    packages = set(filesystem.parent_folders({path: path for path in files if path.endswith((".py", ".pyc", ".so"))}))
    scripts = [os.path.dirname(part) for text in argv for part in text.split() if part.endswith(".py")]
    searched = {os.path.normpath(f"{WORK_DIR}/{folder}") for folder in (*scripts, *imports)}
    listed = set(paths).difference(files, searched)
    kinds = {(folder, "") for folder in listed - packages}
    for path in files:
        folder, extension = os.path.dirname(path), os.path.splitext(path)[1]
        if folder in listed and folder in packages and extension not in ("", ".py", ".pyc", ".so"):
            kinds.add((folder, extension))
    prefix_length = len(WORK_DIR) + 1
    names = {path[prefix_length:] for path in (*files, *_links_to(paths, initial_stamps))}
    if len(names) > MAX_RECORDED_FILES:
        names = {"".join(name.partition("/")[:2]) for name in names}
    folders = sorted((folder[prefix_length:], extension) for folder, extension in kinds)
    return {"files": sorted(names), "listed": folders}


def _links_to(paths: Collection[str], stamps: filesystem.FileStamps) -> list[str]:
    """Return the links through which these paths could have been reached."""
    links = [path for path, stamp in stamps.items() if isinstance(stamp[1], str) and path.startswith(WORK_DIR + "/")]
    reached = {*paths, *filesystem.parent_folders(dict(zip(paths, paths)))} if links else ()
    return [link for link in links if filesystem.resolve_path(link) in reached]


def encode_record(reads: ReadRecord) -> str:
    """Compress the record to one short string, since `status` loads it for every run, and most are equal."""
    return binascii.b2a_base64(zlib.compress(json.dumps(reads).encode()), newline=False).decode()


def decode_record(text: str) -> ReadRecord:
    return json.loads(zlib.decompress(binascii.a2b_base64(text)))
