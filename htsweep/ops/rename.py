"""Renaming a sweep."""

from __future__ import annotations

import os
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.files.rename import RenameRecord, finish_interrupted, finish_rename, read_former_names
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state import dependent_sweeps
from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.remote.api_proxy import local_only
from htsweep.store import records
from htsweep.store.batch import last_request, last_search
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.sweep import validate_sweep_name
from htsweep.util.console import log


@local_only
def rename(old: str, new: str, *, project: ProjectLike = None) -> RenameRecord:
    """Rename a sweep's folder and file, and update other sweeps' records, so that no run is repeated.

    Args:
        old: The sweep's current name, its file, or LATEST.
        new: The new name.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        The names `old` and `new`. If the sweep's file gives it its name, also the paths `file` and `new_file`.

    Raises:
        HtsweepError: The sweep is not found, the new name is not valid or is taken, runs of this or a dependent sweep
            are queued or running, or the project has a host.
    """
    project = Project.find(project)
    if done := _finish_earlier_renaming(project, old, new):
        return done
    store = resolve(project, old).require_submitted()
    store.refuse_if_shared()
    with store.locked():  # `submit` waits for this, and then finds the folder gone
        planned = _plan_renaming(store, _validate_name(new))
        dependent_stores = dependent_sweeps.find_dependents(store)
        records.write(store.renaming_file, planned)
        finish_rename(store, planned)
    for other in dependent_stores:
        log.warning(
            f"{other.name} uses this sweep's runs: write {planned.new} under `sources` in place of {planned.old}"
        )
    return planned


def _finish_earlier_renaming(project: Project, old: str, new: str) -> RenameRecord | None:
    """Finish any interrupted renaming. Return the renaming from `old` to `new` if it has already happened."""
    for finished in finish_interrupted(project):
        if finished.new == new:
            return finished
    name = Path(old).name
    is_gone = not Store.for_sweep(project, name).records.exists()
    return RenameRecord(name, new) if is_gone and name in read_former_names(Store.for_sweep(project, new)) else None


def _validate_name(name: str) -> str:
    try:
        return validate_sweep_name(name, "the new name")
    except HtsweepError as error:
        raise HtsweepError(str(error), "use letters, digits, - and _") from None


def _plan_renaming(store: Store, new: str) -> RenameRecord:
    """Check that the sweep can be renamed, and return what would be renamed."""
    project = store.project
    if os.path.lexists(project.results / new):
        raise HtsweepError(f"results/{new} already exists", "choose another name")
    if catch_up(Tracker([store]))[0].has_active_jobs:
        raise HtsweepError(f"{store.name} has active runs, which write to its folder", "wait for them, or cancel them")
    dependent_sweeps.refuse_while_needed(store)
    for other in dependent_sweeps.find_dependents(store):
        if last_search(other.batches()):
            problem = f"the search of {other.name} has recorded its decisions under the name {store.name}"
            raise HtsweepError(problem, "to show another name in tables and figures, set `labels`")
    request = last_request(store.batches())
    path = loader.find_sweep_file(project, request.file) if request else None
    existing = loader.find_sweep_file(project, new)
    if existing and existing != path:
        message = f"{project.display_path(existing)} already describes a sweep called {new}"
        raise HtsweepError(message, "choose another name")
    if not (request and path and loader.read_sweep_name(project, path) == store.name):
        return RenameRecord(store.name, new)
    renames_file = path.stem == store.name and path.is_relative_to(project.root)
    new_file = str(Path(request.file).with_name(new + path.suffix)) if renames_file else request.file
    if renames_file and os.path.lexists(project.root / new_file):
        raise HtsweepError(f"{new_file} already exists", "choose another name")
    return RenameRecord(store.name, new, request.file, new_file)
