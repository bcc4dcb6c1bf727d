"""File modes that keep a copy or an archive as private as what it was made from."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

OWNER_MODE, GROUP_MODE, PUBLIC_MODE = 0o600, 0o660, 0o666  # modes for a new file, before the umask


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
