"""The seam: what a backend does, always for whole batches."""

from __future__ import annotations

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from htsweep import whoami
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.errors import Finding, HtsweepError
from htsweep.store.batch import Batch, Receipt
from htsweep.values import LIVE, Wanted
from htsweep.values import Observation as Observation

TAIL_BYTES = 65536
HELD_FOR_ROOM = "the outputs would not fit"


@dataclass
class View:
    """A batch as the scheduler sees it. If `others` is new, the batch certainly never arrived."""

    others: Observation  # of the jobs that are not in `jobs`
    jobs: dict[int, Observation] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unconfirmed: bool = False  # it may never have arrived, and the scheduler could not say
    unsent: bool = False  # `send_more` has work to do
    unfetched: dict[int, Observation] = field(default_factory=dict)  # how jobs ended that `jobs` still has as running

    def of(self, job: int) -> Observation:
        return self.jobs.get(job, self.others)

    def live(self, batch: Batch) -> bool:
        return any(self.of(job).state in LIVE for job in range(len(batch.jobs)))


class Backend(ABC):
    foreground: ClassVar[bool] = False  # whether `submit` returns only once the runs have ended
    uses_site: ClassVar[bool] = False  # whether all of the site profile applies, and not just its own section there
    shares_disk: ClassVar[bool] = False  # whether jobs write straight to the sweep's folder
    time_setting: ClassVar[str] = ""  # the key that raises the scheduler's own time limit
    has_image: ClassVar[bool] = False  # whether jobs run in a container even if `environment` names none
    wakes: ClassVar[bool] = False  # whether it takes a batch that `waits`, and runs `wake_command` until that is sent
    holds: ClassVar[bool] = False  # whether it has `hold` and `release`
    peeks: ClassVar[str] = ""  # the tool behind `peek`, if it has one

    @abstractmethod
    def render(self, batch: Batch) -> dict[str, str]:
        """The files to write in the batch's folder, by name. It has no side effects; a dry run prints them."""

    @abstractmethod
    def submit(self, batch: Batch) -> Receipt:
        """Send the rendered batch. Raises NoAnswer if it may have gone through."""

    @abstractmethod
    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        """A view of each batch. It sends and writes nothing. Without `ask`, it spares the scheduler if it can."""

    @abstractmethod
    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """End these jobs, whose runs are marked cancelled. Returns those whose cancelled runs will end, even if begun.

        `whole` says that no other job is live.
        """

    @abstractmethod
    def examine(self, batch: Batch) -> Iterable[Finding]:
        """Whether such a batch could run. Nothing is sent."""

    # The rest is optional.

    def is_here(self, batch: Batch) -> bool:
        """Whether what is sent from this machine goes to the queue that the batch is in."""
        return batch.host == whoami.host()

    def fetch(self, batch: Batch, view: View) -> View:
        """Finish with the jobs that have ended: put their outboxes in place, and tidy up. It starts nothing."""
        return view

    def send_more(self, batch: Batch, view: View) -> None:
        """Send what `submit` held back, or did not get through. It is called only if the view says `unsent`."""
        raise NotImplementedError

    def settled(self, project: Project, settings: Settings) -> Settings:
        """What a batch is to store: these settings, with what they leave to the moment made definite."""
        return settings

    def apart(self, project: Project, settings: Settings, runs: Sequence[Wanted]) -> list[Sequence[Wanted]]:
        """The runs, in groups that cannot share a submission. The one most likely to be refused comes first."""
        return [runs]

    def make_way(self, batch: Batch) -> Iterable[Finding]:
        """Before a sweep's first batch: deal with the live jobs of an earlier sweep in that folder, now deleted."""
        return ()

    def can_run(self, container: str) -> bool:
        return True

    def pause(self, batch: Batch) -> float:
        """Seconds between two looks at a live batch."""
        return 0.5

    def starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        """Each start of a job that has ended, as the scheduler logged it: the job, its machine, and both times."""
        return ()

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        """The scheduler's own names for parts of a batch, with their jobs."""
        return {}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        """The end of a running job's out or err stream, if it is not in the results folder yet."""
        return None

    def peek(self, batch: Batch, job: int) -> bytes:
        """The digest of a running job that cannot send it home itself. It is called only if the backend `peeks`."""
        raise NotImplementedError

    def hurry(self, batch: Batch, jobs: Collection[int]) -> None:
        """Before `cancel`: have these jobs end without their grace."""
        return

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        """Keep these queued jobs from starting. Any that has started meanwhile goes on.

        `observe` then gives HELD_FOR_ROOM as their detail. The scheduler remembers that, as the disk may be full.
        """
        raise NotImplementedError

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        """Undo `hold`."""
        raise NotImplementedError

    def render_shell(self, batch: Batch) -> dict[str, str]:
        """As `render`, for a batch of one job that `shell` is to open."""
        return self.render(batch)

    def shell(self, batch: Batch) -> None:
        """Put the user in the sandbox of the batch's job, and return once its outbox is back."""
        raise HtsweepError(f"the {batch.backend} backend has no interactive jobs", "use --backend local")

    def section_from(self, options: Mapping[str, Any], mounts: Mapping[str, str]) -> dict[str, Any] | None:
        """Its section of the settings, made of a launcher's keywords and mounts; None if it takes neither."""
        return None


def queue_name(batch: Batch) -> str:
    return re.sub(r"[^\w.+-]", "_", batch.sweep, flags=re.A)


def wake_command(batch: Batch, seconds: int | None = None) -> list[str]:
    """It exits with EXIT_NOT_YET for as long as it needs to be run again. It may be given longer to read results."""
    sweep = os.path.relpath(batch.results, batch.project.results)  # a build's folder lies elsewhere
    words = [str(batch.project.root), sweep, str(batch.number), *([str(seconds)] if seconds else [])]
    return [sys.executable, "-m", "htsweep.ops.stages", *words]
