"""Keeping the metrics of each stretch between checkpoints.

After a restart, most loggers begin their file anew, or begin another in a folder that is named after the time.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from . import folders, patterns
from .outputs import STRETCH

if TYPE_CHECKING:
    from .outputs import Outputs
    from .progress import Progress

PREFIX = "before-checkpoint-"  # in the tarball, PREFIXNUMBER/NAME is what NAME held at that checkpoint
SEQUELS = PREFIX + "files.json"  # in the tarball: lists of files, each of which may go on where the one before it ended
RESUMED = PREFIX + "resumed.json"  # those of the lists that do, since a resumed run began one in place of the last
ROOM = 100 * 1024**2  # for all of an attempt's copies
SAMPLE = 65536
_A_STAGE = r"(?i)(stage|phase|round|part|step)[-_= ]?\d"  # the next of these is another log, and no new try at this one


def _copies() -> Iterator[tuple[str, int, str]]:
    """Each copy, the number of its stretch, and the path of the program's own file."""
    for copy, stamp in folders.stamps(folders.STRETCHES).items():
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


def keep(changed: folders.Stamps, progress: Progress) -> None:
    """At the end of a stretch, copy what may be metrics, in place of earlier copies that they only add to."""
    room, number = ROOM, progress.checkpoints
    for copy, _, path in list(_copies()):
        if _goes_on(copy, path):
            os.unlink(copy)
        else:
            room -= os.path.getsize(copy)
    sizes = {path: stamp[0] for path, stamp in changed.items() if patterns.is_small_metrics(path, stamp[0])}
    # TensorBoard's files go last: it never writes to one twice, so they are lost only if the program removes them.
    for _, size, path in sorted(("tfevents" in path, size, path) for path, size in sizes.items()):
        progress.begun.setdefault(path, number)
        if size <= room and _copied(path, f"{folders.STRETCHES}/{number}/{path}"):
            room -= size
        else:
            progress.unkept.append((path, size, checksum_before(path, size)))


def _copied(path: str, copy: str) -> bool:
    try:
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copy2(path, copy)
    except OSError:  # as on a full disk
        with suppress(OSError):
            os.unlink(copy)
        return False
    return True


def checksum_before(path: str, size: int) -> int | None:
    """A checksum of what a file holds just before `size`. It stays the same for as long as the file only grows."""
    try:
        with open(path, "rb") as stream:
            stream.seek(max(0, size - SAMPLE))
            return zlib.crc32(stream.read(min(size, SAMPLE)))
    except OSError:
        return None


def complete(outputs: Outputs, progress: Progress) -> None:
    """Add to the outputs what makes their curves whole."""
    names = {path: name for name, path in outputs.taken.items()}
    known = {**_heirs(names, progress), **names}
    copies = sorted(one for one in _copies() if one[2] in known and not _goes_on(one[0], one[2]))
    for name, copy in {f"{PREFIX}{number}/{known[path]}": copy for copy, number, path in copies}.items():
        outputs.add(name, copy)
    gaps = {
        path: size for path, size, ending in progress.unkept if path in known and checksum_before(path, size) != ending
    }
    outputs.left += [(known[path], size, STRETCH) for path, size in gaps.items()]
    sequels = _sequels(names, progress)
    abandoned = {
        names[path] for path, size in progress.cut_off.items() if path in names and os.lstat(path).st_size == size
    }
    resumed = [files for files in sequels if abandoned.issuperset(files[:-1]) and not re.search(_A_STAGE, files[0])]
    for name, lists in ((SEQUELS, sequels), (RESUMED, resumed)):
        if lists:
            with open(name, "w") as stream:
                json.dump(lists, stream)
            outputs.add(name, name)


def _begun(path: str, progress: Progress) -> int:
    """The stretch in which a file first had something in it."""
    return progress.begun.get(path, progress.checkpoints + 1)


def _heirs(names: dict[str, str], progress: Progress) -> dict[str, str]:
    """For each log that the program removed, the name of the next one that differs from it only in a time."""
    alike: dict[str, list[str]] = {}
    for path in sorted(names, key=lambda path: _begun(path, progress)):
        alike.setdefault(patterns.timeless(path), []).append(path)
    heirs = {}
    for path, number in progress.begun.items():
        later = (one for one in alike.get(patterns.timeless(path), ()) if _begun(one, progress) > number)
        heir = None if os.path.lexists(path) else next(later, None)
        if heir:
            heirs[path] = names[heir]
    return heirs


def _sequels(names: dict[str, str], progress: Progress) -> list[list[str]]:
    """Files that each stretch began one of, whose names differ only in a folder's digits or in a time."""
    alike: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for path, name in names.items():
        if patterns.is_small_metrics(path, os.lstat(path).st_size):
            folder, file = os.path.split(name)
            shape = patterns.general(folder), patterns.timeless(file)
            alike.setdefault(shape, []).append((_begun(path, progress), name))
    apart = [files for files in alike.values() if len({number for number, _ in files}) == len(files) > 1]
    return [[name for _, name in sorted(files)] for files in apart]
