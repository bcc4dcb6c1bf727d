"""From what a user typed to the sweep that is meant. Every command comes through `resolve`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Union

from htsweep import backends
from htsweep.config.project import Project
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import log
from htsweep.store.batch import Batch, Request, last_request
from htsweep.store.folder import Store
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import sweep_name
from htsweep.values import Run

Where = Union[Project, str, "os.PathLike[str]", None]  # a project's folder; by default the one around the current


@dataclass(frozen=True)
class Target:
    store: Store
    file: str  # what describes it, for `catalog.locate`; there may be no such file
    overrides: Mapping[str, str] = field(default_factory=dict)
    part: tuple[Run, ...] | None = None  # if what was typed names just some of its runs

    def submitted(self) -> Store:
        """For commands that work on what is stored."""
        if not self.store.records.is_dir():
            raise HtsweepError(
                f"{self.store.name} has not been submitted", "`htsweep status` lists the sweeps that have"
            )
        if os.path.isabs(self.file) and os.path.isfile(self.file) and not self._was_sent_from(Path(self.file)):
            problem = (
                f"{self.store.project.shown(Path(self.file))} is not the file that {self.store.name} was sent from"
            )
            raise HtsweepError(problem, f"if you mean that sweep, say {self.store.name}")
        return self.store

    def _was_sent_from(self, path: Path) -> bool:
        files = {batch.request.file for batch in self.store.batches() if batch.request}
        return any((self.store.project.root / file).resolve() == path.resolve() for file in files)


def resolve(project: Where, typed: str, overrides: Mapping[str, object] | None = None) -> Target:
    """A sweep, given as its name, its file, its results folder or LATEST.

    A command that reads the sweep's description passes its `overrides`, even if there are none. It goes by the file,
    in the one case that a word is both a sweep's folder and the file of a sweep with another name.
    """
    project, typed = Project.find(project), os.fspath(typed)
    if Store.being_renamed(project):
        from htsweep.engine import renaming

        renaming.finish_interrupted(project)
    given = {name: str(value) for name, value in (overrides or {}).items()}
    store = _submitted(project, typed)
    if store and (overrides is None or not catalog.locate(project, typed)):
        return _as_submitted(store, given) if overrides is not None else Target(store, typed)
    path = catalog.locate(project, typed)
    if not path:
        raise _no_such_sweep(project, typed)
    if path.suffix.lower() in (".gz", ".tgz", ".zip"):
        raise HtsweepError(
            f"{typed} is an archive, and no sweep's file", "table, plot, compare and report take a bundle"
        )
    given = _options(project, path, given)
    name = given.get("name") or catalog.name_in(project, path)
    if "name" in given:
        _warn_of_namesake(project, name, path)
    elif store and store.name != name:
        log.warning(f"{project.shown(path)} is the sweep {name}; for the sweep {store.name}, say results/{store.name}")
    return Target(Store.of(project, name), str(path), given)


def _options(project: Project, path: Path, typed: Mapping[str, str]) -> dict[str, str]:
    given = catalog.options(project, path, typed)
    return given | {"name": sweep_name(given["name"], "name")} if "name" in given else given


def _warn_of_namesake(project: Project, name: str, path: Path) -> None:
    other = catalog.locate(project, name)
    if not other or other == path:
        return
    if catalog.name_in(project, other) == name:
        log.warning(f"{project.shown(other)} is the sweep {name} too, so results/{name} will hold the runs of both")
    else:
        log.warning(f"`submit {name}` will take {project.shown(other)}; for this sweep, say results/{name}")


def as_stored(project: Project, typed: str) -> str:
    """SWEEP or SWEEP/N, with the sweep's name in place of any spelling of it. Other text stays as it is."""
    sweep, _, number = typed.rpartition("/")
    try:
        if sweep and number.isdigit():
            return f"{resolve(project, sweep).store.name}/{number}"
        return resolve(project, typed).store.name
    except HtsweepError:
        return typed


def _submitted(project: Project, typed: str) -> Store | None:
    if typed == "LATEST":
        if not (stores := Store.every(project)):
            raise HtsweepError("nothing has been submitted yet", "start with `htsweep submit SWEEP SEEDS`")
        return stores[-1]
    name, path = typed.rstrip("/").removeprefix("results/"), Path(os.path.abspath(typed))
    if "/" in name or name in (".", ".."):
        if path.parent.resolve() != project.results.resolve():
            return None
        name = path.name
    store = Store.of(project, name)
    return store if name and store.records.is_dir() else None


def _as_submitted(store: Store, given: dict[str, str]) -> Target:
    """By the file that it was last sent from. A sweep that exists only by `-s name=` is made of all those options."""
    request = last_request(store.batches()) or Request(store.name)
    path = catalog.locate(store.project, request.file)
    if not path:
        problem = f"{store.name} was not made from a file that is still there: {request.file}"
        raise HtsweepError(problem, "restore that file, or run the script that launched the sweep")
    given = _options(store.project, path, given)
    overrides = request.overrides | given if "name" in request.overrides else given
    if catalog.name_in(store.project, path) != store.name:  # its file has been given another name since
        overrides = {"name": store.name} | overrides
    return Target(Store.of(store.project, given["name"]) if "name" in given else store, str(path), overrides)


def _no_such_sweep(project: Project, typed: str) -> HtsweepError:
    known = {*catalog.described(project), *(store.name for store in Store.every(project))}
    problem = f"there is no sweep {typed!r} in {project.root}: no commands/{Path(typed).stem}.txt, nor a YAML file"
    if not known:
        return HtsweepError(problem, "run `python generate_commands.py`, or `htsweep init` to start")
    return HtsweepError(problem, suggest(typed, known))


def _every_batch(project: Project) -> list[Batch]:
    return [batch for store in Store.every(project) for batch in store.batches()]


def find_batch(project: Project, manifest: str) -> Batch:
    """A batch, given as SWEEP/N, or as the path of its manifest or folder."""
    path, batches = Path(manifest).resolve(), {f"{one.sweep}/{one.number}": one for one in _every_batch(project)}
    stored = as_stored(project, manifest)
    for name, batch in batches.items():
        if stored == name or batch.folder.resolve() in (path, path.parent):
            return batch
    raise HtsweepError(f"there is no manifest {manifest!r}", suggest(stored, batches))


def resolve_part(project: Where, typed: str | None, manifest: str | None = None) -> Target:
    """As `resolve`, for commands that also take a part of a sweep: a manifest, or a scheduler's own id."""
    project = Project.find(project)
    if manifest:
        batch = find_batch(project, manifest)
        return replace(resolve(project, str(batch.results)), part=batch.runs)
    if not typed:
        raise HtsweepError("no sweep is named", "name one, or give --manifest")
    try:
        return resolve(project, typed)
    except HtsweepError:
        for batch in _every_batch(project):
            if jobs := backends.create(batch.backend).aliases(batch).get(typed):
                runs = tuple(run for job in jobs for run in batch.jobs[job])
                return replace(resolve(project, str(batch.results)), part=runs)
        raise
