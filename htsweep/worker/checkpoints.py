"""Which of a run's files is its checkpoint."""

from __future__ import annotations

import fnmatch
import os
import re

from . import folders
from .pack import walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def newest(times: dict[str, float], patterns: Sequence[str]) -> str | None:
    """Of the files or folders that the first fruitful pattern matches, the last written; then the highest numbered.

    `times` has files alone. A folder's own time is that of its unpacking, so its newest file speaks for it.
    `step-*` matches that file in step-9/ too, but the outer of the two is meant.
    """
    entries: dict[str, float] = {}
    for name in sorted(times, key=times.__getitem__):
        entries.update({name[:end]: times[name] for end, mark in enumerate(name + "/") if mark == "/"})
    for pattern in (pattern.rstrip("/") for pattern in patterns):
        found = [name for name in entries if fnmatch.fnmatch(f"/{name}", f"*/{pattern}")]
        if found:
            return max((entries[name], -name.count("/"), _numbers(name), name) for name in found)[-1]
    return None


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def within(name: str, checkpoint: str) -> bool:
    return f"{name}/".startswith(f"{checkpoint}/")


def newest_here(names: dict[str, str], patterns: Sequence[str]) -> str | None:
    """The same for files on this disk, whose names are given by path. Returns a path."""
    linked = [path for path in names if os.path.islink(path) and os.path.isdir(path) and folders.readable(path)]
    names = {**names, **{inner: name for path in linked for inner, name in walk(path, names[path])}}
    files = sorted((os.path.getmtime(path), name, path) for path, name in names.items() if os.path.isfile(path))
    chosen = newest({name: written for written, name, _ in files}, patterns)
    if not chosen:
        return None
    _, name, path = next(file for file in reversed(files) if within(file[1], chosen))
    return os.path.abspath(os.path.join(path, os.path.relpath(chosen, name)))


def is_named(argv: Sequence[str]) -> bool:
    return any("{checkpoint}" in word for word in argv)
