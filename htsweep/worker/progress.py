"""What must outlive a checkpoint. It is saved as JSON, so it holds only plain values."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from . import MACHINE_FAULTS

if TYPE_CHECKING:
    from .spec import Packages


class Progress:
    """Of one attempt."""

    def __init__(self) -> None:
        self.started = time.time()
        self.seconds = 0.0
        self.peak = 0  # bytes of memory
        self.checkpoints = 0
        self.idle = 0  # checkpoints in a row that saved nothing
        self.saved: dict[str, list[Any]] = {}  # the files' stamps at the last one
        self.begun: dict[str, int] = {}  # the stretch in which each file of metrics first had something in it
        self.cut_off: dict[str, int] = {}  # the size of each of those when an attempt ended that was then resumed
        self.unkept: list[tuple[str, int, int | None]] = []  # those with no room for a copy: path, size and checksum
        self.read: list[str] | None = []  # the paths of the snapshot that it has read or listed; None if not known
        self.overwritten: list[str] = []  # those that it wrote before it read them
        self.packages: Packages = {}


class JobState:
    def __init__(self) -> None:
        self.statuses: list[int] = []  # of the runs that have ended
        self.here: list[int] = []  # those that say something of this machine: of the runs that this start has tried
        self.peak = 0  # the most memory that one of them took
        self.tries = 0  # earlier attempts at the run under way
        self.progress: Progress | None = None

    @property
    def met_a_bad_machine(self) -> bool:
        return bool(self.here) and MACHINE_FAULTS.issuperset(self.here)

    def end_run(self, status: int, tried: bool = True) -> None:
        self.statuses.append(status)
        if tried:
            self.here.append(status)

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "progress": self.progress and vars(self.progress)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> JobState:
        state = cls()
        vars(state).update(saved)
        if saved["progress"]:
            state.progress = Progress()
            vars(state.progress).update(saved["progress"])
        return state
