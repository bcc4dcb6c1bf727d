"""Measuring the disk space that sweeps use."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field

from htsweep.config.project import Project
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.remote.api_proxy import local_only
from htsweep.store import disk_usage
from htsweep.store.sweep_folder import Store

PARTS = ("tarballs", "merged", "attempts", "logs", "records", "other")


@dataclass
class DiskUsage:
    """The disk space that one sweep or folder uses, in bytes."""

    name: str
    parts: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)  # the files in merged/, by a pattern such as *.zip

    @property
    def total(self) -> int:
        return sum(self.parts.values())


@local_only
def du(sweep: str | None = None, *, project: ProjectLike = None) -> list[DiskUsage]:
    """Measure the disk space that one sweep, or the whole project, uses.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST. By default, all sweeps.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        An entry for each sweep, the largest first, with its `name`, its `total` in bytes, and the `parts` of that
        total. Without `sweep`, entries for the rest of results/ and for staging/ follow.

    Raises:
        HtsweepError: The sweep is not found, or the project has a host.
    """
    project = Project.find(project)
    if sweep:
        return [_measure_sweep(resolve(project, sweep).store)]
    stores = Store.all_sweeps(project)
    names = {store.name for store in stores}
    others = [path for path in project.results.glob("*") if path.name not in names and path.name != ".live"]
    rest = sum(disk_usage.total_bytes(path) if path.is_dir() else path.lstat().st_size for path in others)
    other_folders = {"results/ (the rest)": rest, "staging/": disk_usage.total_bytes(project.staging)}
    usages = sorted(map(_measure_sweep, stores), key=lambda usage: -usage.total)
    return usages + [DiskUsage(name, Counter(other=size)) for name, size in other_folders.items() if size]


def _measure_sweep(store: Store) -> DiskUsage:
    usage = DiskUsage(store.name)
    for path, size in disk_usage.list_files(store.folder):
        top = path[len(str(store.folder)) + 1 :].partition("/")[0]
        if top.startswith("results_") and top.endswith(".tar.gz"):
            usage.parts["tarballs"] += size
        else:
            usage.parts[top if top in PARTS else "other"] += size
        if top == "merged":
            usage.kinds[_file_pattern(os.path.basename(path))] += size
    return usage


def _file_pattern(name: str) -> str:
    """Return the pattern under which a file is counted, such as *.zip."""
    if "tfevents" in name:
        return "*tfevents*"
    suffix = os.path.splitext(name)[1]
    return f"*{suffix}" if suffix else name
