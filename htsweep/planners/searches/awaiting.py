"""Which of a round's runs are to be sent, and which are still worth waiting for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from htsweep.planners.base import Known
from htsweep.results.ranking import OWN_FAULTS
from htsweep.states import RunStatus
from htsweep.values import LIVE, Key, Wanted

SENDINGS = 3  # of a run that fails through no fault of its setting
SLOWEST = 3  # how many times as long as the longest of its group a run may take
FEW = 0.1  # of a round's settings, which count as stragglers
LEAST_FOR_FEW, LEAST_FOR_MORE = 600, 12 * 3600  # seconds


def is_due(run: Wanted, known: Known) -> bool:
    key = (run[0].key, run[1])
    item = known.own.get(key)
    if not item or item.state == "new":
        return True
    return item.state == "failed" and item.failure not in OWN_FAULTS and known.sendings.get(key, 1) < SENDINGS


def sent(runs: Iterable[Wanted], known: Known) -> list[RunStatus]:
    return [item for command, seed in runs if (item := known.own.get((command.key, seed)))]


@dataclass(frozen=True)
class Patience:
    stated: float  # by the user, or 0
    earlier: Sequence[RunStatus]  # the group's runs so far, which show how long one takes
    is_last: bool  # whether a setting that is not waited for now has no later round to show its worth in

    def has_run_out(self, items: Sequence[RunStatus], now: float) -> bool:
        """Once half of these have ended, and none has been sent, has started or has ended for long."""
        live = [item for item in items if item.state in LIVE]
        news = [item.outcome["ended"] for item in items if item.outcome and item.state not in LIVE]
        if 2 * len(live) > len(items) or not news:
            return False
        news += [max(item.seen.since, item.batch.created if item.batch else 0) for item in live]
        longest = max(item.outcome["seconds"] for item in self.earlier if item.outcome)
        least = LEAST_FOR_FEW if self._are_stragglers(live, items) else LEAST_FOR_MORE
        return now - max(news) > (self.stated or max(SLOWEST * longest, least))

    def _are_stragglers(self, live: list[RunStatus], items: Sequence[RunStatus]) -> bool:
        """A wait in the queue says nothing of a run. A setting that has never finished may only be a slow one."""
        if any(item.state == "queued" for item in live):
            return False
        if self.is_last and _settings(live) - _settings(item for item in self.earlier if item.state == "done"):
            return False
        return len(_settings(live)) <= max(1, FEW * len(_settings(items)))


def awaited(runs: Sequence[Wanted], known: Known, patience: Patience) -> list[Wanted]:
    """The runs that are due, and those that are live unless they are overdue."""
    due, items = [run for run in runs if is_due(run, known)], sent(runs, known)
    live = [(item.run.command, item.run.seed) for item in items if item.state in LIVE]
    if live and not due and patience.has_run_out(items, known.now):
        return []
    return due + live


def _settings(items: Iterable[RunStatus]) -> set[Key]:
    return {item.run.command.key for item in items}
