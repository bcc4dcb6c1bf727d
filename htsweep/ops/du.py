"""What takes the space."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field

from htsweep.config.project import Project
from htsweep.engine.hosting import only_here
from htsweep.engine.resolve import Where, resolve
from htsweep.store import sizes
from htsweep.store.folder import Store

PARTS = ("tarballs", "merged", "attempts", "logs", "records", "other")


@dataclass
class Usage:
    """In bytes."""

    name: str
    parts: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)  # of what is in merged/, by a pattern such as *.zip

    @property
    def total(self) -> int:
        return sum(self.parts.values())


@only_here
def du(sweep: str | None = None, *, project: Where = None) -> list[Usage]:
    """Of one sweep; or of each, the largest first, and then of what else results/ and staging/ hold."""
    project = Project.find(project)
    if sweep:
        return [_of_sweep(resolve(project, sweep).store)]
    stores = Store.every(project)
    names = {store.name for store in stores}
    others = [path for path in project.results.glob("*") if path.name not in names]
    rest = sum(sizes.total(path) if path.is_dir() else path.lstat().st_size for path in others if path.name != ".live")
    beside = {"results/ (the rest)": rest, "staging/": sizes.total(project.staging)}
    found = sorted(map(_of_sweep, stores), key=lambda usage: -usage.total)
    return found + [Usage(name, Counter(other=size)) for name, size in beside.items() if size]


def _of_sweep(store: Store) -> Usage:
    usage = Usage(store.name)
    for path, size in sizes.files(store.folder):
        top = path[len(str(store.folder)) + 1 :].partition("/")[0]
        is_a_tarball = top.startswith("results_") and top.endswith(".tar.gz")
        usage.parts["tarballs" if is_a_tarball else top if top in PARTS else "other"] += size
        if top == "merged":
            usage.kinds[_kind(os.path.basename(path))] += size
    return usage


def _kind(name: str) -> str:
    ending = os.path.splitext(name)[1]
    return "*tfevents*" if "tfevents" in name else f"*{ending}" if ending else name
