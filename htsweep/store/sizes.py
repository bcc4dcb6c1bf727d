"""What folders take of a disk."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from htsweep.store import tarballs
from htsweep.store.folder import Store


def files(top: str | Path) -> Iterator[tuple[str, int]]:
    """The path and size of each. No link is followed, and a file with two names counts once."""
    seen, waiting = set(), [os.fspath(top)]
    while waiting:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_nlink == 1 or status.st_ino not in seen:
                        seen.add(status.st_ino)
                        yield entry.path, status.st_size


def total(top: str | Path) -> int:
    return sum(size for _, size in files(top))


def delete(store: Store, top: Path, spared: str = "") -> None:
    """A folder of a sweep's results, and the large ones of them that it owns in the site's staging area.

    Where the link `spared` leads to one of those too, that one stays.
    """
    for path, _ in list(files(top)):
        if os.path.islink(path) and os.path.realpath(path) != os.path.realpath(spared):
            tarballs.delete(store, path)
    shutil.rmtree(top)
