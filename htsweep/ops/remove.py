"""Deleting a sweep's results."""

from __future__ import annotations

import os
from contextlib import suppress

from htsweep.engine import dependents, stopping
from htsweep.engine.advance import catch_up
from htsweep.engine.hosting import only_here
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store import owner, sizes
from htsweep.units import plural
from htsweep.values import LIVE

BIN = ".removed"  # in results/. A sweep is moved there in one step, so that half of one is never taken for a sweep.


@only_here
def remove(sweep: str, *, project: Where = None) -> int:
    """Cancel what is live, and delete results/NAME/. The sweep's own file stays. Returns the bytes freed."""
    store = resolve(project, sweep).submitted()
    dependents.refuse_while_needed(store)
    tracker = Tracker([store])
    status = submitted(stopping.end_search(tracker, catch_up(tracker)[0]))
    if live := [item for item in status.runs if item.state in LIVE]:
        log.info(f"cancelling {plural(len(live), 'live run')}")
        stopping.stop(tracker, status, live, now=True)
        if submitted(catch_up(tracker)[0]).live:
            problem = f"some jobs of {store.name} have not ended yet, so nothing is deleted"
            raise HtsweepError(problem, "run the same command again in a minute")
    for batch in store.batches():
        owner.await_release(batch.folder)  # a local run's own command is still tidying up
    folder, doomed = store.folder.resolve(), store.folder.resolve().parent / BIN
    freed = sizes.total(folder)
    doomed.mkdir(exist_ok=True)
    folder.rename(doomed / os.urandom(8).hex())
    store.folder.unlink(missing_ok=True)  # it may have been a link to another disk
    for path in doomed.iterdir():
        sizes.delete(path)
    with suppress(OSError):
        doomed.rmdir()
    return freed
