"""Finding the sweep that the user means by a name or path. Every command goes through `resolve`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Union

from htsweep import backends
from htsweep.backends.capabilities import HasSchedulerIds
from htsweep.config.project import Project
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import Run
from htsweep.store.batch import Batch, SubmitRequest, last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.sweep import validate_sweep_name
from htsweep.util.console import log

# A project or its folder. None means the project around the current folder.
ProjectLike = Union[Project, str, "os.PathLike[str]", None]


@dataclass(frozen=True)
class SweepTarget:
    """A sweep that the user named: its results folder, its file, and the options to read that file with."""

    store: Store
    file: str  # the sweep's file, for `loader.find_sweep_file`; it may not exist
    overrides: Mapping[str, str] = field(default_factory=dict)
    selected_runs: tuple[Run, ...] | None = None  # set if the user named only some of the runs

    def require_submitted(self) -> Store:
        """Return the sweep's folder. Raise if the sweep was never submitted, or was submitted from another file."""
        if not self.store.records.is_dir():
            hint = "`htsweep status` lists the sweeps that have"
            raise HtsweepError(f"{self.store.name} has not been submitted", hint)
        if os.path.isabs(self.file) and os.path.isfile(self.file) and not self._was_submitted_from(Path(self.file)):
            path = self.store.project.display_path(Path(self.file))
            problem = f"{path} is not the file that {self.store.name} was submitted from"
            raise HtsweepError(problem, f"if you mean that sweep, say {self.store.name}")
        return self.store

    def _was_submitted_from(self, path: Path) -> bool:
        files = {batch.request.file for batch in self.store.batches() if batch.request}
        return any((self.store.project.root / file).resolve() == path.resolve() for file in files)


def resolve(project: ProjectLike, reference: str, overrides: Mapping[str, object] | None = None) -> SweepTarget:
    """Find a sweep by its name, its file, its results folder or LATEST.

    A command that reads the sweep's file passes `overrides`, even if they are empty. Then, if a word is both one
    sweep's folder and another sweep's file, the file wins.
    """
    project, reference = Project.find(project), os.fspath(reference)
    if Store.being_renamed(project):
        from htsweep.engine.files import rename

        rename.finish_interrupted(project)
    options = {name: str(value) for name, value in (overrides or {}).items()}
    store = _find_submitted(project, reference)
    if store and (overrides is None or not loader.find_sweep_file(project, reference)):
        return _last_submitted_target(store, options) if overrides is not None else SweepTarget(store, reference)
    path = loader.find_sweep_file(project, reference)
    if not path:
        raise _no_such_sweep(project, reference)
    if path.suffix.lower() in (".gz", ".tgz", ".zip"):
        hint = "table, plot, compare and report take a bundle"
        raise HtsweepError(f"{reference} is an archive, not a sweep's file", hint)
    if path.suffix == ".py":
        hint = f"to sweep it, use a line such as: htsweep run -P lr=0.1,0.01 -- python {shlex.quote(reference)}"
        raise HtsweepError(f"{reference} is a program, not a sweep's file", hint)
    options = _normalize_options(project, path, options)
    name = options.get("name") or loader.read_sweep_name(project, path)
    if "name" in options:
        _warn_if_name_taken(project, name, path)
    elif store and store.name != name:
        hint = f"for the sweep {store.name}, say results/{store.name}"
        log.warning(f"{project.display_path(path)} is the sweep {name}; {hint}")
    return SweepTarget(Store.for_sweep(project, name), str(path), options)


def _normalize_options(project: Project, path: Path, overrides: Mapping[str, str]) -> dict[str, str]:
    options = loader.normalize_overrides(project, path, overrides)
    return options | {"name": validate_sweep_name(options["name"], "name")} if "name" in options else options


def _warn_if_name_taken(project: Project, name: str, path: Path) -> None:
    other = loader.find_sweep_file(project, name)
    if not other or other == path:
        return
    shown = project.display_path(other)
    if loader.read_sweep_name(project, other) == name:
        log.warning(f"{shown} is the sweep {name} too, so results/{name} will hold the runs of both")
    else:
        log.warning(f"`submit {name}` will take {shown}; for this sweep, say results/{name}")


def canonical_name(project: Project, reference: str) -> str:
    """Return SWEEP or SWEEP/N with the sweep's stored name in place of any other spelling. Other text is unchanged."""
    sweep, _, number = reference.rpartition("/")
    try:
        if sweep and number.isdigit():
            return f"{resolve(project, sweep).store.name}/{number}"
        return resolve(project, reference).store.name
    except HtsweepError:
        return reference


def _find_submitted(project: Project, reference: str) -> Store | None:
    if reference == "LATEST":
        if not (stores := Store.all_sweeps(project)):
            raise HtsweepError("nothing has been submitted yet", "start with `htsweep submit SWEEP SEEDS`")
        return stores[-1]
    name, path = reference.rstrip("/").removeprefix("results/"), Path(os.path.abspath(reference))
    if "/" in name or name in (".", ".."):
        if path.parent.resolve() != project.results.resolve():
            return None
        name = path.name
    store = Store.for_sweep(project, name)
    return store if name and store.records.is_dir() else None


def _last_submitted_target(store: Store, options: dict[str, str]) -> SweepTarget:
    """Return the target for the file that a sweep was last submitted from.

    A sweep that was named with `-s name=` also keeps all the other options of that submission.
    """
    request = last_request(store.batches()) or SubmitRequest(store.name)
    path = loader.find_sweep_file(store.project, request.file)
    if not path:
        problem = f"{store.name} was not made from a file that is still there: {request.file}"
        raise HtsweepError(problem, "restore that file, or run the script that launched the sweep")
    options = _normalize_options(store.project, path, options)
    overrides = request.overrides | options if "name" in request.overrides else options
    if loader.read_sweep_name(store.project, path) != store.name:  # the name in the file has changed since
        overrides = {"name": store.name} | overrides
    if "name" in options:
        store = Store.for_sweep(store.project, options["name"])
    return SweepTarget(store, str(path), overrides)


def _no_such_sweep(project: Project, name: str) -> HtsweepError:
    known = {*loader.list_sweep_files(project), *(store.name for store in Store.all_sweeps(project))}
    problem = f"there is no sweep {name!r} in {project.root}: no commands/{Path(name).stem}.txt, nor a YAML file"
    if not known:
        return HtsweepError(problem, "run `python generate_commands.py`; or start with `htsweep run` or `htsweep init`")
    return HtsweepError(problem, suggest(name, known))


def _every_batch(project: Project) -> list[Batch]:
    return [batch for store in Store.all_sweeps(project) for batch in store.batches()]


def find_batch(project: Project, manifest: str) -> Batch:
    """Find a batch by SWEEP/N, or by the path of its manifest or folder."""
    path = Path(manifest).resolve()
    batches = {f"{batch.sweep}/{batch.number}": batch for batch in _every_batch(project)}
    stored = canonical_name(project, manifest)
    for name, batch in batches.items():
        if stored == name or batch.folder.resolve() in (path, path.parent):
            return batch
    raise HtsweepError(f"there is no manifest {manifest!r}", suggest(stored, batches))


def _scheduler_ids(batch: Batch) -> dict[str, list[int]]:
    try:
        backend = backends.create(batch.backend)
    except HtsweepError:  # another sweep's missing plugin must not hide the error about a misspelt name
        return {}
    return backend.scheduler_ids(batch) if isinstance(backend, HasSchedulerIds) else {}


def resolve_with_runs(project: ProjectLike, reference: str | None, manifest: str | None = None) -> SweepTarget:
    """Do as `resolve`, but also accept a part of a sweep: a manifest, or a scheduler's job ID."""
    project = Project.find(project)
    if manifest:
        batch = find_batch(project, manifest)
        return replace(resolve(project, str(batch.results)), selected_runs=batch.runs)
    if not reference:
        raise HtsweepError("no sweep is named", "name one, or give --manifest")
    try:
        return resolve(project, reference)
    except HtsweepError:
        for batch in _every_batch(project):
            if jobs := _scheduler_ids(batch).get(reference):
                runs = tuple(run for job in jobs for run in batch.jobs[job])
                return replace(resolve(project, str(batch.results)), selected_runs=runs)
        raise
