"""Showing and submitting a sweep."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.ops import plan
from htsweep.ops.dispatch import Order, Sent, choose_backend, dispatch
from htsweep.ops.status import Status, find_store
from htsweep.ops.tracker import RunStatus, Tracker
from htsweep.staging import payload
from htsweep.staging.area import Area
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
            area = Area(project, Path(stack.enter_context(tempfile.TemporaryDirectory())) if dry_run else None)
            orders = [Order(runs, payload.prepare(area, described.settings), described.settings, name, request)]
        sent = dispatch(tracker, survey, orders, dry_run=dry_run)
    sent.asked = asked
    return sent
