"""Deleting a sweep's results."""

from __future__ import annotations

import os
from collections.abc import Iterable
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
from htsweep.states import RunStatus
from htsweep.store import owner, sizes, tarballs
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.merger import Merger
from htsweep.units import plural
from htsweep.values import texts

BIN = ".removed"  # in results/. A sweep is moved there in one step, so that half of one is never taken for a sweep.


@only_here
def remove(sweep: str, *, runs: Iterable[int] | None = None, where: Iterable[str] = (), project: Where = None) -> int:
    """Cancel what is live, and delete results/NAME/, or only the selected runs. Returns the bytes freed.

    The sweep's own file stays, so `submit` sends a deleted run again if that still describes it.
    In a copy of a project, the original's jobs and its files in the site's staging area are left alone.
    """
    project, where = Project.find(project), texts(where)
    if runs is not None or where:
        return _remove_runs(resolve(project, sweep).submitted(), runs, where)
    if not is_interrupted(sweep, project):
        _move_to_bin(resolve(project, sweep).submitted())
    freed = sum(_delete(project, entry) for entry in _in_bin(project))
    with suppress(OSError):
        (project.results / BIN).rmdir()
    return freed


def selected(store: Store, runs: Iterable[int] | None, where: Iterable[str]) -> list[RunStatus]:
    return submitted(catch_up(Tracker([store]), ask=False)[0]).select(runs, where)


def _remove_runs(store: Store, runs: Iterable[int] | None, where: list[str]) -> int:
    """Delete the selected runs. Files go before the record, so that the same command finishes after a kill."""
    store.refuse_if_shared()
    tracker = Tracker([store])
    (survey,) = catch_up(tracker)
    chosen = submitted(survey).select(runs, where)
    numbers = {item.run.number for item in chosen}
    if survey.searching:
        raise HtsweepError(
            f"the search of {store.name} still uses these runs", f"end it first: htsweep cancel {store.name}"
        )
    if needed := [other for number, other in dependents.needed(store).items() if number in numbers]:
        raise HtsweepError(f"active runs of {needed[0]} need their files", f"wait for {needed[0]}, or cancel it")
    stopping.cancel_active(tracker, survey, [(item.run.command, item.run.seed) for item in chosen], now=True)
    before = sizes.total(store.folder)
    with Ledger.changing(store) as ledger:
        Merger(ledger).delete(numbers)
        for path in store.paths_of(numbers):
            (sizes.delete if path.is_dir() else tarballs.delete)(store, path)
        for batch in {item.batch for item in chosen if item.batch}:
            batch.mark_removed(item.run.number for item in chosen if item.batch is batch)
    return max(before - sizes.total(store.folder), 0)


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
