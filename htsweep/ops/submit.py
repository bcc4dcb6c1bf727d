"""Showing and submitting a sweep."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from htsweep import backends
from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.ops import plan, preflight
from htsweep.ops.dispatch import Order, Sent, area_for, choose_backend, dispatch
from htsweep.ops.status import Status, find_store
from htsweep.ops.tracker import RunStatus, Tracker
from htsweep.staging import payload
from htsweep.staging.area import Area
from htsweep.store.batch import Payload
from htsweep.store.folder import Store
from htsweep.sweeps import catalog


def _load(project: Project, name: str, seeds: int | None, overrides: Mapping[str, object] | None) -> catalog.Sweep:
    if seeds is not None and seeds < 1:
        raise HtsweepError(f"the number of seeds must be at least 1, got {seeds}")
    name = find_store(project, name).name if name == "LATEST" else name
    return catalog.load(project, name, {key: str(value) for key, value in (overrides or {}).items()})


def show(
    sweep: str,
    seeds: int | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    project: Project | str | Path | None = None,
) -> Status:
    """The runs that a sweep describes, with the numbers that they have or would get. Changes nothing."""
    project = Project.find(project)
    described = _load(project, sweep, seeds, overrides)
    survey = Tracker([Store.of(project, described.name)], write=False).survey(ask=False)
    runs = [
        known._replace(run=run) if (known := survey.runs.get(run.key)) else RunStatus(run)
        for run in plan.number(plan.wanted(described, survey, seeds), survey)
    ]
    return Status(survey.store, runs, [], described.settings)


def submit(
    sweep: str,
    seeds: int | None = None,
    *,
    backend: str | None = None,
    dry_run: bool = False,
    limit: int | None = None,
    rerun: bool = False,
    overrides: Mapping[str, object] | None = None,
    project: Project | str | Path | None = None,
) -> Sent:
    """Queue every run that is neither done nor live, with today's code."""
    project = Project.find(project)
    described = _load(project, sweep, seeds, overrides)
    preflight.enforce(preflight.writable(project.results / described.name), described.settings)
    tracker = Tracker([Store.of(project, described.name)], write=not dry_run)
    survey = tracker.survey()
    asked = plan.wanted(described, survey, seeds)
    runs = plan.due(asked, survey, rerun=rerun)
    if limit:
        asked = runs = plan.trial(runs, limit)
    request = {
        "file": catalog.reference(project, described),
        "seeds": plan.seed_count(described, survey, seeds),
        "overrides": dict(described.overrides),
    }
    with ExitStack() as stack:
        orders = []
        if runs:
            name = choose_backend(backend, described.settings)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())) if dry_run else None
            load = _prepare(area_for(project, described.settings, name, scratch), described, runs, name)
            orders = [Order(runs, load, described.settings, name, request)]
        sent = dispatch(tracker, survey, orders, dry_run=dry_run)
    sent.asked = asked
    return sent


def _prepare(area: Area, sweep: catalog.Sweep, runs: list[plan.Wanted], backend: str) -> Payload:
    """Stage the payload, with the cheap checks before the packing and those that need its size after."""
    root, settings = area.project.root, sweep.settings
    commands = list({id(command): command for command, _ in runs}.values())
    entries = payload.code(root, settings)
    names = {name for _, name in (*entries, *payload.inputs(root, settings))}
    preflight.enforce(preflight.scripts(root, commands, names, settings), settings)
    load = payload.prepare(area, settings, entries)
    if not backends.create(backend).foreground:
        preflight.enforce(preflight.capacity(commands, len(runs), load, settings, area.site), settings)
    return load
