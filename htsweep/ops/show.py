"""Listing the runs that a sweep describes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from htsweep.engine import describe
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import Status
from htsweep.engine.tracker import Tracker
from htsweep.sweeps.seeds import as_given


def show(
    sweep: str,
    seeds: int | str | Iterable[int] | None = None,
    *,
    overrides: Mapping[str, object] | None = None,
    project: Where = None,
) -> Status:
    """Return the sweep's runs, with the numbers that they have or would get. Nothing is changed."""
    target = resolve(project, sweep, overrides or {})
    parsed_seeds = as_given(seeds)
    loaded = describe.asked_for(target, parsed_seeds)
    (state,) = Tracker([target.store], write=False).look(ask=False)
    return describe.mark_stale(describe.listing(describe.planned(loaded, state, parsed_seeds), state))
