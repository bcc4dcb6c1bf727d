"""Listing the runs that a sweep describes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from htsweep.engine import describe
from htsweep.engine.resolve import ProjectLike, resolve
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.sweeps.seeds import validate_seeds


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
    loaded = describe.load_with_last_overrides(target, parsed_seeds)
    (state,) = Tracker([target.store], write=False).poll(query_queue=False)
    return describe.mark_stale(describe.planned_status(describe.make_plan(loaded, state, parsed_seeds), state))
