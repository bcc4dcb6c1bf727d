"""Freeing a sweep's space."""

from __future__ import annotations

from collections.abc import Iterable

from htsweep.engine import datasets, dependents, pruning
from htsweep.engine.advance import catch_up
from htsweep.engine.hosting import only_here
from htsweep.engine.pruning import Pruning
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Tracker
from htsweep.progress import log
from htsweep.store.merged import Ledger
from htsweep.units import plural
from htsweep.values import LIVE, texts


@only_here
def prune(
    sweep: str,
    *,
    files: Iterable[str] = (),
    runs: Iterable[int] | None = None,
    where: Iterable[str] = (),
    yes: bool = False,
    project: Where = None,
) -> Pruning:
    """Earlier attempts, the tarballs of collected runs, and files that match. They are deleted only with `yes`."""
    store = resolve(project, sweep).submitted()
    store.refuse_if_shared()
    with Ledger.changing(store) as ledger:
        chosen = submitted(catch_up(Tracker([store]), ask=False)[0]).select(runs, where)
        needed = dependents.needed(store)
        free = [item for item in chosen if item.state not in LIVE and item.run.number not in needed]
        if len(free) < len(chosen):
            log.info(f"{plural(len(chosen) - len(free), 'run')} left alone, for being live or needed by a live run")
        wanted = [pattern.strip() for word in texts(files) for pattern in word.split(",") if pattern.strip()]
        found = pruning.plan(ledger, free, wanted, datasets.metric_of(store))
        if yes:
            pruning.carry_out(ledger, found)
    return found
