"""The state of each run in a packed job, of which the scheduler knows only the job as a whole."""

from __future__ import annotations

from typing import NamedTuple

from htsweep.states import RunStatus
from htsweep.store import digests
from htsweep.store.batch import Batch
from htsweep.values import LIVE, Observation

NOT_HOME = "it has ended, but its files are not copied back yet"


class Turns(NamedTuple):
    """How far a packed job has come through its runs."""

    job: Observation
    at_home: list[int]  # the exit statuses of the first runs, whose files have been returned
    under_way: int  # the position of the current run

    def seen(self, position: int) -> Observation:
        """Return the job state for one run. A run whose files were returned looks as if its own job had ended."""
        return Observation("done", exit_code=self.at_home[position]) if position < len(self.at_home) else self.job

    def placed(self, run_status: RunStatus, position: int) -> RunStatus:
        """Correct a run's status for its position: before, at or after the job's current run."""
        if self.job.state not in LIVE:
            return run_status
        is_arriving = run_status.failure == "bad_output" or (run_status.state == "failed" and not run_status.outcome)
        if is_arriving or len(self.at_home) <= position < self.under_way:
            detail = self.job.detail if self.job.state == "held" else NOT_HOME
            return run_status._replace(state=self.job.state, failure=None, detail=detail, seen=self.job)
        if run_status.state == "running" and position > self.under_way:
            return run_status._replace(state="queued")
        return run_status


def turns(batch: Batch, job: int, job_state: Observation) -> Turns | None:
    """Return a packed job's progress, or None if the job's own state applies to all its runs."""
    if not job_state.starts or (job_state.state == "done" and job_state.starts == 1):
        return None
    if (returned := digests.ended(batch, job)) is None:
        return None
    report = digests.current(batch, job, job_state.since) if job_state.state == "running" else None
    reporting = [index for index, run in enumerate(batch.jobs[job]) if report and run.number == report.summary["run"]]
    return Turns(job_state, returned, max([len(returned), *reporting]))
