"""Staging the payload that jobs get: the current code, checked, or the payload of an earlier batch."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from htsweep import backends
from htsweep.config import site
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.settings import Settings
from htsweep.engine import preflight, privacy
from htsweep.errors import Finding
from htsweep.names import SENT_VARIABLE
from htsweep.progress import log
from htsweep.staging import payload
from htsweep.staging.area import Area
from htsweep.staging.git import Revision
from htsweep.store import run_inputs
from htsweep.store.batch import Batch, Payload
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command, Wanted, distinct
from htsweep.worker.permissions import is_marked_private


def backend_name(requested: str | None, settings: Settings) -> str:
    """Return the backend that the user requested, or else that of the settings, or else the default."""
    return requested or settings.backend or backends.default_name()


def choose_backend(requested: str | None, settings: Settings) -> str:
    """Return `backend_name`, and tell the user if that falls back to the local backend."""
    announce_default_backend(requested, settings)
    return backend_name(requested, settings)


def announce_default_backend(requested: str | None, settings: Settings) -> None:
    """Tell the user if jobs will run on this machine because no backend was chosen and HTCondor is missing."""
    if not (requested or settings.backend) and backends.create(backends.default_name()).foreground:
        log.info("condor_submit is not on PATH, so the local backend is used: this machine, in the foreground")
        if other := backends.passed_over():
            log.info(f"{other.capitalize()} is here too: for that, put `backend: {other}` in htsweep.yaml")
        if os.environ.get(SENT_VARIABLE):
            log.warning("this machine is the host itself, and most sites allow no runs there")


def area_for(project: Project, settings: Settings, backend: str) -> Area:
    runner = backends.create(backend)
    profile = site.load(project, settings) if runner.uses_site else site.Site()
    return Area(project, site=profile, runs_here=runner.foreground, has_image=runner.has_image)


@contextmanager
def staging(project: Project, settings: Settings, backend: str, dry_run: bool) -> Iterator[Area]:
    """Yield the staging area. In a dry run, new files go to a temporary folder that is deleted afterwards."""
    area = area_for(project, settings, backend)
    with tempfile.TemporaryDirectory() as scratch:
        yield replace(area, scratch=Path(scratch)) if dry_run else area


def reused(batch: Batch, settings: Settings, backend: str, dry_run: bool = False) -> Payload:
    """Return an earlier batch's payload with the current worker, which must match the job files written now."""
    batch.require_files()
    with staging(batch.project, settings, backend, dry_run) as area:
        worker = area.worker()
    files = tuple(worker if file.role == "worker" else file for file in batch.payload.files)
    return replace(batch.payload, files=files)


def checked(
    area: Area,
    sweep: Sweep,
    revision: Revision,
    runs: Sequence[Wanted],
    backend: str,
    handle_checks: Callable[[Iterable[Finding]], None],
    earlier: Sequence[Batch] = (),
) -> Payload:
    """Stage a revision's payload. `handle_checks` gets the cheap checks before packing, and the size checks after."""
    root, settings = area.project.root, sweep.settings
    commands = distinct(command for command, _ in runs)
    companions = [*settings.then.values(), *(service.command for service in settings.services.values())]
    programs = [*commands, *map(Command, companions)]
    holds_a_secret = privacy.refuse_new_secrets(settings, commands, earlier)
    entries = payload.code(area.project, settings, revision.folder, sweep.path)
    own_inputs = payload.own_inputs(area.project, settings, runs)
    input_entries = payload.inputs(root, [*run_inputs.shared(settings.inputs), *own_inputs])
    names = {name for _, name in (*entries, *input_entries, *sweep.files)}
    handle_checks(preflight.scripts(root, programs, names, settings))
    handle_checks(preflight.placeholders(programs, settings))
    staged = payload.prepare(area, settings, entries, more=sweep.files, revision=revision, own=own_inputs)
    descriptions = [path for path in (sweep.path, root / SETTINGS_FILE) if path and path.exists()]
    if holds_a_secret or any(is_marked_private(path.stat().st_mode) for path in descriptions):
        staged = replace(staged, private=True)
    if not backends.create(backend).foreground:
        handle_checks(preflight.capacity(commands, len(runs), staged, settings, area.site))
    return replace(staged, leftovers=payload.leftovers(entries, settings, revision))
