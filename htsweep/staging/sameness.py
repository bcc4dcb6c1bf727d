"""Whether a snapshot holds the same code as an earlier one, though figures and tables were saved into the project."""

from __future__ import annotations

import os
import tarfile
from collections.abc import Sequence
from dataclasses import replace

from htsweep.staging.area import Entries
from htsweep.store.batch import Batch, Payload
from htsweep.store.unpacking import Unreadable, reading

FIGURES = (".pdf", ".png", ".svg", ".eps", ".jpg", ".jpeg", ".gif", ".html", ".tex", ".md")
TABLES = (".csv", ".json")  # programs read these too, so only a new one is passed over
_BLOCK = 1024**2


def recognised(payload: Payload, entries: Entries, batches: Sequence[Batch]) -> Payload:
    """The payload, under the version of the earlier batch whose code it has. `entries` are its snapshot's."""
    for batch in batches:
        if batch.payload.file("code") == payload.file("code"):
            return replace(payload, same_as=batch.payload.same_as)
    latest = {batch.payload.code: batch for batch in batches}
    for code, batch in reversed(latest.items()):
        snapshot = batch.payload.file("code")
        if snapshot and _holds(str(batch.project.root / snapshot.path), entries):
            return replace(payload, same_as=code)
    return payload


def _holds(tarball: str, entries: Entries) -> bool:
    files = {name: path for path, name in entries if os.path.islink(path) or not os.path.isdir(path)}
    try:
        with reading(tarball) as archive:
            for member in archive:
                path = files.pop(member.name, None)
                if not (member.isdir() or member.name.lower().endswith(FIGURES) or _is_same(archive, member, path)):
                    return False
    except (Unreadable, OSError):
        return False
    return all(name.lower().endswith(FIGURES + TABLES) for name in files)


def _is_same(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str | None) -> bool:
    if path is None or member.issym() or os.path.islink(path):
        return path is not None and os.path.islink(path) and os.readlink(path) == member.linkname
    old = archive.extractfile(member) if member.isfile() else None
    if old is None or member.size != os.path.getsize(path):
        return False
    with open(path, "rb") as new:
        return all(old.read(len(block)) == block for block in iter(lambda: new.read(_BLOCK), b""))
