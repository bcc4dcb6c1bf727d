"""Deciding which runs of a round to submit, and which stragglers are still worth waiting for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from htsweep.planners.base import PlannerInput
from htsweep.results.ranking import COUNTED_FAILURES
from htsweep.states import RunStatus
from htsweep.values import ACTIVE_STATES, Key, RunRequest

MAX_SUBMISSIONS = 3  # of a run that fails for a reason other than its configuration
PATIENCE_FACTOR = 3  # a run may take this many times as long as the longest run of its group
STRAGGLER_FRACTION = 0.1  # up to this share of a round's configurations count as stragglers
MIN_WAIT_FOR_FEW, MIN_WAIT_FOR_MANY = 600, 12 * 3600  # seconds


def needs_submitting(run: RunRequest, context: PlannerInput) -> bool:
    """Return whether a run is new, or should be tried again after a failure of the machine or the setup."""
    key = (run[0].key, run[1])
    status = context.submitted.get(key)
    if not status or status.state == "new":
        return True
    return (
        status.state == "failed"
        and status.failure not in COUNTED_FAILURES
        and context.submission_counts.get(key, 1) < MAX_SUBMISSIONS
    )


def submitted_statuses(runs: Iterable[RunRequest], context: PlannerInput) -> list[RunStatus]:
    """Return the status of each of these runs that has been submitted."""
    return [status for command, seed in runs if (status := context.submitted.get((command.key, seed)))]


@dataclass(frozen=True)
class StragglerPolicy:
    """The rule for when a round stops waiting for its slowest runs."""

    user_seconds: float  # the `patience` setting, or 0
    earlier_runs: Sequence[RunStatus]  # the group's runs so far, which show how long a run takes
    is_last_round: bool  # if so, a configuration that is not waited for gets no second chance

    def should_stop_waiting(self, runs: Sequence[RunStatus], now: float) -> bool:
        """Return whether half of the runs have finished, and nothing has happened to any run for a long time."""
        active = [status for status in runs if status.state in ACTIVE_STATES]
        event_times = [
            status.outcome["ended"] for status in runs if status.outcome and status.state not in ACTIVE_STATES
        ]
        if 2 * len(active) > len(runs) or not event_times:
            return False
        event_times += [max(status.seen.since, status.batch.created if status.batch else 0) for status in active]
        longest = max(status.outcome["seconds"] for status in self.earlier_runs if status.outcome)
        min_wait = MIN_WAIT_FOR_FEW if self._are_stragglers(active, runs) else MIN_WAIT_FOR_MANY
        return now - max(event_times) > (self.user_seconds or max(PATIENCE_FACTOR * longest, min_wait))

    def _are_stragglers(self, active: list[RunStatus], runs: Sequence[RunStatus]) -> bool:
        """Return whether the active runs are just a few slow ones.

        A queued run is no straggler. In the last round, neither is a configuration that has never finished a run: it
        may simply be slow.
        """
        if any(status.state == "queued" for status in active):
            return False
        if self.is_last_round and _command_keys(active) - _command_keys(
            status for status in self.earlier_runs if status.state == "done"
        ):
            return False
        return len(_command_keys(active)) <= max(1, STRAGGLER_FRACTION * len(_command_keys(runs)))


def runs_to_wait_for(runs: Sequence[RunRequest], context: PlannerInput, patience: StragglerPolicy) -> list[RunRequest]:
    """Return the runs that need submitting, and the active runs unless they are overdue."""
    due, statuses = [run for run in runs if needs_submitting(run, context)], submitted_statuses(runs, context)
    active = [(status.run.command, status.run.seed) for status in statuses if status.state in ACTIVE_STATES]
    if active and not due and patience.should_stop_waiting(statuses, context.now):
        return []
    return due + active


def _command_keys(runs: Iterable[RunStatus]) -> set[Key]:
    return {status.run.command.key for status in runs}
