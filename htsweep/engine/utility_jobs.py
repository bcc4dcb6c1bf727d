"""Utility jobs, such as an environment's build or a probe. They are ordinary batches, stored under staging/jobs/."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from htsweep import backends
from htsweep.backends.shared_filesystem import LOG_NOT_WRITABLE
from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.config.settings import CONFIG_KEY, Settings, read_settings
from htsweep.engine.advance import advance
from htsweep.engine.diagnose import failures, nodes
from htsweep.engine.poll import catch_up
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit import select_runs, stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, dispatch
from htsweep.engine.wait import Waiter
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import Command, Resources
from htsweep.run_status import RunStatus
from htsweep.staging import environment, payload
from htsweep.staging.environment import BuildRecord
from htsweep.staging.git import Revision
from htsweep.staging.recipes import Recipe
from htsweep.staging.staging_area import FileEntries, StagingArea
from htsweep.store.batch import Payload
from htsweep.store.sweep_folder import Store
from htsweep.util import shipped_files
from htsweep.util.console import log
from htsweep.util.files import make_folder
from htsweep.worker import WORK_DIR

_SANDBOX = os.path.relpath(".", WORK_DIR)  # relative to the command's working directory
_PRODUCTS = {"container": "image.sif", "packages": "packages.tar.gz", "archive": "archive.tar.gz"}
_THIS_MACHINE = "local"  # the backend
_TRAINING_SETTINGS = (
    "timeout", "retries", "checkpoint_every", "stage_results_above", "then", "services", "nodes", "max_outputs",
)  # fmt: skip


def job_store(project: Project, name: str) -> Store:
    return Store(project, project.staging / "jobs" / name)


def job_settings(settings: Settings, *dropped: str, **changes: Any) -> Settings:
    """Return the settings for a utility job: without those for training runs or in `dropped`, and with `changes`."""
    unwanted = {*_TRAINING_SETTINGS, CONFIG_KEY, *dropped}
    kept = {name: value for name, value in settings.raw.items() if name not in unwanted}
    if "env" in kept:  # such a job has no parameters
        kept["env"] = {name: value for name, value in settings.env.items() if "{param." not in value}
    if "setup" in kept:
        kept["setup"] = [line for line in settings.setup if "{param." not in line]
    return read_settings(yaml_document.merge(kept, {"seed_args": [], "outputs": [], "live_interval": "0", **changes}))


def with_build_script(area: StagingArea, payload: Payload) -> Payload:
    script = area.stage_script("builder", shipped_files.find(area.project.root, "condor/job_packages.sh"))
    return replace(payload, files=(*payload.files, script))


def run_job(store: Store, spec: BatchSpec, description: str) -> tuple[Status, RunStatus]:
    """Submit a utility job, unless an interrupted command left it running, and wait for it to finish."""
    make_folder(store.project.results)  # the wait measures the free space there
    tracker = Tracker([store])
    (state,) = advance(tracker)
    if not submitted_status(state).live:
        dispatch(tracker, state, [replace(spec, runs=select_runs.runs_to_submit(spec.runs, state, rerun=True))])
    if not tracker.backend(spec.backend).runs_in_foreground:
        log.info(f"waiting for {description}; after Ctrl-C the job continues, and the same command waits for it again")
    *_, (status,) = Waiter(tracker).follow(recheck=True)  # the last poll
    return status, max(status.runs, key=lambda item: item.batch.number if item.batch else 0)


def build_environment(
    project: Project, settings: Settings, revision: Revision, recipe: Recipe, backend: str, force: bool = False
) -> BuildRecord:
    """Build a recipe in a job, and store the result. The caller decides whether later batches use it.

    If a cluster's compute node cannot reach the internet, the recipe is built on the login node instead.
    """
    area, options = stage_payload.staging_area(project, settings, backend), settings.environment
    runner = backends.create(backend)
    # A build on this machine has a store of its own, so that it never waits for one that is stuck in a queue.
    store = job_store(project, f"build-{recipe.digest}{'-here' if runner.runs_in_foreground else ''}")
    product = store.folder / _PRODUCTS[recipe.role]
    # A build that finished while no command was waiting has left its product here.
    if force or not (product.exists() and _all_runs_done(store)):
        dropped = ["setup", "inputs", "submit", *(["environment"] if recipe.role == "container" else [])]
        keys = area.site.build_submit_keys(settings.submit)
        build_settings = job_settings(settings, *dropped, environment={"packages": "none"}, submit=keys)
        code = _with_recipe_files(payload.list_code_within_limit(project, settings, revision.folder), revision, recipe)
        variables = environment.installer_variables()
        job_payload = payload.stage_payload(area, build_settings, code, variables, revision=revision)
        job_payload, argv = _build_command(area, job_payload, recipe, f"{_SANDBOX}/out/{product.name}")
        command = Command(tuple(argv), Resources(options.build_memory, options.build_disk, options.build_cpus))
        spec = BatchSpec([(command, 0)], job_payload, build_settings, backend)
        status, run_status = run_job(store, spec, f"the build of {recipe.source}")
        if run_status.state != "done":
            is_offline = not runner.runs_in_foreground and nodes.shows_no_internet(_read_logs(status, run_status))
            if not (is_offline and runner.shares_filesystem):
                raise _build_error(status, run_status, revision, recipe, is_offline)
            log.info(f"the compute node could not reach the internet, so {recipe.source} is built on this machine")
            return build_environment(project, settings, revision, recipe, _THIS_MACHINE, force)
    record = environment.record_build(project, options, recipe, area.stage_copy(recipe.role, product))
    product.unlink()
    return record


def build_missing_environments(
    project: Project, variants: Sequence[tuple[Settings, Revision]], backend: str, dry_run: bool
) -> None:
    """Build the environments that these revisions lack. All recipes are checked before the first is built."""
    missing = {}
    for settings, revision in variants:
        area = stage_payload.staging_area(project, settings, backend)
        try:
            recipe = environment.recipe_for_revision(area, settings, revision)
            if recipe and not environment.find_build(project, recipe):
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
    return settings.commit or "the current code"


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
        job_payload = with_build_script(area, job_payload)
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


def _read_logs(status: Status, run_status: RunStatus) -> str:
    """Return the ends of a job's logs. Installers differ in which stream they write their errors to."""
    paths = {failures.find_best_log(status, run_status), status.store.log_path(run_status.run.number, "out")}
    return "\n".join(line for path in paths if path for line in failures.read_log_tail(path))


def _build_error(
    status: Status, run_status: RunStatus, revision: Revision, recipe: Recipe, is_offline: bool
) -> SchedulerError:
    path, store = failures.find_best_log(status, run_status), status.store
    lines = "".join(f"\n  | {line}" for line in failures.read_log_tail(path)[-12:]) if path else ""
    hint = f"fix the error and build again; the whole log is in {store.project.display_path(store.folder)}/logs/"
    outside = [file for file in recipe.files if not file.is_relative_to(revision.folder)]
    if run_status.detail.startswith(LOG_NOT_WRITABLE):
        hint = nodes.check_write_access(store.project, run_status.detail).fix
    elif advice := nodes.advise_on_job_log(lines):
        hint = advice
    elif is_offline:
        command = f"`htsweep env build --backend {_THIS_MACHINE}`"
        command += f", with commit {str(revision.commit)[:12]} checked out," if revision.checkout_root else ""
        hint = f"the job could not reach the internet; {command} builds on this machine, if it has the pool's system"
    elif outside and recipe.source.endswith(".lock"):
        name = os.path.relpath(outside[0], revision.folder)
        hint = f"the build gets only the project, and {name} lies outside it; {hint}"
    return SchedulerError(f"the build failed: {run_status.detail}{re.sub('_{20,}', '', lines)}", hint)
