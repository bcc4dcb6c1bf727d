"""Waiting for sweeps until their runs have ended."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from htsweep.engine.advance import advance
from htsweep.engine.diagnose import failures
from htsweep.engine.files.collect import Collected, merge_results
from htsweep.engine.poll import catch_up
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import disk_space
from htsweep.engine.submit.sweep_status import full_status
from htsweep.model.values import ACTIVE_STATES, Key, State
from htsweep.run_status import RunStatus
from htsweep.util.console import log

RECHECK_AFTER = 600  # seconds without a change after which a wait asks the queue whether its jobs still exist
MIN_PAUSE_FACTOR = 4  # the pause after a poll lasts at least this many times as long as the poll


@dataclass
class Waiter:
    """A wait for all runs of some sweeps, or for selected runs."""

    tracker: Tracker
    only: Collection[Key] | None = None  # the runs to wait for, if not all
    _last_poll: list[SweepState] = field(default_factory=list)

    def states(self, runs: Iterable[RunStatus]) -> list[State]:
        """Return the states of the awaited runs."""
        return [item.state for item in runs if self.only is None or item.run.key in self.only]

    def follow(self, *, recheck: bool, refresh_every: float = math.inf) -> Iterator[list[Status]]:
        """Yield the sweeps' statuses whenever a run changes state, until no awaited run is active or pending.

        The first poll queries the queue. Later polls do so only with `recheck`, after a long time without changes. The
        statuses are also yielded after `refresh_every` seconds without a change. Anything that could block the wait
        for ever is logged when it is first seen.
        """
        query_queue, previous = True, None
        logged: set[tuple[str, str]] = set()
        changed_at = yielded_at = time.monotonic()
        while True:
            began = time.monotonic()
            self._last_poll = states = advance(self.tracker, query_queue)
            runs = [item for state in states for item in state.runs.values()]
            searching = self.only is None and any(state.searching for state in states)
            current = [searching, *((item.state, item.attempts) for item in runs)]
            if current != previous or began - yielded_at > refresh_every:
                yielded_at = began
                yield list(map(submitted_status, states))
            if not searching and ACTIVE_STATES.isdisjoint(self.states(runs)):
                return
            for state in states:
                _log_blockers(state, logged)
            if query_queue or current != previous:
                previous, changed_at = current, time.monotonic()
            min_pause = 0 if query_queue else MIN_PAUSE_FACTOR * (time.monotonic() - began)
            time.sleep(max(min_pause, self.tracker.poll_interval(states)))
            query_queue = recheck and time.monotonic() - changed_at > RECHECK_AFTER

    def collect(self) -> tuple[list[Status], list[Collected]]:
        """After `follow`, merge the done runs if there is disk space. Return the statuses and the results of merging.

        The statuses are read again if merging finds a damaged tarball.
        """
        statuses = list(map(full_status, self._last_poll))
        merged = []
        for state, status in zip(self._last_poll, statuses):
            if shortage := disk_space.why_not_collect(state, status.settings):
                status.notes.append(shortage)
            else:
                merged.append(merge_results(status))
        if any(result.problems for result in merged):
            statuses = list(map(full_status, catch_up(Tracker(self.tracker.stores))))
        return statuses, merged


def _log_blockers(state: SweepState, logged: set[tuple[str, str]]) -> None:
    """Log why runs are held, and the sweep's notes. Each cause is logged only once."""
    sweep = state.store.name
    reasons = dict.fromkeys(item.detail for item in state.runs.values() if item.state == "held")
    for note in state.notes + [f"a run is held: {reason}" for reason in reasons]:
        if (cause := (sweep, failures.generalize_message(note))) not in logged:
            logged.add(cause)
            log.info(f"{sweep}: {note}")
