"""Building the environment, and clearing out old ones."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from htsweep.config import site
from htsweep.config.project import Project
from htsweep.config.settings import Environment
from htsweep.engine import diagnosis, errand, prepare
from htsweep.engine.advance import catch_up
from htsweep.engine.dispatch import Order
from htsweep.engine.resolve import Where
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.errors import SchedulerError
from htsweep.staging import environment, payload
from htsweep.states import RunStatus
from htsweep.store.batch import Payload, Staged
from htsweep.store.folder import Store
from htsweep.values import Command, Resources

_STAGED_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.(tar\.gz|zip|sh|sif)")


def build(*, backend: str | None = None, force: bool = False, project: Where = None) -> tuple[Staged, bool]:
    """Build the image if the settings name a definition, else the packages. Also says whether a build was needed."""
    project = Project.find(project)
    given = project.settings.environment
    role = "container" if given.definition else "packages"
    recipe, built = environment.recipe(project, given, role), environment.built(project, given, role)
    if built and built.recipe == recipe and not force:
        return built.file, False
    name = prepare.choose_backend(backend, project.settings)
    area = prepare.area_for(project, project.settings, name)
    dropped = ("setup", "inputs", "environment", "submit") if given.definition else ("setup", "inputs", "submit")
    keys = area.site.keys_for_build(project.settings.submit)
    settings = errand.plain(project.settings, *dropped, environment={"packages": "none"}, submit=keys)
    load = payload.prepare(area, settings, payload.code(project, project.settings), environment.pip_variables())
    load = errand.with_builder(area, load)
    command, product = _builder(given, load)
    store = errand.store_for(project, f"build-{recipe}")
    # A build that ended while nobody was waiting has left its product here.
    if force or not _finished(store, product):
        status, item = errand.run(store, Order([(command, 0)], load, settings, name), "the build job")
        if item.state != "done":
            raise _failure(status, item)
    return environment.adopt(area, given, role, store.folder / product, recipe), True


def _builder(given: Environment, load: Payload) -> tuple[Command, str]:
    """The command, and the file that it makes."""
    if given.definition:
        product = "image.sif"
        argv = ["apptainer", "build", "--force", f"../out/{product}", given.definition]
    else:
        product = "packages.tar.gz"
        argv = ["bash", f"../{load.files[-1].name}", given.requirements, "../packages", f"../out/{product}"]
    return Command(tuple(argv), Resources(given.build_memory, given.build_disk, given.build_cpus)), product


def _finished(store: Store, product: str) -> bool:
    if not (store.folder / product).exists():
        return False
    (survey,) = catch_up(Tracker([store]))
    return all(item.state == "done" for item in survey.runs.values())


def _failure(status: Status, item: RunStatus) -> SchedulerError:
    log, store = diagnosis.best_log(status, item), status.store
    lines = "".join(f"\n  | {line}" for line in diagnosis.tail(log)[-12:]) if log else ""
    hint = f"mend it and build again; the whole log is in {store.project.shown(store.folder)}/logs/"
    return SchedulerError(f"the build failed: {item.detail}{lines}", hint)


def unreferenced(*, days: float = 7, finished: bool = False, project: Where = None) -> list[Path]:
    """Staged files older than `days` that no batch or environment uses; with `finished`, no unfinished one."""
    project = Project.find(project)
    used, profile, folders = _used(project, finished), site.load(project, project.settings), [project.staging]
    if os.path.isdir(profile.staging):
        folders.append(profile.area(project))
    staged = (path for folder in folders for path in sorted(folder.glob("*")) if _STAGED_NAME.fullmatch(path.name))
    return [path for path in staged if path.name not in used and path.stat().st_mtime <= time.time() - days * 86400]


def _used(project: Project, by_unfinished_only: bool) -> set[str]:
    errands = [Store(project, folder) for folder in project.staging.glob("jobs/*")]
    batches = set()
    for survey in Tracker([*Store.every(project), *errands], write=False).look(ask=False):
        if by_unfinished_only or survey.store in errands:
            batches |= {item.batch for item in survey.runs.values() if item.batch and item.state != "done"}
        else:
            batches |= set(survey.batches)
    used = {file.name for batch in batches for file in batch.payload.files}
    for role in ("packages", "container"):
        if built := environment.last_built(project, role):
            used.add(built.file.name)
    return used
