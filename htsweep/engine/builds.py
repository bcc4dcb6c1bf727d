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
from htsweep.engine.dispatch import BatchSpec
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.progress import log
from htsweep.staging import built, environment, payload
from htsweep.staging.area import FileEntries, StagingArea
from htsweep.staging.built import BuildRecord
from htsweep.staging.git import Revision
from htsweep.staging.recipes import Recipe
from htsweep.states import RunStatus
from htsweep.store.batch import Payload
from htsweep.store.folder import Store
from htsweep.values import Command, Resources
from htsweep.worker import WORK_DIR

_SANDBOX = os.path.relpath(".", WORK_DIR)  # relative to the command's working directory
_PRODUCTS = {"container": "image.sif", "packages": "packages.tar.gz", "archive": "archive.tar.gz"}


def build_environment(
    project: Project, settings: Settings, revision: Revision, recipe: Recipe, backend: str, force: bool = False
) -> BuildRecord:
    """Build a recipe in a job, and store the result. The caller decides whether later batches use it."""
    area, options = prepare.staging_area(project, settings, backend), settings.environment
    store = errand.job_store(project, f"build-{recipe.digest}")
    product = store.folder / _PRODUCTS[recipe.role]
    # A build that finished while no command was waiting has left its product here.
    if force or not (product.exists() and _all_runs_done(store)):
        dropped = ["setup", "inputs", "submit", *(["environment"] if recipe.role == "container" else [])]
        keys = area.site.build_submit_keys(settings.submit)
        build_settings = errand.job_settings(settings, *dropped, environment={"packages": "none"}, submit=keys)
        code = _with_recipe_files(payload.list_code_within_limit(project, settings, revision.folder), revision, recipe)
        job_payload = payload.stage_payload(
            area, build_settings, code, environment.installer_variables(), revision=revision
        )
        job_payload, argv = _build_command(area, job_payload, recipe, f"{_SANDBOX}/out/{product.name}")
        command = Command(tuple(argv), Resources(options.build_memory, options.build_disk, options.build_cpus))
        spec = BatchSpec([(command, 0)], job_payload, build_settings, backend)
        status, run_status = errand.run_job(store, spec, f"the build of {recipe.source}")
        if run_status.state != "done":
            raise _build_error(status, run_status, revision, recipe)
    record = built.record_build(project, options, recipe, area.stage_copy(recipe.role, product))
    product.unlink()
    return record


def build_missing_environments(
    project: Project, sides: Sequence[tuple[Settings, Revision]], backend: str, dry_run: bool
) -> None:
    """Build the environments that these revisions lack. All recipes are checked before the first is built."""
    missing = {}
    for settings, revision in sides:
        area = prepare.staging_area(project, settings, backend)
        try:
            recipe = environment.recipe_for_revision(area, settings, revision)
            if recipe and not built.find_build(project, recipe):
                missing[recipe.digest] = (settings, revision, recipe)
                if recipe.steps:
                    environment.require_micromamba()
        except HtsweepError as error:
            hint = f"{error.hint}; or do without its environment: -s environment.packages=none"
            raise HtsweepError(f"in {_revision_name(settings)}, {error}", hint) from None
    for settings, revision, recipe in missing.values():
        verb = "would be" if dry_run else "is"
        log.info(f"{_revision_name(settings)} has its own {recipe.source}, which {verb} built first")
        if not dry_run:
            build_environment(project, settings, revision, recipe, backend)


def _revision_name(settings: Settings) -> str:
    return settings.commit or "today's code"


def _with_recipe_files(code: FileEntries, revision: Revision, recipe: Recipe) -> FileEntries:
    """Add a recipe's files to the code, since .gitignore may exclude a lock file."""
    inside = [file for file in recipe.files if file.is_relative_to(revision.folder)]
    paths = {name: path for path, name in code}
    paths |= {file.relative_to(revision.folder).as_posix(): os.path.realpath(file) for file in inside}
    return [(paths[name], name) for name in sorted(paths)]


def _build_command(area: StagingArea, job_payload: Payload, recipe: Recipe, product: str) -> tuple[Payload, list[str]]:
    """Return the payload with the build tool added, and the command that builds."""
    if recipe.role == "container":
        return job_payload, ["apptainer", "build", "--force", product, recipe.source]
    if not recipe.steps:
        job_payload = errand.with_build_script(area, job_payload)
        script = f"{_SANDBOX}/{job_payload.files[-1].name}"
        return job_payload, ["bash", script, recipe.source, f"{_SANDBOX}/packages", product]
    installer = area.stage_program("installer", environment.require_micromamba())
    activate = f'printf %s {shlex.quote(recipe.activate_script)} > "$HTSWEEP_PREFIX/bin/activate"'
    script = "\n".join([*recipe.steps.python, *recipe.steps.dependencies, *recipe.steps.project, activate])
    worker = ["bash", "-c", 'exec python -E -S "$HTSWEEP_WORKER" "$@"', "bash"]
    argv = [*worker, "build", f"{_SANDBOX}/{installer.name}", script, product]
    return replace(job_payload, files=(*job_payload.files, installer)), argv


def _all_runs_done(store: Store) -> bool:
    (state,) = catch_up(Tracker([store]))
    return all(status.state == "done" for status in state.runs.values())


def _build_error(status: Status, run_status: RunStatus, revision: Revision, recipe: Recipe) -> SchedulerError:
    path, store = diagnosis.find_best_log(status, run_status), status.store
    lines = "".join(f"\n  | {line}" for line in diagnosis.read_log_tail(path)[-12:]) if path else ""
    hint = f"fix the error and build again; the whole log is in {store.project.display_path(store.folder)}/logs/"
    outside = [file for file in recipe.files if not file.is_relative_to(revision.folder)]
    if outside and recipe.source.endswith(".lock"):
        name = os.path.relpath(outside[0], revision.folder)
        hint = f"the build gets only the project, and {name} lies outside it; {hint}"
    return SchedulerError(f"the build failed: {run_status.detail}{re.sub('_{20,}', '', lines)}", hint)
