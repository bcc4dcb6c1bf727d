"""Keep the metrics of each segment, which is the part of a run between two checkpoints.

After a restart, most loggers overwrite their file, or start another in a folder that is named after the time.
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

from .. import filesystem
from ..file_patterns import generalize, is_event_log, is_small_metrics, mask_timestamps
from .select_files import SEGMENT

if TYPE_CHECKING:
    from ..runtime.attempt_state import AttemptProgress
    from .select_files import OutputSelection

SEGMENT_PREFIX = "before-checkpoint-"  # in the tarball, before-checkpoint-N/NAME is NAME as it was at checkpoint N
CONTINUATIONS_FILE = SEGMENT_PREFIX + "files.json"  # in the tarball: lists of files that may continue each other
RESUMED_FILE = SEGMENT_PREFIX + "resumed.json"  # the lists that surely continue, since a resumed run started a new file
MAX_COPY_BYTES = 100 * 1024**2  # for all copies of one attempt
CHECKSUM_BYTES = 65536
# After a file with such a name, the next file is another log and not a continuation.
_STAGE_NAME = r"(?i)(stage|phase|round|part|step)[-_= ]?\d"


def _list_copies() -> Iterator[tuple[str, int, str]]:
    """Yield the path of each copy, its segment's number, and the path of the original."""
    for copy, stamp in filesystem.scan_stamps(filesystem.SEGMENTS_DIR).items():
        if not filesystem.is_folder(stamp):
            _, number, path = copy.split("/", 2)
            yield copy, int(number), path


def _is_prefix_of(copy: str, path: str) -> bool:
    """Return whether a file still starts with the whole content of its copy."""
    try:
        with open(copy, "rb") as old, open(path, "rb") as new:
            return all(new.read(len(block)) == block for block in iter(lambda: old.read(1024**2), b""))
    except OSError:
        return False


def save_segment(changed: filesystem.FileStamps, progress: AttemptProgress) -> None:
    """Copy the possible metric files at the end of a segment. Delete earlier copies that they merely extend."""
    space, number = MAX_COPY_BYTES, progress.checkpoints
    for copy, _, path in list(_list_copies()):
        if _is_prefix_of(copy, path):
            os.unlink(copy)
        else:
            space -= os.path.getsize(copy)
    sizes = {path: stamp[0] for path, stamp in changed.items() if is_small_metrics(path, stamp[0])}
    # Event logs go last: none is written twice, so they are lost only if the program removes them.
    for _, size, path in sorted((is_event_log(path), size, path) for path, size in sizes.items()):
        progress.begun.setdefault(path, number)
        if size <= space and _try_copy(path, f"{filesystem.SEGMENTS_DIR}/{number}/{path}"):
            space -= size
        else:
            progress.unkept.append((path, size, checksum_before(path, size)))


def _try_copy(path: str, copy: str) -> bool:
    try:
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copy2(path, copy)
    except OSError:  # as on a full disk
        with suppress(OSError):
            os.unlink(copy)
        return False
    return True


def checksum_before(path: str, size: int) -> int | None:
    """Return a checksum of the bytes just before offset `size`. It stays the same while the file only grows."""
    try:
        with open(path, "rb") as stream:
            stream.seek(max(0, size - CHECKSUM_BYTES))
            return zlib.crc32(stream.read(min(size, CHECKSUM_BYTES)))
    except OSError:
        return None


def add_segments(outputs: OutputSelection, progress: AttemptProgress) -> None:
    """Add to the outputs the copies and file lists that are needed to join the segments into whole curves."""
    names = {path: name for name, path in outputs.files.items()}
    known = {**_find_successors(names, progress), **names}
    copies = {
        f"{SEGMENT_PREFIX}{number}/{known[path]}": copy
        for copy, number, path in sorted(_list_copies())
        if path in known and not _is_prefix_of(copy, path)
    }
    for name, copy in copies.items():
        outputs.add(name, copy)
    unkept = (entry for entry in progress.unkept if entry[0] in known)
    gaps = {path: size for path, size, checksum in unkept if checksum_before(path, size) != checksum}
    outputs.unsaved += [(known[path], size, SEGMENT) for path, size in gaps.items()]
    continuations = _find_continuations(names, progress)
    cut_off = progress.cut_off.items()
    abandoned = {names[path] for path, size in cut_off if path in names and os.lstat(path).st_size == size}
    resumed = [
        files for files in continuations if abandoned.issuperset(files[:-1]) and not re.search(_STAGE_NAME, files[0])
    ]
    for name, lists in ((CONTINUATIONS_FILE, continuations), (RESUMED_FILE, resumed)):
        if lists:
            with open(name, "w") as stream:
                json.dump(lists, stream)
            outputs.add(name, name)


def _first_segment(path: str, progress: AttemptProgress) -> int:
    """Return the segment in which a file first had content."""
    return progress.begun.get(path, progress.checkpoints + 1)


def _find_successors(names: dict[str, str], progress: AttemptProgress) -> dict[str, str]:
    """Map each log that the program removed to the next log whose name differs only in a timestamp."""
    similar: dict[str, list[str]] = {}
    for path in sorted(names, key=lambda path: _first_segment(path, progress)):
        similar.setdefault(mask_timestamps(path), []).append(path)
    successors = {}
    for path, number in progress.begun.items():
        later = (other for other in similar.get(mask_timestamps(path), ()) if _first_segment(other, progress) > number)
        successor = None if os.path.lexists(path) else next(later, None)
        if successor:
            successors[path] = names[successor]
    return successors


def _find_continuations(names: dict[str, str], progress: AttemptProgress) -> list[list[str]]:
    """Return lists of files, one from each segment, whose names differ only in a folder's digits or a timestamp."""
    similar: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for path, name in names.items():
        if is_small_metrics(path, os.lstat(path).st_size):
            folder, file = os.path.split(name)
            shape = generalize(folder), mask_timestamps(file)
            similar.setdefault(shape, []).append((_first_segment(path, progress), name))
    series = [files for files in similar.values() if len({number for number, _ in files}) == len(files) > 1]
    return [[name for _, name in sorted(files)] for files in series]
