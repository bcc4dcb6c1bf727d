"""Opening a shell in an interactive job with a run's code, environment and resources."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.backends.capabilities import OpensShell
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.config.site_profile import SiteProfile
from htsweep.engine import utility_jobs
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import stage_payload
from htsweep.engine.submit.dispatch import BatchSpec, new_batch, write_files
from htsweep.engine.submit.sweep_status import full_status
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, Run
from htsweep.staging import environment, payload, recipes
from htsweep.staging.environment import BuildRecord
from htsweep.staging.staging_area import StagingArea
from htsweep.store import lease
from htsweep.store.batch import Batch, Payload, StagedFile
from htsweep.util.console import log


def shell(
    sweep: str | None = None, run: int | None = None, *, backend: str | None = None, project: ProjectLike = None
) -> StagedFile | None:
    """Open the shell, and return the environment that the user saved in it, if any.

    With `run`, the shell has the code that this run used. Otherwise it has the current code, and the command of the
    sweep's first failed run, or else of its first run.
    """
    project = Project.find(project)
    target_run, settings, earlier_batch = _choose_run(project, sweep, run)
    backend_name = stage_payload.choose_backend(backend, settings)
    scheduler = backends.create(backend_name)
    if not isinstance(scheduler, OpensShell):
        raise HtsweepError(f"the {backend_name} backend has no interactive jobs", "use --backend local")
    area = stage_payload.staging_area(project, settings, backend_name)
    if earlier_batch:
        job_payload = stage_payload.reuse_payload(earlier_batch, settings, backend_name)
    else:
        run_inputs = payload.per_run_inputs(project, settings, [(target_run.command, target_run.seed)] if sweep else [])
        code = payload.list_code_within_limit(project, settings)
        job_payload = payload.stage_payload(area, settings, code, per_run_names=run_inputs)
    store = utility_jobs.job_store(project, f"shell-{os.urandom(4).hex()}")
    requests = [(_limit_gpus(target_run.command, area.site), target_run.seed)]
    job_payload = _with_install_tools(area, job_payload, settings)
    spec = BatchSpec(requests, job_payload, settings, backend_name, numbers={target_run.key: target_run.number})
    batch = new_batch(spec, SweepState(store))
    files = scheduler.render_shell(batch)
    store.claim(batch)
    saved, staged = store.folder / "packages.tar.gz", None
    try:
        write_files(batch, files)
        scheduler.open_shell(batch)
        if saved.exists():
            staged = _stage_saved_packages(area, batch, saved)
    finally:
        lease.release(batch.folder)
    shutil.rmtree(store.folder)
    return staged


def _stage_saved_packages(area: StagingArea, batch: Batch, tarball: Path) -> StagedFile:
    """Stage the packages that a shell saved, so that later batches use them with the same Python as the shell."""
    project, configured = area.project, batch.settings.environment
    staged, base = area.stage_copy("packages", tarball), recipes.build_base(configured)
    archive = None if configured.archive else batch.payload.file("archive")
    record = environment.find_usable_build(project, configured, "packages")
    if not (record and record.archive == archive):
        record = BuildRecord(base, "", staged)
    environment.select_build(project, replace(record, file=staged, under=archive))
    return staged


def _choose_run(project: Project, sweep: str | None, run: int | None) -> tuple[Run, Settings, Batch | None]:
    """Return the run, its settings, and the batch whose code to use (None for the current code)."""
    if not sweep:
        command = Command(("python",), project.settings.resources)
        return Run(0, command, 0), utility_jobs.job_settings(project.settings), None
    status = full_status(catch_up(Tracker([resolve(project, sweep).store]))[0])
    run_status = min(status.select(None if run is None else [run]), key=lambda item: item.state != "failed")
    if run is not None and run_status.batch:
        return run_status.run, run_status.batch.settings, run_status.batch
    return run_status.run, project.settings if status.load_error else status.settings, None


def _limit_gpus(command: Command, site: SiteProfile) -> Command:
    """Limit the command's GPUs to the site's maximum for an interactive job."""
    if command.resources.gpus <= site.max_interactive_gpus:
        return command
    gpus = int(site.max_interactive_gpus)
    log.info(f"the run asks for {command.resources.gpus} GPUs, but an interactive job here can have {gpus}")
    return replace(command, resources=replace(command.resources, gpus=gpus))


def _with_install_tools(area: StagingArea, job_payload: Payload, settings: Settings) -> Payload:
    """Add the secrets and files that `pip install` and `htsweep-save` need."""
    files = [file for file in job_payload.files if file.role != "secrets"]
    if secrets := environment.installer_variables() | environment.secret_values(settings.secrets):
        files.append(environment.write_secrets_file(area, secrets))
    return utility_jobs.with_build_script(area, replace(job_payload, files=tuple(files)))
