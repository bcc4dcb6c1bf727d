"""Scan and remove folders, and choose file modes that keep a copy or an archive as private as its sources."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import RUN_ROOT, WORK_DIR

if TYPE_CHECKING:
    FileStamps = dict[str, list[Any]]  # by path: size, modification time (for a link, its target) and mode


WORK_DIR_AND_PARENTS = (WORK_DIR, os.path.dirname(WORK_DIR), RUN_ROOT)
SEGMENTS_DIR = "stretches"  # in the sandbox: NUMBER/PATH for each copy of a file at a checkpoint
OWNER_MODE, GROUP_MODE, PUBLIC_MODE = 0o600, 0o660, 0o666  # modes for a new file, before the umask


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


def widest_mode(sources: Iterable[str], target: str) -> int:
    """Return the widest mode with which `target` is readable only by those who can read all of `sources`.

    A private folder above a source counts, unless `target` is inside it too. Of a relative path, only the folders that
    it names count. A source that does not exist is ignored.
    """
    folder, group = os.path.dirname(os.path.realpath(target)), os.getegid()
    with suppress(OSError):
        status = os.stat(folder)
        group = status.st_gid if status.st_mode & stat.S_ISGID else group
    seen = {""}
    while folder not in seen:
        seen.add(folder)
        folder = os.path.dirname(folder)
    mode = PUBLIC_MODE
    for path in sources:
        while path not in seen and mode != OWNER_MODE and not path.endswith("/.."):
            seen.add(path)
            with suppress(FileNotFoundError):
                mode &= _readers_mode(os.lstat(path), group)
            path = os.path.dirname(path)
    return mode


def _readers_mode(status: os.stat_result, group: int) -> int:
    needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    if not status.st_mode & needed << 3:
        return OWNER_MODE
    if status.st_mode & needed:
        return PUBLIC_MODE
    return GROUP_MODE if status.st_gid == group else OWNER_MODE


def is_marked_private(mode: int) -> bool:
    """Return whether only the owner can read a file of this mode, although the umask would let others."""
    if mode & 0o044:
        return False
    umask = os.umask(0o077)
    os.umask(umask)
    return bool(0o044 & ~umask)


def restrict_mode(path: str, mode: int) -> None:
    """Remove the permissions of the group and of others, unless `mode` grants them."""
    closed = sum(bits for bits in (0o070, 0o007) if not mode & bits)
    present = stat.S_IMODE(os.stat(path).st_mode)
    if present & closed:
        os.chmod(path, present & ~closed)
