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
    """The runs, with the numbers that they have or would get. Changes nothing."""
    target = resolve(project, sweep, overrides or {})
    given = as_given(seeds)
    described = describe.asked_for(target, given)
    (survey,) = Tracker([target.store], write=False).look(ask=False)
    return describe.mark_stale(describe.listing(describe.planned(described, survey, given), survey))
