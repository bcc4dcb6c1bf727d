"""Building an environment in a job, and staging what comes back."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.engine import diagnosis, errand, prepare
from htsweep.engine.advance import catch_up
from htsweep.engine.dispatch import Order
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.progress import log
from htsweep.staging import built, environment, payload
from htsweep.staging.area import Area, Entries
from htsweep.staging.built import Built
from htsweep.staging.git import Revision
from htsweep.staging.recipes import Recipe
from htsweep.states import RunStatus
from htsweep.store.batch import Payload
from htsweep.store.folder import Store
from htsweep.values import Command, Resources
from htsweep.worker import WORK

_SANDBOX = os.path.relpath(".", WORK)  # as a command sees it
_PRODUCTS = {"container": "image.sif", "packages": "packages.tar.gz", "archive": "archive.tar.gz"}


def build(
    project: Project, settings: Settings, revision: Revision, recipe: Recipe, backend: str, force: bool = False
) -> Built:
    """The result is kept under its recipe. Whether later batches use it is the caller's to say."""
    area, given = prepare.area_for(project, settings, backend), settings.environment
    store = errand.store_for(project, f"build-{recipe.digest}")
    product = store.folder / _PRODUCTS[recipe.role]
    # A build that ended while nobody was waiting has left its product here.
    if force or not (product.exists() and _finished(store)):
        dropped = ["setup", "inputs", "submit", *(["environment"] if recipe.role == "container" else [])]
        keys = area.site.keys_for_build(settings.submit)
        plain = errand.plain(settings, *dropped, environment={"packages": "none"}, submit=keys)
        code = _with_files(payload.code(project, settings, revision.folder), revision, recipe)
        load = payload.prepare(area, plain, code, environment.installer_variables(), revision=revision)
        load, argv = _builder(area, load, recipe, f"{_SANDBOX}/out/{product.name}")
        command = Command(tuple(argv), Resources(given.build_memory, given.build_disk, given.build_cpus))
        status, item = errand.run(store, Order([(command, 0)], load, plain, backend), f"the build of {recipe.source}")
        if item.state != "done":
            raise _failure(status, item, revision, recipe)
    record = built.keep(project, given, recipe, area.freeze(recipe.role, product))
    product.unlink()
    return record


def for_revisions(project: Project, wanted: Sequence[tuple[Settings, Revision]], backend: str, dry_run: bool) -> None:
    """Build the environments that these revisions lack. A fault in any recipe is found before the first is built."""
    missing = {}
    for settings, revision in wanted:
        area = prepare.area_for(project, settings, backend)
        try:
            recipe = environment.of_revision(area, settings, revision)
            if recipe and not built.of(project, recipe):
                missing[recipe.digest] = (settings, revision, recipe)
                if recipe.steps:
                    environment.micromamba()
        except HtsweepError as problem:
            hint = f"{problem.hint}; or do without its environment: -s environment.packages=none"
            raise HtsweepError(f"in {_name(settings)}, {problem}", hint) from None
    for settings, revision, recipe in missing.values():
        log.info(f"{_name(settings)} has its own {recipe.source}, which {'would be' if dry_run else 'is'} built first")
        if not dry_run:
            build(project, settings, revision, recipe, backend)


def _name(settings: Settings) -> str:
    return settings.commit or "today's code"


def _with_files(code: Entries, revision: Revision, recipe: Recipe) -> Entries:
    """A lock file may well be one that .gitignore lists."""
    inside = [file for file in recipe.files if file.is_relative_to(revision.folder)]
    paths = {name: path for path, name in code}
    paths |= {file.relative_to(revision.folder).as_posix(): os.path.realpath(file) for file in inside}
    return [(paths[name], name) for name in sorted(paths)]


def _builder(area: Area, load: Payload, recipe: Recipe, product: str) -> tuple[Payload, list[str]]:
    """The payload with the tool that builds, and the command."""
    if recipe.role == "container":
        return load, ["apptainer", "build", "--force", product, recipe.source]
    if not recipe.steps:
        load = errand.with_builder(area, load)
        return load, ["bash", f"{_SANDBOX}/{load.files[-1].name}", recipe.source, f"{_SANDBOX}/packages", product]
    installer = area.program("installer", environment.micromamba())
    activate = f'printf %s {shlex.quote(recipe.activation)} > "$HTSWEEP_PREFIX/bin/activate"'
    script = "\n".join([*recipe.steps.python, *recipe.steps.dependencies, *recipe.steps.project, activate])
    worker = ["bash", "-c", 'exec python -E -S "$HTSWEEP_WORKER" "$@"', "bash"]
    return replace(load, files=(*load.files, installer)), [
        *worker,
        "build",
        f"{_SANDBOX}/{installer.name}",
        script,
        product,
    ]


def _finished(store: Store) -> bool:
    (survey,) = catch_up(Tracker([store]))
    return all(item.state == "done" for item in survey.runs.values())


def _failure(status: Status, item: RunStatus, revision: Revision, recipe: Recipe) -> SchedulerError:
    path, store = diagnosis.best_log(status, item), status.store
    lines = "".join(f"\n  | {line}" for line in diagnosis.tail(path)[-12:]) if path else ""
    hint = f"mend it and build again; the whole log is in {store.project.shown(store.folder)}/logs/"
    outside = [file for file in recipe.files if not file.is_relative_to(revision.folder)]
    if outside and recipe.source.endswith(".lock"):
        name = os.path.relpath(outside[0], revision.folder)
        hint = f"the build gets only the project, and {name} lies outside it; {hint}"
    return SchedulerError(f"the build failed: {item.detail}{re.sub('_{20,}', '', lines)}", hint)
