"""The status of a run, and the pure rules that derive it from the scheduler's and the worker's reports."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from htsweep.config.settings import BaseConfig
from htsweep.model import parameters
from htsweep.model.values import (
    ACTIVE_STATES,
    NO_SEED,
    Command,
    Failure,
    Input,
    JobState,
    Key,
    Run,
    State,
    unique_commands,
)
from htsweep.store.batch import Batch, Payload
from htsweep.worker import EXIT_GIVE_UP
from htsweep.worker.spec import Outcome

_NO_JOB = JobState("new")
_DerivedState = tuple[State, "Failure | None", str]  # state, failure, detail


class RunStatus(NamedTuple):
    """The state of one run, with the facts about its latest attempt."""

    run: Run
    state: State = "new"
    failure: Failure | None = None
    detail: str = ""
    exit_code: int | None = None
    attempts: int = 0
    batch: Batch | None = None  # the batch of its latest attempt
    job: int = -1
    seen: JobState = _NO_JOB  # the state of its job, according to the scheduler
    outcome: Outcome | None = None
    only_merged: bool = False  # it is done, but its tarball is gone and only its files in merged/ remain
    outdated: bool = False  # it was done, but one of its input runs has been resubmitted since, or a file changed
    stale: tuple[str, ...] = ()  # the names of its dependencies that have changed since it ran
    superseded: bool = False  # its configuration left the sweep file, and its done runs are stale; or so did its source
    is_blocked: bool = False  # it waited for a run that failed, and is submitted once that run is retried

    def blocked_by(self, source: str) -> RunStatus:
        """Return the status of a run that cannot start for lack of a source's files. A fan-in counts as new."""
        if self.run.command.is_placeholder:
            return self._replace(state="cancelled", detail=source)
        # A search would submit a new run again and again.
        is_new = self.run.command.group is not None and not (self.batch and self.batch.is_for_search)
        return self._replace(
            state="new" if is_new else "cancelled", detail=f"waiting for a retry of {source}", is_blocked=True
        )

    @property
    def base_config(self) -> BaseConfig | None:
        return self.batch.settings.config if self.batch else None

    def with_command(self, command: Command) -> RunStatus:
        return self._replace(run=self.run._replace(command=command))

    def as_outdated(self, reason: str) -> RunStatus:
        return self._replace(state="new", detail=f"out of date: {reason}", only_merged=False, outdated=True)

    @property
    def payload(self) -> Payload | None:
        return self.batch.payload if self.batch else None

    @property
    def has_files(self) -> bool:
        """Whether this attempt returned files, or was resumed from an attempt that did."""
        return bool(self.outcome or (self.batch and self.run.number in self.batch.resumed))

    @property
    def machine(self) -> str:
        return self.outcome["machine"] if self.outcome and not self.seen.failure else self.seen.machine


def derive_state(
    run: int, job_state: JobState, outcome: Outcome | None, cancelled: bool, tarball_problem: str
) -> _DerivedState:
    """Return a run's state, failure and detail.

    `tarball_problem` says what is wrong with the tarball of a run that recorded a success.
    """
    if job_state.state in ACTIVE_STATES:
        return "cancelled" if cancelled and job_state.state == "queued" else job_state.state, None, job_state.detail
    if outcome and not outcome["failure"]:
        return ("failed", "bad_output", tarball_problem) if tarball_problem else ("done", None, "")
    if cancelled:
        return "cancelled", None, ""
    if job_state.state == "cancelled":
        return "cancelled", None, job_state.detail
    return _derive_failure(run, job_state, outcome)


def _derive_failure(run: int, job_state: JobState, outcome: Outcome | None) -> _DerivedState:
    if job_state.failure and job_state.culprit not in (None, run):
        return "new", None, f"its job was lost because of run {job_state.culprit}"
    if job_state.failure:
        return "failed", job_state.failure, job_state.detail
    if outcome:
        return "failed", outcome["failure"], outcome["detail"]
    if job_state.exit_code == 0:
        return "failed", "bad_output", "the job exited with 0, but its outcome was not returned"
    if job_state.exit_code == EXIT_GIVE_UP:
        return "failed", "setup", "the job could not set up its environment"
    detail = job_state.detail or f"the job ended with status {job_state.exit_code} and no outcome"
    return "failed", "infrastructure", detail


def is_input_outdated(source: Input, taken_at: float, batch_by_run: Mapping[int, Batch]) -> bool:
    """Return whether an input's run was resubmitted after its files were taken, at the time `taken_at`."""
    current = batch_by_run.get(source.run)
    if current is None:  # deleting the input's sweep changes nothing, until that sweep is submitted again
        return bool(batch_by_run)
    if not source.attempt:  # not recorded before format 3
        return current.created > taken_at
    return current.token != source.attempt


def find_unseeded_extras(runs: Sequence[RunStatus], states: Container[str]) -> set[int]:
    """Return the runs without a seed whose command also has seeded runs in these states.

    Such a run may well repeat one of the seeds, so it is no further sample.
    """
    if not (unseeded := [item.run for item in runs if item.run.seed == NO_SEED]):
        return set()
    seeded = {item.run.command.key for item in runs if item.run.seed != NO_SEED and item.state in states}
    return {run.number for run in unseeded if run.command.key in seeded}


def with_base_values(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Give submitted runs the parameters that other runs set in the config file, with the values that they got."""
    from htsweep.sweeps.base_values import add_base_values

    commands = add_base_values([(item.run.command, item.base_config) for item in runs])
    return [
        item if command is item.run.command else item.with_command(command) for item, command in zip(runs, commands)
    ]


def identify_samples(runs: Sequence[RunStatus], defaults: Mapping[str, str]) -> dict[int, Key]:
    """Return a key for each run's number. It is equal for runs with the same parameters and seed."""

    def configuration(command: Command) -> Key:
        values = parameters.parse_command(command)
        own = *parameters.configuration_key(command, defaults, ()), *map(values.get, sorted(parameters.PER_RUN))
        return *own, command.source and command.source.seed

    configurations = {
        id(command): configuration(command) for command in unique_commands(item.run.command for item in runs)
    }
    return {item.run.number: (configurations[id(item.run.command)], item.run.seed) for item in runs}
