"""The payload that a backend's jobs are given: today's, staged and checked, or an earlier batch's."""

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


def backend_name(given: str | None, settings: Settings) -> str:
    return given or settings.backend or backends.default_name()


def choose_backend(given: str | None, settings: Settings) -> str:
    announce_default_backend(given, settings)
    return backend_name(given, settings)


def announce_default_backend(given: str | None, settings: Settings) -> None:
    if not (given or settings.backend) and backends.create(backends.default_name()).foreground:
        log.info("condor_submit is not on PATH, so this goes to the local backend: this machine, in the foreground")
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
    """The area; in a dry run, one whose new files go when the block ends."""
    area = area_for(project, settings, backend)
    with tempfile.TemporaryDirectory() as scratch:
        yield replace(area, scratch=Path(scratch)) if dry_run else area


def reused(batch: Batch, settings: Settings, backend: str, dry_run: bool = False) -> Payload:
    """An earlier batch's payload with today's worker, since today's code writes the job files."""
    batch.require_files()
    with staging(batch.project, settings, backend, dry_run) as area:
        worker = area.worker()
    return replace(batch.payload, files=tuple(worker if one.role == "worker" else one for one in batch.payload.files))


def checked(
    area: Area,
    sweep: Sweep,
    revision: Revision,
    runs: Sequence[Wanted],
    backend: str,
    heed: Callable[[Iterable[Finding]], None],
    earlier: Sequence[Batch] = (),
) -> Payload:
    """Stage a revision's payload. `heed` gets the cheap checks before the packing, and those of its size after."""
    root, settings = area.project.root, sweep.settings
    commands = distinct(command for command, _ in runs)
    companions = [*settings.then.values(), *(service.command for service in settings.services.values())]
    programs = [*commands, *map(Command, companions)]
    holds_a_secret = privacy.refuse_new_secrets(settings, commands, earlier)
    entries = payload.code(area.project, settings, revision.folder, sweep.path)
    own = payload.own_inputs(area.project, settings, runs)
    given = payload.inputs(root, [*run_inputs.shared(settings.inputs), *own])
    names = {name for _, name in (*entries, *given, *sweep.files)}
    heed(preflight.scripts(root, programs, names, settings))
    heed(preflight.placeholders(programs, settings))
    staged = payload.prepare(area, settings, entries, more=sweep.files, revision=revision, own=own)
    descriptions = [path for path in (sweep.path, root / SETTINGS_FILE) if path and path.exists()]
    if holds_a_secret or any(is_marked_private(path.stat().st_mode) for path in descriptions):
        staged = replace(staged, private=True)
    if not backends.create(backend).foreground:
        heed(preflight.capacity(commands, len(runs), staged, settings, area.site))
    return replace(staged, leftovers=payload.leftovers(entries, settings, revision))
