"""Building the environment, and clearing out old ones."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from htsweep.config import site
from htsweep.config.project import Project
from htsweep.errors import SchedulerError
from htsweep.files import read_record
from htsweep.ops import diagnosis, errand
from htsweep.ops.dispatch import Order, area_for, choose_backend
from htsweep.ops.tracker import Tracker
from htsweep.staging import environment, payload
from htsweep.store.batch import Staged
from htsweep.store.folder import Store
from htsweep.values import Command, Resources

_STAGED_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.(tar\.gz|zip|sh|sif)")


def pip_variables() -> dict[str, str]:
    """The submitter's pip settings. An index's URL may hold a password, so they travel as secrets do."""
    return {name: value for name, value in os.environ.items() if name.startswith("PIP_")}


def build(
    *, backend: str | None = None, force: bool = False, project: Project | str | Path | None = None
) -> tuple[Staged, bool]:
    """Build the image if the settings name a definition, else the packages. Also says whether a build was needed."""
    project = Project.find(project)
    given = project.settings.environment
    role = "container" if given.definition else "packages"
    recipe, record = environment.recipe(project, given, role), environment.built(project, given, role)
    if record and record["recipe"] == recipe and not force:
        return Staged(**record["file"]), False
    dropped = ("setup", "inputs", "environment") if given.definition else ("setup", "inputs")
    settings = errand.plain(project.settings, *dropped, environment={"packages": "none"})
    name = choose_backend(backend, settings)
    area = area_for(project, settings, name)
    load = payload.prepare(area, settings, payload.code(project, project.settings), pip_variables())
    load = errand.with_builder(area, load)
    if given.definition:
        product, argv = "image.sif", ["apptainer", "build", "--force", "../out/image.sif", given.definition]
    else:
        product = "packages.tar.gz"
        argv = ["bash", f"../{load.files[-1].name}", given.requirements, "../packages", f"../out/{product}"]
    command = Command(tuple(argv), Resources(given.build_memory, given.build_disk, given.build_cpus))
    store = errand.store_for(project, f"build-{recipe}")
    # A build that ended while nobody was waiting has left its product here.
    if force or not _finished(store, product):
        status, item = errand.run(store, Order([(command, 0)], load, settings, name, purpose="build"), "the build job")
        if item.state != "done":
            log = diagnosis.best_log(status, item)
            lines = "".join(f"\n  | {line}" for line in diagnosis.tail(log)[-12:]) if log else ""
            hint = f"mend it and build again; the whole log is in {project.shown(store.folder)}/logs/"
            raise SchedulerError(f"the build failed: {item.detail}{lines}", hint)
    return environment.adopt(area, given, role, store.folder / product, recipe), True


def _finished(store: Store, product: str) -> bool:
    return (store.folder / product).exists() and all(i.state == "done" for i in Tracker([store]).survey().runs.values())


def unreferenced(*, days: float = 7, finished: bool = False, project: Project | str | Path | None = None) -> list[Path]:
    """Staged files older than `days` that no batch or environment uses; with `finished`, no unfinished one."""
    project = Project.find(project)
    errands = [Store(project, folder) for folder in project.staging.glob("jobs/*")]
    used = set()
    for survey in Tracker([*Store.every(project), *errands], write=False).surveys(ask=False):
        needy = {item.batch for item in survey.runs.values() if item.state != "done"}
        batches = needy if finished or survey.store in errands else set(survey.batches)
        used |= {file.name for batch in batches if batch for file in batch.payload.files}
    for role in ("packages", "container"):
        if record := read_record(project.staging / f"{role}.json"):
            used.add(Staged(**record["file"]).name)
    profile = site.load(project, project.settings)
    folders = [project.staging, *([profile.area(project)] if os.path.isdir(profile.staging) else [])]
    staged = (path for folder in folders for path in sorted(folder.glob("*")) if _STAGED_NAME.fullmatch(path.name))
    return [path for path in staged if path.name not in used and path.stat().st_mtime <= time.time() - days * 86400]
