"""Staging the payload that jobs get: the current code, checked, or the payload of an earlier batch."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.config import site_profile
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.engine.files import redact_secrets
from htsweep.engine.submit import preflight
from htsweep.model import input_placeholders
from htsweep.model.constants import UPLOADED_VARIABLE
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.model.values import Command, RunRequest, unique_commands
from htsweep.staging import payload
from htsweep.staging.git import Revision
from htsweep.staging.images import pull
from htsweep.staging.staging_area import StagingArea
from htsweep.store.batch import Batch, Payload
from htsweep.sweeps.sweep import Sweep
from htsweep.util.console import log
from htsweep.worker.filesystem import is_marked_private


def backend_name(requested: str | None, settings: Settings) -> str:
    return requested or settings.backend or backends.default_name()


def choose_backend(requested: str | None, settings: Settings) -> str:
    """Return `backend_name`, and tell the user if that falls back to the local backend."""
    announce_default_backend(requested, settings)
    return backend_name(requested, settings)


def announce_default_backend(requested: str | None, settings: Settings) -> None:
    """Tell the user if jobs will run on this machine because no backend was chosen and HTCondor is missing."""
    if not (requested or settings.backend) and backends.create(backends.default_name()).runs_in_foreground:
        log.info("condor_submit is not on PATH, so the local backend is used: this machine, in the foreground")
        if other := backends.installed_alternative():
            log.info(f"{other.capitalize()} is here too: for that, put `backend: {other}` in htsweep.yaml")
        if os.environ.get(UPLOADED_VARIABLE):
            log.warning("this machine is the host itself, and most sites allow no runs there")


def staging_area(project: Project, settings: Settings, backend: str) -> StagingArea:
    runner = backends.create(backend)
    profile = site_profile.load(project, settings) if runner.uses_site_profile else site_profile.SiteProfile()
    area = StagingArea(project, site=profile, runs_here=runner.runs_in_foreground, has_image=runner.has_default_image)
    if runner.shares_filesystem and pull.is_in_registry(settings.environment.container):
        return replace(area, apptainer=runner.container_program(project, settings))
    return area


@contextmanager
def open_staging_area(project: Project, settings: Settings, backend: str, dry_run: bool) -> Iterator[StagingArea]:
    """Yield the staging area. In a dry run, new files go to a temporary folder that is deleted afterwards."""
    area = staging_area(project, settings, backend)
    with tempfile.TemporaryDirectory() as scratch:
        yield replace(area, scratch=Path(scratch)) if dry_run else area


def reuse_payload(batch: Batch, settings: Settings, backend: str, dry_run: bool = False) -> Payload:
    """Return an earlier batch's payload with the current worker, which must match the job files written now."""
    batch.require_files()
    with open_staging_area(batch.project, settings, backend, dry_run) as area:
        worker = area.stage_worker()
    files = tuple(worker if file.role == "worker" else file for file in batch.payload.files)
    return replace(batch.payload, files=files)


def require_own_inputs(staged: Payload, settings: Settings, runs: Iterable[RunRequest]) -> None:
    """Raise if runs that were planned after their submission need an input that the payload lacks."""
    for name in (name for run in runs for name in input_placeholders.fill_for_run(settings.inputs, *run)):
        if name not in staged.own and "://" not in name:
            raise HtsweepError(f"the input {name} was not staged, as no configuration needed it then", "submit again")


def stage_and_check(
    area: StagingArea,
    sweep: Sweep,
    revision: Revision,
    runs: Sequence[RunRequest],
    backend: str,
    handle_checks: Callable[[Iterable[CheckResult]], None],
    earlier: Sequence[Batch] = (),
) -> Payload:
    """Stage a revision's payload. `handle_checks` gets the cheap checks before packing, and the size checks after."""
    root, settings = area.project.root, sweep.settings
    commands = unique_commands(command for command, _ in runs)
    companions = [*settings.then.values(), *(service.command for service in settings.services.values())]
    programs = [*commands, *map(Command, companions)]
    holds_a_secret = redact_secrets.refuse_new_secrets(settings, commands, earlier)
    entries = payload.list_code_within_limit(area.project, settings, revision.folder, sweep.path)
    own_inputs = payload.per_run_inputs(area.project, settings, runs)
    input_entries = payload.list_inputs(root, [*input_placeholders.shared_inputs(settings.inputs), *own_inputs])
    names = {name for _, name in (*entries, *input_entries, *sweep.files)} | {
        settings.config.name if settings.config else ""
    }
    handle_checks(preflight.check_scripts(root, programs, names, settings))
    handle_checks(preflight.check_placeholders(programs, settings))
    staged = payload.stage_payload(
        area, settings, entries, extra_inputs=sweep.files, revision=revision, per_run_names=own_inputs
    )
    descriptions = [path for path in (sweep.path, root / SETTINGS_FILE) if path and path.exists()]
    if holds_a_secret or any(is_marked_private(path.stat().st_mode) for path in descriptions):
        staged = replace(staged, private=True)
    if not backends.create(backend).runs_in_foreground:
        handle_checks(preflight.check_limits(commands, len(runs), staged, settings, area.site))
    return replace(staged, leftovers=payload.find_leftovers(entries, settings, revision))
