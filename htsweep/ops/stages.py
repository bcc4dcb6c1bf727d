"""The entry point of controller jobs.

The scheduler runs this module from time to time for a search, for a batch that waits for other runs, and for jobs
that the scheduler cannot restart. Queued jobs run `python -m htsweep.ops.stages ROOT SWEEP BATCH [SECONDS]`, so
the module's name and arguments must not change.
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.advance import advance, catch_up, release, waiting_in
from htsweep.engine.searches import steering
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.store import owner
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.worker import EXIT_NOT_YET

ASK_EVERY = 3600  # seconds between queries of the queue, which find jobs that vanished without an event


def wake(root: str, sweep: str, number: str, seconds: str = "") -> int:
    """Advance a batch by one step. Return EXIT_NOT_YET if another step is needed later, else 0.

    `seconds` limits the time that a search spends reading new results. Repeating a call is harmless.
    """
    project = Project(Path(root))
    store = Store(project, Path(os.path.normpath(project.results / sweep)))
    batches = [batch for batch in store.batches() if batch.number == int(number)]
    if not batches:
        raise HtsweepError(f"{store.folder} no longer has a batch {number}")
    tracker, batch = Tracker([store]), batches[0]
    if batch.is_search:
        call_again = _search(tracker, batch, _time_to_ask(batch), float(seconds or steering.READING))
    elif batch.waits:
        call_again = _inputs(tracker, batch, _time_to_ask(batch))
    else:
        call_again = bool(waiting_in(advance(tracker)[0], batch))
    return EXIT_NOT_YET if call_again else 0


def _time_to_ask(batch: Batch) -> bool:
    """Return whether it is time to query the scheduler's queue again, and if so record the time."""
    marker = batch.folder / "asked"
    if marker.exists() and time.time() - marker.stat().st_mtime <= ASK_EVERY:
        return False
    marker.touch()
    return True


def _inputs(tracker: Tracker, batch: Batch, query_queue: bool) -> bool:
    """Submit the batch's runs whose inputs are ready, and return whether any run may still be waiting."""
    (state,) = catch_up(tracker, ask=False)
    # Another command may be submitting this batch's runs. If the scheduler refuses them, they wait here again.
    in_doubt = any(owner.alive(other.folder) for other in state.batches)
    release(tracker, state, batch, query_queue)
    return in_doubt or bool(waiting_in(state, batch))


def _search(tracker: Tracker, batch: Batch, query_queue: bool, read_seconds: float) -> bool:
    """Advance the search by one step, and return whether it is still going on."""
    # If a submission was killed or got no answer, only the queue knows whether its batch arrived.
    in_doubt = any(not other.receipt() for other in tracker.unsettled() if other is not batch)
    (state,) = catch_up(tracker, query_queue or in_doubt)
    if state.search is not batch:
        return False
    steering.step(tracker, state, read_seconds)
    return state.searching


if __name__ == "__main__":
    try:
        sys.exit(wake(*sys.argv[1:]))
    except (HtsweepError, OSError) as error:
        print(error, file=sys.stderr)
        is_temporary = isinstance(error, (SchedulerError, OSError))  # a busy scheduler, or a full disk
        sys.exit(EXIT_NOT_YET if is_temporary else 1)
