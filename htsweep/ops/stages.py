"""What a scheduler runs now and then for a batch that waits, or whose jobs it cannot send again by itself.

Jobs in a queue run `python -m htsweep.ops.stages ROOT SWEEP BATCH [SECONDS]`, so that name and those words must stay.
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

ASK_EVERY = 3600  # seconds between looks at the queue, for jobs that vanished without an event


def wake(root: str, sweep: str, number: str, seconds: str = "") -> int:
    """Returns the exit status: whether to come back later. It is safe to repeat."""
    project = Project(Path(root))
    store = Store(project, Path(os.path.normpath(project.results / sweep)))
    batches = [batch for batch in store.batches() if batch.number == int(number)]
    if not batches:
        raise HtsweepError(f"{store.folder} no longer has a batch {number}")
    tracker, batch = Tracker([store]), batches[0]
    if batch.is_search:
        again = _search(tracker, batch, _time_to_ask(batch), float(seconds or steering.READING))
    elif batch.waits:
        again = _inputs(tracker, batch, _time_to_ask(batch))
    else:
        again = bool(waiting_in(advance(tracker)[0], batch))
    return EXIT_NOT_YET if again else 0


def _time_to_ask(batch: Batch) -> bool:
    asked = batch.folder / "asked"
    if asked.exists() and time.time() - asked.stat().st_mtime <= ASK_EVERY:
        return False
    asked.touch()
    return True


def _inputs(tracker: Tracker, batch: Batch, ask: bool) -> bool:
    (survey,) = catch_up(tracker, ask=False)
    # If a command is sending this batch's runs and is refused, they come back here.
    in_doubt = any(owner.alive(other.folder) for other in survey.batches)
    release(tracker, survey, batch, ask)
    return in_doubt or bool(waiting_in(survey, batch))


def _search(tracker: Tracker, batch: Batch, ask: bool, reading: float) -> bool:
    """Only the queue knows whether a batch arrived, if whoever sent it was killed or had no answer."""
    in_doubt = any(not other.receipt() for other in tracker.unsettled() if other is not batch)
    (survey,) = catch_up(tracker, ask or in_doubt)
    if survey.search is not batch:
        return False
    steering.step(tracker, survey, reading)
    return survey.searching


if __name__ == "__main__":
    try:
        sys.exit(wake(*sys.argv[1:]))
    except (HtsweepError, OSError) as problem:
        print(problem, file=sys.stderr)
        may_pass = isinstance(problem, (SchedulerError, OSError))  # a busy scheduler, or a full disk
        sys.exit(EXIT_NOT_YET if may_pass else 1)
