"""Scan and remove folders, whatever a program has done to their permissions."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import RUN_ROOT, WORK_DIR

if TYPE_CHECKING:
    FileStamps = dict[str, list[Any]]  # by path: size, modification time (for a link, its target) and mode

WORK_DIR_AND_PARENTS = (WORK_DIR, os.path.dirname(WORK_DIR), RUN_ROOT)
SEGMENTS_DIR = "stretches"  # in the sandbox: NUMBER/PATH for each copy of a file at a checkpoint


def resolve_path(path: str) -> str:
    """Return the path with links resolved, relative to the current folder."""
    return os.path.relpath(os.path.realpath(path))


def relative_name(path: str, roots: Iterable[str]) -> str:
    """Return the path relative to the first of `roots` that holds it."""
    return next((path[len(root) + 1 :] for root in roots if path.startswith(root + "/")), path)


def is_readable(path: str) -> bool:
    return os.access(path, os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK)


def is_folder(stamp: list[Any]) -> bool:
    return stat.S_ISDIR(stamp[2])


def list_folder(folder: str) -> list[str]:
    """Return the names in a folder without changing its access time, which shows whether the program listed it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # only the folder's owner may use O_NOATIME
        return os.listdir(folder)
    try:
        return os.listdir(descriptor)
    finally:
        os.close(descriptor)


def scan_stamps(*roots: str, since: int = 0, accessed: dict[str, int] | None = None) -> FileStamps:
    """Return the stamps of `roots` and all paths below them, each folder before its files. No link is followed.

    `accessed` gets the modification time of each file and folder that was read after `since` or its last change.
    """
    result: FileStamps = {}
    pending = list(reversed(roots))
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                result[path] = [0, os.readlink(path), status.st_mode]
                continue
            if accessed is not None and (status.st_atime_ns >= since or status.st_atime_ns > status.st_ctime_ns):
                accessed[path] = status.st_mtime_ns
            if stat.S_ISDIR(status.st_mode):
                result[path] = [0, 0, status.st_mode]
                pending += [f"{path}/{name}" for name in sorted(list_folder(path), reverse=True)]
            else:
                result[path] = [status.st_size, status.st_mtime_ns, status.st_mode]
        except OSError:  # an unreadable folder counts as empty
            continue
    return result


def parent_folders(files: dict[str, str]) -> dict[str, str]:
    """Return the parent folders in these files' names. Both dicts map paths to names."""
    parents = {}
    for path, name in files.items():
        while "/" in name and os.path.dirname(path) not in parents:
            path, name = os.path.dirname(path), os.path.dirname(name)
            parents[path] = name
    return parents


def remove(path: str) -> None:
    """Remove a file or a folder, if it is there, however its permissions have been set."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)
