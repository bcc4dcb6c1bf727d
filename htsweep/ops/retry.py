"""Repeating failed runs with the code that they ran with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.ops import plan, stages
from htsweep.ops.dispatch import Order, Sent, dispatch, reused
from htsweep.ops.lookup import find_store
from htsweep.ops.status import from_survey
from htsweep.ops.tracker import Tracker
from htsweep.store.batch import Batch
from htsweep.sweeps.catalog import as_document, with_resources


def retry(
    sweep: str,
    *,
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    kinds: Iterable[str] | None = None,
    memory_gb: float | None = None,
    disk_gb: float | None = None,
    backend: str | None = None,
    dry_run: bool = False,
    overrides: Mapping[str, object] | None = None,
    project: Project | str | Path | None = None,
) -> Sent:
    """Send failed runs again with their own seeds, snapshot, environment and settings.

    An empty `runs` or `kinds` selects nothing.
    """
    tracker = Tracker([find_store(Project.find(project), sweep)], write=not dry_run)
    survey, kinds = tracker.survey(), None if kinds is None else set(kinds)
    given = {**(overrides or {}), **{name: size for name, size in (("memory", memory_gb), ("disk", disk_gb)) if size}}
    changes = as_document({key: str(value) for key, value in given.items()})
    by_batch: dict[Batch, list[plan.Wanted]] = {}
    for item in from_survey(survey, unsubmitted=False).select(runs, where):
        if item.batch and item.state == "failed" and (kinds is None or item.failure in kinds):
            by_batch.setdefault(item.batch, []).append((item.run.command, item.run.seed))
    orders = []
    for batch, failed in by_batch.items():
        settings = read_settings(document.merge(batch.settings.typed, changes))
        resized = {command: with_resources(command, settings, given) for command, _ in failed}
        name = backend or batch.backend
        again = [(resized[command], seed) for command, seed in failed]
        orders.append(Order(again, reused(batch, settings, name, dry_run), settings, name))
    sent = dispatch(tracker, survey, stages.when_ready(survey.store.project, tracker, orders, dry_run), dry_run=dry_run)
    sent.asked = [run for order in orders for run in order.runs]
    return sent
