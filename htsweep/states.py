"""A run's state, and the pure rules that derive it from what the scheduler and the worker say."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from htsweep.store.batch import Batch, Payload
from htsweep.values import LIVE, Failure, Input, Observation, Run, State
from htsweep.worker import EXIT_GIVE_UP
from htsweep.worker.spec import Outcome

UNSEEN = Observation("new")
Verdict = tuple[State, "Failure | None", str]  # and a detail


class RunStatus(NamedTuple):
    run: Run
    state: State = "new"
    failure: Failure | None = None
    detail: str = ""
    exit_code: int | None = None
    attempts: int = 0
    batch: Batch | None = None  # that of its current attempt
    job: int = -1
    seen: Observation = UNSEEN
    outcome: Outcome | None = None
    only_merged: bool = False  # it is done, and its files in merged/ are all that is left of it
    outdated: bool = False  # it was done, with the files of a run that has been sent again since
    stale: tuple[str, ...] = ()  # the names of what it depended on and has changed since
    superseded: bool = False  # its configuration has left the sweep's file, and all its done runs are stale

    @property
    def payload(self) -> Payload | None:
        return self.batch.payload if self.batch else None

    @property
    def has_files(self) -> bool:
        """Whether an attempt came home, or this one was resumed from one that did."""
        return bool(self.outcome or (self.batch and self.run.number in self.batch.resumed))

    @property
    def machine(self) -> str:
        return self.outcome["machine"] if self.outcome and not self.seen.failure else self.seen.machine


def judge(run: int, seen: Observation, outcome: Outcome | None, cancelled: bool, tarball: str) -> Verdict:
    """A run's state. `tarball` is what is wrong with the tarball of a run that recorded a success."""
    if seen.state in LIVE:
        return "cancelled" if cancelled and seen.state == "queued" else seen.state, None, seen.detail
    if outcome and not outcome["failure"]:
        return ("failed", "bad_output", tarball) if tarball else ("done", None, "")
    if cancelled:
        return "cancelled", None, ""
    if seen.state == "cancelled":
        return "cancelled", None, seen.detail
    return _failure(run, seen, outcome)


def _failure(run: int, seen: Observation, outcome: Outcome | None) -> Verdict:
    if seen.failure and seen.culprit not in (None, run):
        return "new", None, f"its job was lost because of run {seen.culprit}"
    if seen.failure:
        return "failed", seen.failure, seen.detail
    if outcome:
        return "failed", outcome["failure"], outcome["detail"]
    if seen.exit_code == 0:
        return "failed", "bad_output", "the job ended well, but its outcome did not arrive"
    if seen.exit_code == EXIT_GIVE_UP:
        return "failed", "setup", "the job could not set up its environment"
    return "failed", "infrastructure", seen.detail or f"the job ended with status {seen.exit_code} and no outcome"


def is_superseded(given: Input, taken: float, holders: Mapping[int, Batch]) -> bool:
    """Whether the run behind an input has a later attempt than the one whose files were taken, at the time `taken`."""
    current = holders.get(given.run)
    if current is None:  # deleting its sweep undoes nothing, until the sweep is made anew
        return bool(holders)
    if not given.attempt:  # before format 3, it was not recorded
        return current.created > taken
    return current.token != given.attempt
