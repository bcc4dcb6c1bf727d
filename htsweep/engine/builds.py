"""Building an environment in a job, and staging the result."""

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

_SANDBOX = os.path.relpath(".", WORK)  # relative to the command's working directory
_PRODUCTS = {"container": "image.sif", "packages": "packages.tar.gz", "archive": "archive.tar.gz"}


def build(
    project: Project, settings: Settings, revision: Revision, recipe: Recipe, backend: str, force: bool = False
) -> Built:
    """Build a recipe in a job, and store the result. The caller decides whether later batches use it."""
    area, options = prepare.area_for(project, settings, backend), settings.environment
    store = errand.store_for(project, f"build-{recipe.digest}")
    product = store.folder / _PRODUCTS[recipe.role]
    # A build that finished while no command was waiting has left its product here.
    if force or not (product.exists() and _finished(store)):
        dropped = ["setup", "inputs", "submit", *(["environment"] if recipe.role == "container" else [])]
        keys = area.site.keys_for_build(settings.submit)
        build_settings = errand.plain(settings, *dropped, environment={"packages": "none"}, submit=keys)
        code = _with_files(payload.code(project, settings, revision.folder), revision, recipe)
        job_payload = payload.prepare(area, build_settings, code, environment.installer_variables(), revision=revision)
        job_payload, argv = _builder(area, job_payload, recipe, f"{_SANDBOX}/out/{product.name}")
        command = Command(tuple(argv), Resources(options.build_memory, options.build_disk, options.build_cpus))
        spec = Order([(command, 0)], job_payload, build_settings, backend)
        status, run_status = errand.run(store, spec, f"the build of {recipe.source}")
        if run_status.state != "done":
            raise _failure(status, run_status, revision, recipe)
    record = built.keep(project, options, recipe, area.freeze(recipe.role, product))
    product.unlink()
    return record


def for_revisions(project: Project, sides: Sequence[tuple[Settings, Revision]], backend: str, dry_run: bool) -> None:
    """Build the environments that these revisions lack. All recipes are checked before the first is built."""
    missing = {}
    for settings, revision in sides:
        area = prepare.area_for(project, settings, backend)
        try:
            recipe = environment.of_revision(area, settings, revision)
            if recipe and not built.of(project, recipe):
                missing[recipe.digest] = (settings, revision, recipe)
                if recipe.steps:
                    environment.micromamba()
        except HtsweepError as error:
            hint = f"{error.hint}; or do without its environment: -s environment.packages=none"
            raise HtsweepError(f"in {_name(settings)}, {error}", hint) from None
    for settings, revision, recipe in missing.values():
        verb = "would be" if dry_run else "is"
        log.info(f"{_name(settings)} has its own {recipe.source}, which {verb} built first")
        if not dry_run:
            build(project, settings, revision, recipe, backend)


def _name(settings: Settings) -> str:
    return settings.commit or "today's code"


def _with_files(code: Entries, revision: Revision, recipe: Recipe) -> Entries:
    """Add a recipe's files to the code, since .gitignore may exclude a lock file."""
    inside = [file for file in recipe.files if file.is_relative_to(revision.folder)]
    paths = {name: path for path, name in code}
    paths |= {file.relative_to(revision.folder).as_posix(): os.path.realpath(file) for file in inside}
    return [(paths[name], name) for name in sorted(paths)]


def _builder(area: Area, job_payload: Payload, recipe: Recipe, product: str) -> tuple[Payload, list[str]]:
    """Return the payload with the build tool added, and the command that builds."""
    if recipe.role == "container":
        return job_payload, ["apptainer", "build", "--force", product, recipe.source]
    if not recipe.steps:
        job_payload = errand.with_builder(area, job_payload)
        script = f"{_SANDBOX}/{job_payload.files[-1].name}"
        return job_payload, ["bash", script, recipe.source, f"{_SANDBOX}/packages", product]
    installer = area.program("installer", environment.micromamba())
    activate = f'printf %s {shlex.quote(recipe.activation)} > "$HTSWEEP_PREFIX/bin/activate"'
    script = "\n".join([*recipe.steps.python, *recipe.steps.dependencies, *recipe.steps.project, activate])
    worker = ["bash", "-c", 'exec python -E -S "$HTSWEEP_WORKER" "$@"', "bash"]
    argv = [*worker, "build", f"{_SANDBOX}/{installer.name}", script, product]
    return replace(job_payload, files=(*job_payload.files, installer)), argv


def _finished(store: Store) -> bool:
    (state,) = catch_up(Tracker([store]))
    return all(status.state == "done" for status in state.runs.values())


def _failure(status: Status, run_status: RunStatus, revision: Revision, recipe: Recipe) -> SchedulerError:
    path, store = diagnosis.best_log(status, run_status), status.store
    lines = "".join(f"\n  | {line}" for line in diagnosis.tail(path)[-12:]) if path else ""
    hint = f"fix the error and build again; the whole log is in {store.project.shown(store.folder)}/logs/"
    outside = [file for file in recipe.files if not file.is_relative_to(revision.folder)]
    if outside and recipe.source.endswith(".lock"):
        name = os.path.relpath(outside[0], revision.folder)
        hint = f"the build gets only the project, and {name} lies outside it; {hint}"
    return SchedulerError(f"the build failed: {run_status.detail}{re.sub('_{20,}', '', lines)}", hint)
