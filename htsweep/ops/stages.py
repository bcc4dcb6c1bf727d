"""What a scheduler runs now and then for a batch that waits.

DAGs in a queue run `python -m htsweep.ops.stages ROOT SWEEP BATCH`, so that name and those arguments must stay.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.advance import catch_up, release, waiting_in
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.store import owner
from htsweep.store.folder import Store
from htsweep.worker import EXIT_NOT_YET

ASK_EVERY = 3600  # seconds between looks at the queue, for jobs that vanished without an event


def wake(root: str, sweep: str, number: str) -> int:
    """Returns the exit status: whether to come back later. It is safe to repeat."""
    store = Store.of(Project(Path(root)), sweep)
    batches = [batch for batch in store.batches() if batch.number == int(number)]
    if not batches:
        raise HtsweepError(f"{store.folder} no longer has a batch {number}")
    asked = batches[0].folder / "asked"
    ask = not asked.exists() or time.time() - asked.stat().st_mtime > ASK_EVERY
    if ask:
        asked.touch()
    tracker = Tracker([store])
    (survey,) = catch_up(tracker, ask=False)
    # If a command is sending this batch's runs and is refused, they come back here.
    in_doubt = any(owner.alive(batch.folder) for batch in survey.batches)
    release(tracker, survey, batches[0], ask)
    return EXIT_NOT_YET if in_doubt or waiting_in(survey, batches[0]) else 0


if __name__ == "__main__":
    try:
        sys.exit(wake(*sys.argv[1:]))
    except HtsweepError as problem:
        print(problem, file=sys.stderr)
        sys.exit(EXIT_NOT_YET if isinstance(problem, SchedulerError) else 1)  # a scheduler may only be busy
