"""Merging what is done."""

from __future__ import annotations

from dataclasses import replace

from htsweep.engine import describe
from htsweep.engine.advance import catch_up
from htsweep.engine.collecting import Collected, merge
from htsweep.engine.hosting import on_the_host
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.tracker import Tracker
from htsweep.progress import log


@on_the_host
def collect(sweep: str, *, project: Where = None) -> Collected:
    """Unpack into merged/ what is not there yet of the runs that are done."""
    (survey,) = catch_up(Tracker([resolve(project, sweep).store]), ask=False)
    found = describe.whole(survey)
    if found.unread:
        log.warning(f"the sweep's own `merge_as`, if it has one, is not used: {found.unread}")
    return merge(replace(found, runs=[item for item in found.runs if item.batch]))
