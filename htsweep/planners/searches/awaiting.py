"""Which of a round's runs are to be sent, and which are still worth waiting for."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep.planners.base import Known
from htsweep.results.standings import OWN_FAULTS
from htsweep.states import RunStatus
from htsweep.values import LIVE, Wanted

SENDINGS = 3  # of a run that fails through no fault of its setting
SLOWEST = 3  # how many times as long as the longest of its round a run may take
FEW = 0.1  # of a round's settings, which count as stragglers
LEAST_FOR_FEW, LEAST_FOR_MORE = 600, 12 * 3600  # seconds


def is_due(run: Wanted, known: Known) -> bool:
    key = (run[0].key, run[1])
    item = known.own.get(key)
    if not item or item.state == "new":
        return True
    return item.state == "failed" and item.failure not in OWN_FAULTS and known.sendings.get(key, 1) < SENDINGS


def awaited(runs: Sequence[Wanted], known: Known, patience: float) -> list[Wanted]:
    """The runs that are due, and those that are live unless they are overdue."""
    due = [run for run in runs if is_due(run, known)]
    sent = [item for command, seed in runs if (item := known.own.get((command.key, seed)))]
    live = [item for item in sent if item.state in LIVE]
    if live and not due and _are_overdue(live, sent, known.now, patience):
        return []
    return due + [(item.run.command, item.run.seed) for item in live]


def _are_overdue(live: list[RunStatus], sent: list[RunStatus], now: float, patience: float) -> bool:
    """Once half have ended, and none has been sent, has started or has ended for long.

    A few that are running or held are given up soon. A wait in the queue says nothing of a run, and may take hours.
    """
    outcomes = [item.outcome for item in sent if item.outcome and item.state not in LIVE]
    if 2 * len(live) > len(sent) or not outcomes:
        return False
    news = [outcome["ended"] for outcome in outcomes]
    news += [max(item.seen.since, item.batch.created if item.batch else 0) for item in live]
    are_few = _count_settings(live) <= max(1, FEW * _count_settings(sent))
    least = LEAST_FOR_FEW if are_few and all(item.state != "queued" for item in live) else LEAST_FOR_MORE
    longest = max(outcome["seconds"] for outcome in outcomes)
    return now - max(news) > (patience or max(SLOWEST * longest, least))


def _count_settings(items: list[RunStatus]) -> int:
    return len({item.run.command.key for item in items})
