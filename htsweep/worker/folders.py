"""Looking at and removing folders that a program has had its way with."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import RUN_TOP, WORK

if TYPE_CHECKING:
    Stamps = dict[str, list[Any]]  # by path: size, time (of a link, its target) and mode

WORK_AND_ABOVE = (WORK, os.path.dirname(WORK), RUN_TOP)
STRETCHES = "stretches"  # in the sandbox: NUMBER/PATH for each copy of a file at a checkpoint


def real(path: str) -> str:
    return os.path.relpath(os.path.realpath(path))


def name_below(path: str, tops: Iterable[str]) -> str:
    """Return the path as seen from the first of these folders that holds it."""
    return next((path[len(top) + 1 :] for top in tops if path.startswith(top + "/")), path)


def readable(path: str) -> bool:
    return os.access(path, os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK)


def is_folder(stamp: list[Any]) -> bool:
    return stat.S_ISDIR(stamp[2])


def entries(folder: str) -> list[str]:
    """Return the names in a folder. Its access time stays as it is, to show whether the program has listed it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # only its owner may ask for that
        return os.listdir(folder)
    try:
        return os.listdir(descriptor)
    finally:
        os.close(descriptor)


def stamps(*tops: str, since: int = 0, accessed: dict[str, int] | None = None) -> Stamps:
    """These paths and all below them, each folder before what it holds. No link is followed.

    `accessed` gets the modification time of each file and folder that was read after `since` or its last change.
    """
    found: Stamps = {}
    waiting = list(reversed(tops))
    while waiting:
        path = waiting.pop()
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                found[path] = [0, os.readlink(path), status.st_mode]
                continue
            if accessed is not None and (status.st_atime_ns >= since or status.st_atime_ns > status.st_ctime_ns):
                accessed[path] = status.st_mtime_ns
            if stat.S_ISDIR(status.st_mode):
                found[path] = [0, 0, status.st_mode]
                waiting += [f"{path}/{name}" for name in sorted(entries(path), reverse=True)]
            else:
                found[path] = [status.st_size, status.st_mtime_ns, status.st_mode]
        except OSError:  # what is closed to us stays a folder with nothing in it
            continue
    return found


def above(files: dict[str, str]) -> dict[str, str]:
    """The folders in these files' names. Both are names by path."""
    found = {}
    for path, name in files.items():
        while "/" in name and os.path.dirname(path) not in found:
            path, name = os.path.dirname(path), os.path.dirname(name)
            found[path] = name
    return found


def remove(path: str) -> None:
    """Remove a file or a folder, if it is there, however its permissions have been set."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)
