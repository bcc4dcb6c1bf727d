"""Deleting a sweep's results."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine import dependents, stopping
from htsweep.engine.advance import catch_up
from htsweep.engine.hosting import only_here
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store import owner, sizes
from htsweep.store.folder import Store
from htsweep.units import plural

BIN = ".removed"  # in results/. A sweep is moved there in one step, so that half of one is never taken for a sweep.


@only_here
def remove(sweep: str, *, project: Where = None) -> int:
    """Cancel what is live, and delete results/NAME/. The sweep's own file stays. Returns the bytes freed.

    In a copy of a project, the original's jobs and its files in the site's staging area are left alone.
    """
    project = Project.find(project)
    if not is_interrupted(sweep, project):
        _move_to_bin(resolve(project, sweep).submitted())
    freed = sum(_delete(project, entry) for entry in _in_bin(project))
    with suppress(OSError):
        (project.results / BIN).rmdir()
    return freed


def is_interrupted(sweep: str, project: Project) -> bool:
    """Return whether `remove` of this sweep was killed while deleting. LATEST would then be another sweep."""
    names = {entry.name.partition(".")[2] for entry in _in_bin(project)}  # format 3 left the name out
    if not names or sweep == "LATEST":
        return bool(names)
    name = Path(sweep).name
    with suppress(HtsweepError):
        name = resolve(project, sweep).store.name
    return not names.isdisjoint((name, "")) and not Store.of(project, name).records.is_dir()


def _in_bin(project: Project) -> list[Path]:
    return sorted((project.results / BIN).glob("*"))


def _move_to_bin(store: Store) -> None:
    store.refuse_if_shared()
    dependents.refuse_while_needed(store)
    tracker = Tracker([store])
    status = submitted(stopping.end_search(tracker, catch_up(tracker)[0]))
    if live := [item for item in stopping.in_the_queue(status.runs) if item.batch and not item.batch.copy_of]:
        log.info(f"cancelling {plural(len(live), 'live run')}")
        stopping.stop(tracker, status, live, now=True)
    for batch in store.batches():
        if not batch.copy_of:
            owner.await_release(batch.folder)  # a local run's own command is still tidying up
    with store.locked():  # `submit` waits for this, and then finds the folder gone
        if catch_up(tracker)[0].has_own_jobs:
            problem = f"some jobs of {store.name} have not ended yet, so nothing is deleted"
            raise HtsweepError(problem, "run the same command again in a minute")
        (store.project.results / BIN).mkdir(exist_ok=True)
        store.folder.rename(store.project.results / BIN / f"{os.urandom(8).hex()}.{store.name}")


def _delete(project: Project, entry: Path) -> int:
    """The entry is a sweep's folder, or the link to another disk that stood for one. Returns the bytes freed."""
    folder = (project.results / os.readlink(entry)).resolve() if entry.is_symlink() else entry
    store, freed = Store(project, folder), sizes.total(folder)
    if folder.exists():
        sizes.delete(store, folder)
    entry.unlink(missing_ok=True)
    return freed
