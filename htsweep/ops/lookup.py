"""From what a user typed to the sweep, batch or runs that are meant."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from htsweep import backends
from htsweep.config.project import Project
from htsweep.errors import HtsweepError, suggest
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.sweeps import catalog
from htsweep.values import Run


def find_store(project: Project, sweep: str) -> Store:
    """The folder of a sweep, given as its name, its file, its results folder or LATEST."""
    if sweep == "LATEST":
        if not (stores := Store.every(project)):
            raise HtsweepError("nothing has been submitted yet", "start with `htsweep submit SWEEP SEEDS`")
        return stores[-1]
    name = sweep.rstrip("/").removeprefix("results/")
    if name and Store.of(project, name).records.is_dir():
        return Store.of(project, name)
    if catalog.locate(project, sweep):
        return Store.of(project, catalog.name_of(project, sweep))
    known = {*catalog.described(project), *(store.name for store in Store.every(project))}
    raise HtsweepError(f"there is no sweep {sweep!r} in {project.root}", suggest(sweep, known))


def find_manifest(project: Project, name: str) -> Batch:
    """A batch, given as SWEEP/N, or as the path of its manifest or folder."""
    path = Path(name).resolve()
    batches = [batch for store in Store.every(project) for batch in store.batches()]
    for batch in batches:
        if name == f"{batch.sweep}/{batch.number}" or batch.folder.resolve() in (path, path.parent):
            return batch
    raise HtsweepError(f"there is no manifest {name!r}", suggest(name, (f"{b.sweep}/{b.number}" for b in batches)))


def find_target(project: Project, name: str | None, manifest: str | None) -> tuple[str | None, Sequence[Run] | None]:
    """The sweep that is meant; and, if a manifest or a scheduler's own id names just some of its runs, those."""
    if manifest:
        batch = find_manifest(project, manifest)
        return batch.sweep, batch.runs
    try:
        if name:
            find_store(project, name)
        return name, None
    except HtsweepError:
        for batch in (batch for store in Store.every(project) for batch in store.batches()):
            if jobs := backends.create(batch.backend).aliases(batch).get(str(name)):
                return batch.sweep, [run for job in jobs for run in batch.jobs[job]]
        raise
