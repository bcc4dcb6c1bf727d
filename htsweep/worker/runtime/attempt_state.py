"""How an attempt ends, and the state of an attempt and of a job that must survive a checkpoint.

That state is saved as JSON, so it holds only plain values.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE, MACHINE_ERROR_EXITS

if TYPE_CHECKING:
    from ..spec import Failure, InstalledPackages, StepRecord, UnsavedFiles


class AttemptEnding(NamedTuple):
    """How the command ended, with additions from the steps after it."""

    status: int  # the job's exit status; 85 if a checkpoint is due
    failure: Failure | None = None
    detail: str = ""
    exit_code: int | None = None  # the program's own
    signal: str | None = None
    steps: tuple[StepRecord, ...] = ()
    unsaved: tuple[UnsavedFiles, ...] = ()  # files that other nodes did not save
    step: float | None = None  # the last step of the main metric


class AttemptInterrupted(Exception):
    """The worker, not the program, ended the attempt. `status` is the job's exit status."""

    def __init__(self, failure: Failure, detail: str, status: int = EXIT_GIVE_UP) -> None:
        super().__init__(detail)
        self.ending = AttemptEnding(status, failure, detail)


class BadMachineError(AttemptInterrupted):
    """This machine cannot do the run, but another might."""

    def __init__(self, failure: Failure, detail: str) -> None:
        super().__init__(failure, detail, EXIT_TRY_ELSEWHERE)


class AttemptProgress:
    """The state of one attempt across its segments. The attribute names are keys in a checkpoint."""

    def __init__(self) -> None:
        self.started = time.time()
        self.seconds = 0.0
        self.peak = 0  # bytes of memory
        self.checkpoints = 0
        self.idle = 0  # checkpoints in a row that saved nothing
        self.saved: dict[str, list[Any]] = {}  # the files' stamps at the last checkpoint
        self.begun: dict[str, int] = {}  # the segment in which each metric file first had content
        self.cut_off: dict[str, int] = {}  # the size of each metric file when the resumed attempt ended
        self.unkept: list[tuple[str, int, int | None]] = []  # metric files too large to copy: path, size, checksum
        self.read: list[str] | None = []  # the snapshot's paths that the run has read or listed; None if not known
        self.overwritten: list[str] = []  # the snapshot's paths that the run wrote before reading them
        self.packages: InstalledPackages = {}


class JobProgress:
    """The state of a job across its runs and restarts. The attribute names are keys in a checkpoint."""

    def __init__(self) -> None:
        self.statuses: list[int] = []  # the exit statuses of the finished runs
        self.here: list[int] = []  # the statuses of the runs tried since this start, so on this machine
        self.peak = 0  # the largest peak memory of a finished run
        self.tries = 0  # earlier attempts at the current run
        self.progress: AttemptProgress | None = None

    @property
    def is_on_bad_machine(self) -> bool:
        return bool(self.here) and MACHINE_ERROR_EXITS.issuperset(self.here)

    def end_run(self, status: int, tried: bool = True) -> None:
        self.statuses.append(status)
        if tried:
            self.here.append(status)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "progress": self.progress and vars(self.progress)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> JobProgress:
        state = cls()
        vars(state).update(saved)
        if saved["progress"]:
            state.progress = AttemptProgress()
            vars(state.progress).update(saved["progress"])
        return state
