"""Which files of the snapshot a run has read, as their access times show.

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

from . import RUN_TOP, WORK, folders

if TYPE_CHECKING:
    from .progress import Progress
    from .spec import ReadRecord

CANARY = f"{RUN_TOP}/.canary"  # a folder beside the project's, which no program has a reason to list
LONG_AGO = 946684800 * 10**9  # an access time, in nanoseconds
SCAN_TIME = 2 * 10**8  # the nanoseconds that a scheduler's scan of the snapshot may take
MAX_NAMES = 2000  # above this, whole folders are recorded in place of their files


class Tracker:
    """Follows the reads of one unpacked snapshot. Paths are relative to the sandbox."""

    def __init__(self, snapshot: Iterable[str] = ()) -> None:
        self.snapshot = set(snapshot)
        self.since = start() if self.snapshot else 0  # the time from which reads count; 0 where they cannot be seen
        self._accessed: dict[str, int] = {}  # at the last scan
        self._listed: set[str] = set()  # before a scan of the scheduler's
        self._was_scanned = False

    def scan(self, *tops: str) -> folders.Stamps:
        self.undo_outside_scan(waits=False)
        self._accessed = {}
        return folders.stamps(*tops, since=self.since, accessed=self._accessed if self.since else None)

    def forget(self) -> None:
        """Make all that the last scan found look unread."""
        _reset({path: modified for path, modified in self._accessed.items() if path in self.snapshot})
        self._listed, self._was_scanned = set(), False

    def undo_outside_scan(self, waits: bool = True) -> None:
        """HTCondor lists every folder now and then, to measure the disk use. The canary shows when it has."""
        with suppress(OSError):
            at = os.stat(CANARY).st_atime_ns
            if not self.since or at < self.since or (waits and time.time_ns() - at < SCAN_TIME):
                return
            self._was_scanned, scanned = True, {CANARY: LONG_AGO}
            for path in filter(os.path.isdir, self.snapshot):
                status = os.lstat(path)
                if stat.S_ISDIR(status.st_mode) and abs(status.st_atime_ns - at) <= SCAN_TIME:
                    scanned[path] = status.st_mtime_ns
                elif stat.S_ISDIR(status.st_mode) and status.st_atime_ns >= self.since:
                    self._listed.add(path)
            _reset(scanned)

    def note(self, progress: Progress, now: folders.Stamps) -> None:
        """Add what the scan `now`, which must be the last, has shown. A file that is gone may have been read first."""
        if not self.since and self.snapshot:
            progress.read = None
        elif progress.read is not None:
            found = self.snapshot.intersection(self._accessed) | self.snapshot.difference(now) | self._listed
            found |= self._read_in_full(found) if self._was_scanned else set()
            progress.read = sorted(found.difference(progress.overwritten).union(progress.read))

    def _read_in_full(self, read: set[str]) -> set[str]:
        """A scan hides a listing at the same moment. So a folder counts if all of its several entries were read."""
        partly = {os.path.dirname(path) for path in self.snapshot - read}
        counts = Counter(map(os.path.dirname, read))
        return {folder for folder in self.snapshot.intersection(counts) - partly if counts[folder] > 1}


def start() -> int:
    """Return the file system's time; or 0 if access times do not show reads here."""
    paths = (CANARY, f"{CANARY}/empty")  # a file system that notes the read of an empty file notes any
    try:
        os.makedirs(CANARY, exist_ok=True)
        with open(paths[1], "wb+", buffering=0) as stream:
            _reset(dict.fromkeys(paths, LONG_AGO))
            now = os.stat(CANARY).st_ctime_ns
            stream.read(1)
        os.listdir(CANARY)
        works = all(os.stat(path).st_atime_ns >= now for path in paths)
        _reset({CANARY: LONG_AGO})
    except OSError:
        return 0
    return now if works else 0


def _reset(accessed: dict[str, int]) -> None:
    """Make these paths look unread. Each keeps its modification time, which is given."""
    for path, modified in accessed.items():
        with suppress(FileNotFoundError):
            os.utime(path, ns=(LONG_AGO, modified))


def paths_below(top: str) -> list[str]:
    found = []
    for entry in os.scandir(top):
        found.append(entry.path)
        if entry.is_dir(follow_symlinks=False):
            found += paths_below(entry.path)
    return found


def describe(
    paths: Collection[str], pristine: folders.Stamps, argv: Sequence[str], imports: Iterable[str]
) -> ReadRecord:
    """Sort the accessed paths of the snapshot into files that were read and folders whose listing counts.

    Python lists each folder that it imports from. So in a package, only the files of a kind that the run read there
    count, and nothing does in the script's own folder or on the import path.
    """
    files = [path for path in paths if not folders.is_folder(pristine[path])]
    packages = set(folders.above({path: path for path in files if path.endswith((".py", ".pyc", ".so"))}))
    scripts = [os.path.dirname(word) for text in argv for word in text.split() if word.endswith(".py")]
    searched = {os.path.normpath(f"{WORK}/{folder}") for folder in (*scripts, *imports)}
    listed = set(paths).difference(files, searched)
    kinds = {(folder, "") for folder in listed - packages}
    for path in files:
        folder, ending = os.path.dirname(path), os.path.splitext(path)[1]
        if folder in listed and folder in packages and ending not in ("", ".py", ".pyc", ".so"):
            kinds.add((folder, ending))
    skip = len(WORK) + 1
    names = {path[skip:] for path in (*files, *_links_to(paths, pristine))}
    if len(names) > MAX_NAMES:
        names = {"".join(name.partition("/")[:2]) for name in names}
    return {"files": sorted(names), "listed": sorted((folder[skip:], ending) for folder, ending in kinds)}


def _links_to(paths: Collection[str], pristine: folders.Stamps) -> list[str]:
    """Return the links through which these paths could have been reached."""
    links = [path for path, stamp in pristine.items() if isinstance(stamp[1], str) and path.startswith(WORK + "/")]
    reached = {*paths, *folders.above(dict(zip(paths, paths)))} if links else ()
    return [link for link in links if folders.real(link) in reached]


def encode(reads: ReadRecord) -> str:
    """Return one short string, since `status` loads that of every run, and most are the same."""
    return binascii.b2a_base64(zlib.compress(json.dumps(reads).encode()), newline=False).decode()


def decode(text: str) -> ReadRecord:
    return json.loads(zlib.decompress(binascii.a2b_base64(text)))
