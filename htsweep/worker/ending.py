"""How an attempt ends."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from . import EXIT_GIVE_UP, EXIT_TRY_ELSEWHERE

if TYPE_CHECKING:
    from .spec import Failure, StepRecord, UnsavedFiles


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
