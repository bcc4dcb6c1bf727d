"""The state of each run in a packed job, of which the scheduler knows only the job as a whole."""

from __future__ import annotations

from typing import NamedTuple

from htsweep.states import RunStatus
from htsweep.store import digests
from htsweep.store.batch import Batch
from htsweep.values import ACTIVE_STATES, JobState

NOT_RETURNED_YET = "it has ended, but its files are not copied back yet"


class PackedJob(NamedTuple):
    """How far a packed job has come through its runs."""

    job: JobState
    returned: list[int]  # the exit statuses of the first runs, whose files have been returned
    current: int  # the position of the current run

    def state_at(self, position: int) -> JobState:
        """Return the job state for one run. A run whose files were returned looks as if its own job had ended."""
        return JobState("done", exit_code=self.returned[position]) if position < len(self.returned) else self.job

    def adjust(self, run_status: RunStatus, position: int) -> RunStatus:
        """Correct a run's status for its position: before, at or after the job's current run."""
        if self.job.state not in ACTIVE_STATES:
            return run_status
        is_arriving = run_status.failure == "bad_output" or (run_status.state == "failed" and not run_status.outcome)
        if is_arriving or len(self.returned) <= position < self.current:
            detail = self.job.detail if self.job.state == "held" else NOT_RETURNED_YET
            return run_status._replace(state=self.job.state, failure=None, detail=detail, seen=self.job)
        if run_status.state == "running" and position > self.current:
            return run_status._replace(state="queued")
        return run_status


def read_packed_job(batch: Batch, job: int, job_state: JobState) -> PackedJob | None:
    """Return a packed job's progress, or None if the job's own state applies to all its runs."""
    if not job_state.starts or (job_state.state == "done" and job_state.starts == 1):
        return None
    if (returned := digests.read_ended_runs(batch, job)) is None:
        return None
    report = digests.read_current(batch, job, job_state.since) if job_state.state == "running" else None
    reporting = [index for index, run in enumerate(batch.jobs[job]) if report and run.number == report.summary["run"]]
    return PackedJob(job_state, returned, max([len(returned), *reporting]))
