"""Deleting a sweep's results."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from htsweep.config.project import Project
from htsweep.datasets.select_runs import select_matching
from htsweep.engine import cancel
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.dependent_sweeps import find_dependents, find_needed_runs, refuse_while_needed
from htsweep.engine.state.status import submitted_status
from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import as_string_list
from htsweep.remote.api_proxy import local_only
from htsweep.store import disk_usage, lease, tarballs
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.merger import Merger
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log

# A sweep is first moved to this folder in results/, so that a half-deleted one is never mistaken for a sweep.
TRASH = ".removed"


@local_only
def remove(
    sweep: str, *, runs: Iterable[int] | None = None, where: Iterable[str] = (), project: ProjectLike = None
) -> int:
    """Cancel a sweep's jobs and delete results/NAME/, or only the selected runs, without asking.

    The sweep's own file is kept, so `submit` runs a deleted run again if the file still describes it. In a copy of
    a project, the original's jobs and its files in the site's staging area are not touched.

    Args:
        sweep: The sweep's name, its file, its results folder, or LATEST.
        runs: Run numbers to delete. An empty list selects nothing. With no `runs` and no `where`, the whole sweep is
            deleted.
        where: Filters on parameters or scores, such as "env=Hopper*", "lr<0.01" or "return>100".
        project: The project's folder. By default it is found from the current folder.

    Returns:
        The number of bytes freed.

    Raises:
        HtsweepError: The sweep or the selection is not valid, a search or another sweep still needs the runs, some jobs
            have not ended yet, or the project has a host.
    """
    project, where = Project.find(project), as_string_list(where)
    if runs is not None or where:
        return _remove_runs(resolve(project, sweep).require_submitted(), runs, where)
    if not is_interrupted(sweep, project):
        _move_to_trash(resolve(project, sweep).require_submitted())
    freed = sum(_delete_from_trash(project, entry) for entry in _list_trash(project))
    with suppress(OSError):
        (project.results / TRASH).rmdir()
    return freed


def select_runs(sweep: str, runs: list[int] | None, where: list[str]) -> tuple[str, list[int] | None]:
    """Return the name of a sweep, and the numbers of the runs that `remove` would delete. None is the whole sweep."""
    store = resolve(None, sweep).require_submitted()
    for other in find_dependents(store):
        log.warning(f"{other.name} has runs that were made from {store.name}; they stay, but more would need it again")
    if not (runs or where):
        return store.name, None
    status = submitted_status(catch_up(Tracker([store]), query_queue=False)[0])
    return store.name, [item.run.number for item in select_matching(status, runs, where)]


def _remove_runs(store: Store, runs: Iterable[int] | None, where: list[str]) -> int:
    """Delete the selected runs, and return the bytes freed.

    Files are deleted before the record changes, so that repeating an interrupted command finishes the job.
    """
    store.refuse_if_shared()
    tracker = Tracker([store])
    (state,) = catch_up(tracker)
    targets = select_matching(submitted_status(state), runs, where)
    numbers = {item.run.number for item in targets}
    if state.searching:
        hint = f"end it first: htsweep cancel {store.name}"
        raise HtsweepError(f"the search of {store.name} still uses these runs", hint)
    for number, other in find_needed_runs(store).items():
        if number in numbers:
            raise HtsweepError(f"active runs of {other} need their files", f"wait for {other}, or cancel it")
    cancel.cancel_active(tracker, state, [(item.run.command, item.run.seed) for item in targets], now=True)
    size_before = disk_usage.total_bytes(store.folder)
    with MergeLedger.locked(store) as ledger:
        Merger(ledger).delete(numbers)
        for path in store.run_paths(numbers):
            if path.is_dir():
                disk_usage.delete_folder(store, path)
            else:
                tarballs.delete_tarball(store, path)
        for batch in {item.batch for item in targets if item.batch}:
            batch.mark_removed(item.run.number for item in targets if item.batch is batch)
    return max(size_before - disk_usage.total_bytes(store.folder), 0)


def is_interrupted(sweep: str, project: Project) -> bool:
    """Return whether an earlier `remove` of this sweep was killed while it was deleting files.

    LATEST would then name another sweep, so for LATEST any interrupted removal counts.
    """
    names = {entry.name.partition(".")[2] for entry in _list_trash(project)}  # format 3 left the name out
    if not names or sweep == "LATEST":
        return bool(names)
    name = Path(sweep).name
    with suppress(HtsweepError):
        name = resolve(project, sweep).store.name
    return not names.isdisjoint((name, "")) and not Store.for_sweep(project, name).records.is_dir()


def _list_trash(project: Project) -> list[Path]:
    return sorted((project.results / TRASH).glob("*"))


def _move_to_trash(store: Store) -> None:
    """Cancel the sweep's jobs, and move its folder into the trash folder."""
    store.refuse_if_shared()
    refuse_while_needed(store)
    tracker = Tracker([store])
    status = submitted_status(cancel.cancel_search(tracker, catch_up(tracker)[0]))
    if active := [item for item in cancel.runs_in_queue(status.runs) if item.batch and not item.batch.copy_of]:
        log.info(f"cancelling {plural(len(active), 'active run')}")
        cancel.cancel_runs(tracker, status, active, now=True)
    for batch in store.batches():
        if not batch.copy_of:
            lease.wait_for_release(batch.folder)  # the command that ran a local batch may still be cleaning up
    with store.locked():  # `submit` waits for this, and then finds the folder gone
        if cancel.poll_after_cancel(tracker, active).has_active_jobs:
            message = f"some jobs of {store.name} have not ended yet, so nothing is deleted"
            raise HtsweepError(message, "run the same command again in a minute")
        (store.project.results / TRASH).mkdir(exist_ok=True)
        store.folder.rename(store.project.results / TRASH / f"{os.urandom(8).hex()}.{store.name}")


def _delete_from_trash(project: Project, entry: Path) -> int:
    """Delete a sweep's folder in the trash, or the link to it and its target. Return the bytes freed."""
    folder = (project.results / os.readlink(entry)).resolve() if entry.is_symlink() else entry
    store, freed = Store(project, folder), disk_usage.total_bytes(folder)
    if folder.exists():
        disk_usage.delete_folder(store, folder)
    entry.unlink(missing_ok=True)
    return freed
