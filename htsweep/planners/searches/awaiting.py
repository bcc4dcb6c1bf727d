"""Deciding which runs of a round to submit, and which stragglers are still worth waiting for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from htsweep.planners.base import Known
from htsweep.results.ranking import OWN_FAULTS
from htsweep.states import RunStatus
from htsweep.values import LIVE, Key, Wanted

SENDINGS = 3  # of a run that fails for a reason other than its configuration
SLOWEST = 3  # a run may take this many times as long as the longest run of its group
FEW = 0.1  # up to this share of a round's configurations count as stragglers
LEAST_FOR_FEW, LEAST_FOR_MORE = 600, 12 * 3600  # seconds


def is_due(run: Wanted, context: Known) -> bool:
    """Return whether a run is new, or should be tried again after a failure of the machine or the setup."""
    key = (run[0].key, run[1])
    status = context.own.get(key)
    if not status or status.state == "new":
        return True
    return status.state == "failed" and status.failure not in OWN_FAULTS and context.sendings.get(key, 1) < SENDINGS


def sent(runs: Iterable[Wanted], context: Known) -> list[RunStatus]:
    """Return the status of each of these runs that has been submitted."""
    return [status for command, seed in runs if (status := context.own.get((command.key, seed)))]


@dataclass(frozen=True)
class Patience:
    """The rule for when a round stops waiting for its slowest runs."""

    stated: float  # the `patience` setting, or 0
    earlier: Sequence[RunStatus]  # the group's runs so far, which show how long a run takes
    is_last: bool  # if so, a configuration that is not waited for gets no second chance

    def has_run_out(self, runs: Sequence[RunStatus], now: float) -> bool:
        """Return whether half of the runs have finished, and nothing has happened to any run for a long time."""
        active = [status for status in runs if status.state in LIVE]
        event_times = [status.outcome["ended"] for status in runs if status.outcome and status.state not in LIVE]
        if 2 * len(active) > len(runs) or not event_times:
            return False
        event_times += [max(status.seen.since, status.batch.created if status.batch else 0) for status in active]
        longest = max(status.outcome["seconds"] for status in self.earlier if status.outcome)
        min_wait = LEAST_FOR_FEW if self._are_stragglers(active, runs) else LEAST_FOR_MORE
        return now - max(event_times) > (self.stated or max(SLOWEST * longest, min_wait))

    def _are_stragglers(self, active: list[RunStatus], runs: Sequence[RunStatus]) -> bool:
        """Return whether the active runs are just a few slow ones.

        A queued run is no straggler. In the last round, neither is a configuration that has never finished a run: it
        may simply be slow.
        """
        if any(status.state == "queued" for status in active):
            return False
        if self.is_last and _settings(active) - _settings(status for status in self.earlier if status.state == "done"):
            return False
        return len(_settings(active)) <= max(1, FEW * len(_settings(runs)))


def awaited(runs: Sequence[Wanted], context: Known, patience: Patience) -> list[Wanted]:
    """Return the runs that need submitting, and the active runs unless they are overdue."""
    due, statuses = [run for run in runs if is_due(run, context)], sent(runs, context)
    active = [(status.run.command, status.run.seed) for status in statuses if status.state in LIVE]
    if active and not due and patience.has_run_out(statuses, context.now):
        return []
    return due + active


def _settings(runs: Iterable[RunStatus]) -> set[Key]:
    return {status.run.command.key for status in runs}
