"""Keeping the metrics of each stretch between checkpoints.

After a restart, most loggers begin their file anew, or begin another in a folder that is named after the time.
"""

from __future__ import annotations

import json
import os
import re
import shutil

from . import folders, patterns
from .outputs import STRETCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .outputs import Outputs

PREFIX = "before-checkpoint-"  # in the tarball, PREFIXNUMBER/NAME is what NAME held at that checkpoint
SEQUELS = PREFIX + "files.json"  # in the tarball: lists of files, each of which goes on where the one before it ended
TEXT, ARRAYS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".log"), (".npz", ".npy")
LARGEST_ARRAY = 1024**2  # a larger one holds weights or a replay buffer
ROOM = 100 * 1024**2  # for all of an attempt's copies


def _may_be_metrics(path: str, size: int) -> bool:
    array = path.lower().endswith(ARRAYS) and size <= LARGEST_ARRAY
    return bool(size) and (array or path.lower().endswith(TEXT) or "tfevents" in path) and not patterns.is_cache(path)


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


def keep(changed: folders.Stamps, progress: dict[str, Any]) -> None:
    """At the end of a stretch, copy what may be metrics, in place of earlier copies that they only add to."""
    room, number = ROOM, progress["checkpoints"]
    for copy, _, path in list(_copies()):
        if _goes_on(copy, path):
            os.unlink(copy)
        else:
            room -= os.path.getsize(copy)
    for size, path in sorted((stamp[0], path) for path, stamp in changed.items() if _may_be_metrics(path, stamp[0])):
        progress["begun"].setdefault(path, number)
        if "tfevents" in path or not os.access(path, os.R_OK):  # TensorBoard never writes to a file twice
            continue
        if size > room:
            progress["unkept"][path] = size
            continue
        room -= size
        copy = f"{folders.STRETCHES}/{number}/{path}"
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copy2(path, copy)


def complete(outputs: Outputs, progress: dict[str, Any]) -> None:
    """Add to the outputs what makes their curves whole."""
    names = {path: name for name, path in outputs.taken.items()}
    for copy, number, path in _copies():
        if path in names and not _goes_on(copy, path):
            outputs.add(f"{PREFIX}{number}/{names[path]}", copy)
    outputs.left += [(names[path], size, STRETCH) for path, size in progress["unkept"].items() if path in names]
    sequels = _sequels(names, progress)
    if sequels:
        with open(SEQUELS, "w") as stream:
            json.dump(sequels, stream)
        outputs.add(SEQUELS, SEQUELS)


def _sequels(names: dict[str, str], progress: dict[str, Any]) -> list[list[str]]:
    """Files that each stretch began one of, whose names differ only in a folder's digits or in a time."""
    alike: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for path, name in names.items():
        if _may_be_metrics(path, os.lstat(path).st_size):
            folder, file = os.path.split(name)
            shape = patterns.general(folder), re.sub(r"(?<=tfevents).*|\d[\d_:.T-]{6,}\d", "*", file)
            alike.setdefault(shape, []).append((progress["begun"].get(path, progress["checkpoints"] + 1), name))
    apart = [files for files in alike.values() if len({number for number, _ in files}) == len(files) > 1]
    return [[name for _, name in sorted(files)] for files in apart]
