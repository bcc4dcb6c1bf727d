"""What only some backends can do. A backend inherits from each class that it supports, and callers use `isinstance`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

from htsweep.backends.base import BatchState
from htsweep.model.errors import CheckResult
from htsweep.store.batch import Batch

TAIL_BYTES = 65536


class DefersSubmission(ABC):
    """A backend whose `submit` may leave jobs for later, as when a site limits the jobs in its queue."""

    @abstractmethod
    def submit_pending(self, batch: Batch, state: BatchState) -> None:
        """Submit the jobs that are not in the queue yet. Called only if `poll` has set `state.needs_submit`."""


class SchedulesControllers(ABC):
    """A backend that starts a controller job when an event calls for it, and that may have to do without one."""

    @abstractmethod
    def begin_controller(self, batch: Batch) -> None:
        """Note that this process is the batch's controller job. Called before it does anything else."""

    @abstractmethod
    def schedule_controller(self, batch: Batch, awaited: Mapping[Batch, Collection[int]]) -> None:
        """Make sure that an active batch has a controller job for its next decision, if it can have one.

        Args:
            batch: The batch, which this command has submitted or polled.
            awaited: The numbers of the active runs that a waiting batch or a search waits for, by their batch.
        """

    @abstractmethod
    def stop_controller(self, batch: Batch) -> None:
        """End a waiting batch or a search that has nothing left to wait for."""

    @abstractmethod
    def why_no_controller(self, batch: Batch) -> CheckResult | None:
        """Return why a batch that was just rendered or submitted has no controller job, if that is so.

        The result has no `fix` if the user has turned controller jobs off.
        """


class SubmitsFromNodes(ABC):
    """A backend whose controller job submits jobs from a compute node. `htsweep doctor --probe` tests that."""

    @abstractmethod
    def submit_test_command(self, batch: Batch) -> list[str]:
        """Return a command that, inside a job, tests whether jobs like the batch's could be submitted from there.

        Return no command if the user has turned the controller job off.
        """

    @abstractmethod
    def judge_submit_test(self, status: int | None, output: str) -> CheckResult:
        """Return the result of that command, from its output and its exit status, which is None if it timed out."""


class HoldsJobs(ABC):
    """A backend that can hold queued jobs. htsweep does so while their outputs would not fit on the disk."""

    @abstractmethod
    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        """Keep queued jobs from starting. A job that has started in the meantime keeps running.

        `poll` must then report HELD_FOR_DISK_SPACE as their detail. Store that in the scheduler: the disk may be full.
        """

    @abstractmethod
    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        """Let jobs start that `hold` has held."""


class OpensShell(ABC):
    """A backend with interactive jobs, for `htsweep shell`."""

    @abstractmethod
    def render_shell(self, batch: Batch) -> dict[str, str]:
        """Return the files of a one-job batch for `open_shell`, as `render` does for `submit`."""

    @abstractmethod
    def open_shell(self, batch: Batch) -> None:
        """Open an interactive shell in the sandbox of the batch's job. Return once its outbox is copied back."""


class TailsLogs(ABC):
    """A backend that can read the logs of a running job, for `htsweep logs`. A shared filesystem makes it needless."""

    @abstractmethod
    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        """Return the last TAIL_BYTES of a running job's "out" or "err" stream."""


class FetchesProgress(ABC):
    """A backend that can fetch the progress report of a running job that cannot deliver it."""

    progress_tool: ClassVar[str]  # the program that `fetch_progress` calls, for messages

    @abstractmethod
    def fetch_progress(self, batch: Batch, job: int) -> bytes:
        """Return the job's latest progress report."""


class LogsJobStarts(ABC):
    """A backend whose scheduler logs each start of a job, so that `htsweep usage` also counts killed attempts."""

    @abstractmethod
    def job_starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        """Return (job, machine, start time, end time) for each start that has ended."""


class HasSchedulerIds(ABC):
    """A backend whose own job ids users can give to commands in place of a sweep's name."""

    @abstractmethod
    def scheduler_ids(self, batch: Batch) -> dict[str, list[int]]:
        """Return the jobs behind each of the scheduler's ids."""


class TakesLauncherOptions(ABC):
    """A backend that uses the keyword options and remote mounts of `sweep_function`."""

    @abstractmethod
    def convert_launcher_options(self, options: Mapping[str, Any], mounts: Mapping[str, str]) -> dict[str, Any]:
        """Return the options and mounts as this backend's section of the settings."""
