"""The seam: what a backend does, always for whole batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from htsweep.errors import Finding, HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch
from htsweep.values import Failure, State


class Observation(NamedTuple):
    """What the scheduler says of one job. `done` means only that it ended; each run's outcome says how."""

    state: State
    failure: Failure | None = None  # the scheduler's own verdict, which outranks an earlier attempt's outcome
    detail: str = ""
    exit_code: int | None = None
    starts: int = 0
    machine: str = ""
    since: float = 0.0  # when it last started
    memory_gb: float = 0.0  # the most that the scheduler gave it
    culprit: int | None = None  # the run that was under way when a packed job outgrew a limit


@dataclass
class View:
    """A batch as the scheduler sees it. If `others` is new, the batch certainly never arrived."""

    others: Observation
    jobs: dict[int, Observation] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unconfirmed: bool = False  # it may never have arrived, and the scheduler could not say


class Backend(ABC):
    foreground: ClassVar[bool] = False  # whether `submit` returns only once the runs have ended
    uses_site: ClassVar[bool] = False  # whether the site profile applies
    defers: ClassVar[bool] = False  # whether it takes batches whose purpose is to wait

    @abstractmethod
    def render(self, batch: Batch) -> dict[str, str]:
        """The files to write in the batch's folder, by name. It has no side effects; a dry run prints them."""

    @abstractmethod
    def submit(self, batch: Batch) -> dict[str, Any]:
        """Send the rendered batch and return its receipt. Raises NoAnswer if it may have gone through."""

    @abstractmethod
    def observe(self, batches: Sequence[Batch], ask: bool, act: bool) -> list[View]:
        """A view of each batch, with ended jobs' outboxes in place.

        Without `ask`, the scheduler is spared if that is possible. Without `act`, nothing is sent or written.
        """

    @abstractmethod
    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """End these jobs, whose runs are marked cancelled, and return those that will end.

        `whole` says that no other job is live.
        """

    def strays(self, batch: Batch) -> Iterable[Finding]:
        """Before a sweep's first batch: the live jobs of an earlier sweep in that folder, which was deleted."""
        return ()

    def pause(self, batch: Batch) -> float:
        """Seconds between two looks at a live batch."""
        return 0.5

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        """The scheduler's own names for parts of a batch, with their jobs."""
        return {}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        """The end of a running job's out or err stream, if it is not in the results folder yet."""
        return None

    def shell(self, batch: Batch) -> None:
        """Put the user in the sandbox of a rendered batch's one job, and return once its outbox is back."""
        raise HtsweepError(f"the {batch.backend} backend has no interactive jobs", "use --backend local")

    @abstractmethod
    def examine(self, batch: Batch) -> Iterable[Finding]:
        """Whether such a batch could run. Nothing is sent."""

    def adapt(
        self, typed: dict[str, Any], options: Mapping[str, Any], mounts: Sequence[Mapping[str, str]]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """For `sweep_function`: the settings with its options worked in, and where each remote mount is in a job."""
        if options:
            log.warning("azure_region and azure_mode_kwargs mean nothing to this backend, and are ignored")
        return typed, {mount["mount_point"].rstrip("/"): mount["local_dir"] for mount in mounts}
