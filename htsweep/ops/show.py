"""Listing the runs that a sweep describes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.status import Status
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit import load_sweep
from htsweep.engine.submit.pipeline import Pipeline
from htsweep.sweeps.seed_arguments import validate_seeds


def show(
    sweep: str,
    seeds: int | str | Iterable[int] | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    project: ProjectLike = None,
) -> Status:
    """Return the sweep's runs, with the numbers that they have or would get. Nothing is changed."""
    target = resolve(project, sweep, overrides or {})
    parsed_seeds = validate_seeds(seeds)
    loaded = load_sweep.load_with_last_overrides(target, parsed_seeds)
    (state,) = Tracker([target.store], may_write=False).poll(query_queue=False)
    pipeline = Pipeline(target.store.project, loaded, submits_stages=True)
    status = load_sweep.mark_stale(load_sweep.planned_status(pipeline.plan(state, parsed_seeds), state))
    status.stages = pipeline.summarize(status.runs)
    status.notes += pipeline.notes
    return status
