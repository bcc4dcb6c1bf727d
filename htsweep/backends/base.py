"""The interface that every backend implements. It always works on whole batches."""

from __future__ import annotations

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.model.errors import CheckResult
from htsweep.model.values import ACTIVE_STATES, RunRequest
from htsweep.model.values import JobState as JobState
from htsweep.store.batch import Batch, Receipt
from htsweep.util import whoami

HELD_FOR_DISK_SPACE = "the outputs would not fit"  # a hold reason: queued jobs are recognised by this exact text


@dataclass
class BatchState:
    """The state of a batch according to its scheduler.

    If `other_jobs` has the state `new`, the scheduler certainly never received the batch.
    """

    other_jobs: JobState  # the state of every job that is not in `jobs`
    jobs: dict[int, JobState] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unconfirmed: bool = False  # the scheduler may never have received the batch, and could not be asked
    needs_submit: bool = False  # `DefersSubmission.submit_pending` has work to do
    unfetched: dict[int, JobState] = field(default_factory=dict)  # final states that await `Backend.fetch`

    def job_state(self, job: int) -> JobState:
        return self.jobs.get(job, self.other_jobs)

    def is_active(self, batch: Batch) -> bool:
        """Return whether any job is queued, running or held."""
        return any(self.job_state(job).state in ACTIVE_STATES for job in range(len(batch.jobs)))


class Backend(ABC):
    """A way to run batches. A subclass must write five methods: `render`, `submit`, `poll`, `cancel` and `check`.

    The traits and the other methods have defaults. What only some backends can do is in `capabilities.py`.
    Jobs are identified by their index in `Batch.jobs`.
    """

    runs_in_foreground: ClassVar[bool] = False  # `submit` returns only when the runs have finished
    uses_site_profile: ClassVar[bool] = False  # the whole site profile applies, not only this backend's section
    shares_filesystem: ClassVar[bool] = False  # jobs write directly to the sweep's folder
    time_limit_setting: ClassVar[str] = ""  # the setting that raises the scheduler's own time limit
    has_default_image: ClassVar[bool] = False  # jobs run in a container even if `environment` names none
    has_controller_job: ClassVar[bool] = False  # it runs `controller_command` for a waiting batch

    @abstractmethod
    def render(self, batch: Batch) -> dict[str, str]:
        """Return the text of each file to write in the batch's folder, by file name.

        This must have no side effects, because a dry run calls it and prints the files.
        """

    @abstractmethod
    def submit(self, batch: Batch) -> Receipt:
        """Submit a batch whose rendered files have been written, and return the scheduler's id for it.

        Raises:
            SchedulerNoAnswer: The scheduler may or may not have received the batch.
            BatchPartlyRefused: The scheduler accepted some jobs and refused others.
            SchedulerError: The scheduler certainly accepted nothing.
        """

    @abstractmethod
    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        """Return the state of each batch, in order, without submitting or writing anything.

        Args:
            batches: Batches of this backend.
            query_scheduler: If false, avoid contacting the scheduler where local files give the answer.
        """

    @abstractmethod
    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        """Stop jobs whose runs are already marked as cancelled.

        Args:
            batch: The batch of the jobs.
            jobs: The jobs to stop.
            whole_batch: Whether the batch has no other active job.

        Returns:
            The jobs whose cancelled runs will stop even if they have already started.
        """

    @abstractmethod
    def check(self, batch: Batch) -> Iterable[CheckResult]:
        """Check whether the batch could run, without submitting it. `htsweep doctor` prints the results."""

    # Hooks with defaults

    def is_in_this_queue(self, batch: Batch) -> bool:
        """Return whether this machine submits to the queue that holds the batch."""
        return batch.host == whoami.host()

    def fetch(self, batch: Batch, state: BatchState) -> BatchState:
        """Copy back the outputs of finished jobs, clean up, and return the updated state. Start no jobs."""
        return state

    def resolve_settings(self, project: Project, settings: Settings) -> Settings:
        """Return the settings to store with a batch, with values that can change later, such as image tags, fixed."""
        return settings

    def split_runs(
        self, project: Project, settings: Settings, runs: Sequence[RunRequest]
    ) -> list[Sequence[RunRequest]]:
        """Split runs into groups that need separate batches. The group most likely to be refused comes first."""
        return [runs]

    def handle_orphaned_jobs(self, batch: Batch) -> Iterable[CheckResult]:
        """Deal with active jobs of a deleted sweep that had the same folder. Called before a sweep's first batch."""
        return ()

    def can_run_container(self, container: str) -> bool:
        """Return whether jobs can run in this image. If not, `sweep_function` leaves it out."""
        return True

    def container_program(self, project: Project, settings: Settings) -> str:
        """Return the program that pulls an image once for all jobs, if they share this filesystem."""
        return "apptainer"

    def poll_interval(self, batch: Batch) -> float:
        """Return the number of seconds to wait between two polls of an active batch."""
        return 0.5

    def kill_now(self, batch: Batch, jobs: Collection[int]) -> None:
        """Kill running jobs without a grace period. Called before `cancel`."""
        return


def scheduler_job_name(batch: Batch) -> str:
    """Return the sweep's name with only the characters that are safe in a scheduler's job name."""
    return re.sub(r"[^\w.+-]", "_", batch.sweep, flags=re.A)


def controller_command(batch: Batch, seconds: int | None = None) -> list[str]:
    """Return the command that a batch's controller job runs. It exits with EXIT_NOT_READY if it must run again.

    `seconds` overrides the time that a search may spend reading results.
    """
    sweep = os.path.relpath(batch.results, batch.project.results)  # an environment build is outside results/
    arguments = [str(batch.project.root), sweep, str(batch.number), *([str(seconds)] if seconds else [])]
    return [sys.executable, "-m", "htsweep.ops.stages", *arguments]
