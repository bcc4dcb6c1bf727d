"""The entry point of controller jobs.

The scheduler runs this module for a search, for a batch that waits for other runs, and for jobs
that the scheduler cannot restart. Queued jobs run `python -m htsweep.ops.stages ROOT SWEEP BATCH [SECONDS]`, so
the module's name and arguments must not change.
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine import controllers
from htsweep.engine.advance import advance, advance_waiting_batch
from htsweep.engine.poll import catch_up, fetch_and_submit_deferred
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit import disk_space
from htsweep.engine.tuning import driver
from htsweep.engine.waiting_runs import active_runs_in
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.store import lease
from htsweep.store.batch import Batch
from htsweep.store.sweep_folder import Store
from htsweep.worker import EXIT_NOT_READY

QUEUE_QUERY_SECONDS = 3600  # a query of the queue finds jobs that vanished without an event


def run_controller_step(root: str, sweep: str, number: str, seconds: str = "") -> int:
    """Advance a batch by one step. Return EXIT_NOT_READY if another step is needed later, else 0.

    `seconds` limits the time that a search spends reading new results. Repeating a call is harmless.
    """
    project = Project(Path(root))
    store = Store(project, Path(os.path.normpath(project.results / sweep)))
    batches = [batch for batch in store.batches() if batch.number == int(number)]
    if not batches:
        raise HtsweepError(f"{store.folder} no longer has a batch {number}")
    tracker, batch = Tracker([store]), batches[0]
    controllers.begin(tracker, batch)
    query_queue = controllers.starts_on_events(tracker, batch) or _claim_queue_query(batch)
    if batch.is_search:
        call_again = _advance_search(tracker, batch, query_queue, float(seconds or driver.READ_SECONDS))
    elif batch.waits:
        call_again = _release_waiting_runs(tracker, batch, query_queue)
    else:
        call_again = bool(active_runs_in(advance(tracker)[0], batch))
    if not call_again:
        controllers.stop(tracker, batch)
    return EXIT_NOT_READY if call_again else 0


def _claim_queue_query(batch: Batch) -> bool:
    """Return whether it is time to query the scheduler's queue again, and if so record the time."""
    marker = batch.folder / "asked"
    if marker.exists() and time.time() - marker.stat().st_mtime <= QUEUE_QUERY_SECONDS:
        return False
    marker.touch()
    return True


def _release_waiting_runs(tracker: Tracker, batch: Batch, query_queue: bool) -> bool:
    """Submit the batch's runs whose inputs are ready, and return whether any run may still be waiting."""
    (state,) = catch_up(tracker, query_queue=False)
    # Another command may be submitting this batch's runs. If the scheduler refuses them, they wait here again.
    in_doubt = any(lease.is_held(other.folder) for other in state.batches)
    advance_waiting_batch(tracker, state, batch, query_queue)
    return in_doubt or bool(active_runs_in(state, batch))


def _advance_search(tracker: Tracker, batch: Batch, query_queue: bool, read_seconds: float) -> bool:
    """Advance the search by one step, and return whether it is still going on."""
    # If a submission was killed or got no answer, only the queue knows whether its batch arrived.
    in_doubt = any(not other.read_receipt() for other in tracker.load_unfinished() if other is not batch)
    (state,) = fetch_and_submit_deferred(tracker, query_queue or in_doubt)
    if state.search is not batch:
        return False
    driver.step_search(tracker, state, read_seconds)
    if controllers.starts_on_events(tracker, batch):  # then the search's runs have no controller job of their own
        disk_space.hold_or_release_jobs(tracker, state)
        controllers.update_all(tracker, state)
    return state.searching


if __name__ == "__main__":
    try:
        sys.exit(run_controller_step(*sys.argv[1:]))
    except (HtsweepError, OSError) as error:
        print(error, file=sys.stderr)
        is_temporary = isinstance(error, (SchedulerError, OSError))  # a busy scheduler, or a full disk
        sys.exit(EXIT_NOT_READY if is_temporary else 1)
