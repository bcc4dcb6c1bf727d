"""Keeping the metrics of each stretch between checkpoints, since most loggers start their file anew after a restart."""

from __future__ import annotations

import os
import shutil

from . import folders, patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .sandbox import Sandbox

FOLDER = "stretches"  # in the sandbox: NUMBER/PATH for each copy
PREFIX = "before-checkpoint-"  # in the tarball: PREFIXNUMBER/NAME
ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".npz", ".npy", ".txt", ".log")
ROOM = 256 * 1024**2  # for the copies of one stretch


def _copies() -> Iterator[tuple[str, int, str]]:
    """Each copy, the number of its stretch, and the path of the program's own file."""
    for copy, stamp in folders.stamps(FOLDER).items():
        if not folders.is_folder(stamp):
            _, number, path = copy.split("/", 2)
            yield copy, int(number), path


def _goes_on(copy: str, path: str) -> bool:
    """Whether a file still starts with all that its copy holds."""
    try:
        with open(copy, "rb") as old, open(path, "rb") as new:
            return all(new.read(len(block)) == block for block in iter(lambda: old.read(1024**2), b""))
    except OSError:
        return False


def keep(sandbox: Sandbox, now: folders.Stamps, number: int) -> None:
    """Copy what may be metrics, at the end of a stretch, in place of earlier copies that they only add to."""
    for copy, _, path in list(_copies()):
        if _goes_on(copy, path):
            os.unlink(copy)
    changed = [path for path, stamp in now.items() if stamp[0] and stamp != sandbox.pristine.get(path)]
    wanted = [path for path in changed if path.lower().endswith(ENDINGS) and not patterns.is_cache(path)]
    room = ROOM
    for path in sorted(wanted, key=lambda path: now[path][0]):
        room -= now[path][0]
        if room >= 0 and os.path.isfile(path) and os.access(path, os.R_OK):
            os.makedirs(os.path.dirname(f"{FOLDER}/{number}/{path}"), exist_ok=True)
            shutil.copy2(path, f"{FOLDER}/{number}/{path}")


def overwritten(taken: dict[str, str]) -> dict[str, str]:
    """The copies to put in the tarball, by name: those of its files that were begun anew."""
    names = {path: name for name, path in taken.items()}
    return {
        f"{PREFIX}{number}/{names[path]}": copy
        for copy, number, path in _copies()
        if path in names and not _goes_on(copy, path)
    }
