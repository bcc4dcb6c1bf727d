"""Measuring and deleting folders of results."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from htsweep.store import tarballs
from htsweep.store.sweep_folder import Store


def list_files(top: str | Path) -> Iterator[tuple[str, int]]:
    """Yield the path and size of each file below a folder. Symlinks are not followed, and hard links count once."""
    seen, pending = set(), [os.fspath(top)]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                    continue
                with suppress(FileNotFoundError):
                    stat = entry.stat(follow_symlinks=False)
                    if stat.st_nlink == 1 or stat.st_ino not in seen:
                        seen.add(stat.st_ino)
                        yield entry.path, stat.st_size


def total_bytes(top: str | Path) -> int:
    return sum(size for _, size in list_files(top))


def delete_folder(store: Store, top: Path, keep_link: str = "") -> None:
    """Delete a folder of results, and the sweep's own tarballs in the site's staging area that it links to.

    A tarball is kept if the link `keep_link` points to it too.
    """
    for path, _ in list(list_files(top)):
        if os.path.islink(path) and os.path.realpath(path) != os.path.realpath(keep_link):
            tarballs.delete_tarball(store, path)
    shutil.rmtree(top)
