"""The runs of a packed job one by one, though the scheduler knows only the job."""

from __future__ import annotations

from typing import NamedTuple

from htsweep.states import RunStatus
from htsweep.store import digests
from htsweep.store.batch import Batch
from htsweep.values import LIVE, Observation

NOT_HOME = "it has ended, and its files are not home yet"


class Turns(NamedTuple):
    job: Observation
    at_home: list[int]  # the exit statuses of the first runs, whose files it has sent
    under_way: int  # the place of the run that it is at

    def seen(self, place: int) -> Observation:
        """A run that is at home is as if it had had a job of its own."""
        return Observation("done", exit_code=self.at_home[place]) if place < len(self.at_home) else self.job

    def placed(self, item: RunStatus, place: int) -> RunStatus:
        if self.job.state not in LIVE:
            return item
        is_arriving = item.failure == "bad_output" or (item.state == "failed" and not item.outcome)
        if is_arriving or len(self.at_home) <= place < self.under_way:
            detail = self.job.detail if self.job.state == "held" else NOT_HOME
            return item._replace(state=self.job.state, failure=None, detail=detail, seen=self.job)
        return item._replace(state="queued") if item.state == "running" and place > self.under_way else item


def turns(batch: Batch, job: int, seen: Observation) -> Turns | None:
    """None where the job's own state holds for all its runs."""
    if not seen.starts or (seen.state == "done" and seen.starts == 1):
        return None
    if (at_home := digests.ended(batch, job)) is None:
        return None
    digest = digests.current(batch, job, seen.since) if seen.state == "running" else None
    reporting = [place for place, run in enumerate(batch.jobs[job]) if digest and run.number == digest.summary["run"]]
    return Turns(seen, at_home, max([len(at_home), *reporting]))
