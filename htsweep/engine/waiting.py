"""Following sweeps until their runs have ended."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from htsweep.engine import collecting, describe, diagnosis, room
from htsweep.engine.advance import advance, catch_up
from htsweep.engine.status import Status
from htsweep.engine.tracker import Survey, Tracker
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.values import LIVE, Key, State

QUIET = 600  # seconds without news after which a wait asks the queue whether its jobs still exist
REST = 4  # how many times as long as a look took, at least, until the next


@dataclass
class Wait:
    tracker: Tracker
    only: Collection[Key] | None = None  # the runs to wait for, if not all

    def states(self, runs: Iterable[RunStatus]) -> list[State]:
        return [item.state for item in runs if self.only is None or item.run.key in self.only]

    def follow(self, *, recheck: bool, beat: float = math.inf) -> Iterator[list[Survey]]:
        """The sweeps' surveys whenever a run changes state, until none of those awaited is live, or still to come.

        The first look asks the queue. Later ones do only with `recheck`, and after a long silence.
        With a `beat`, it also gives them after so many seconds without a change.
        What may keep it waiting for ever is logged when it is first seen.
        """
        self.tracker.glance = True  # whoever made it, such as `submit`, has decided what it had to
        ask, last = True, None
        told: set[tuple[str, str]] = set()
        news = given = time.monotonic()
        while True:
            began = time.monotonic()
            surveys = advance(self.tracker, ask)
            runs = [item for survey in surveys for item in survey.runs.values()]
            searching = self.only is None and any(survey.searching for survey in surveys)
            now = [searching, *((item.state, item.attempts) for item in runs)]
            if now != last or began - given > beat:
                given = began
                yield surveys
            if not searching and LIVE.isdisjoint(self.states(runs)):
                return
            for survey in surveys:
                _tell_obstacles(survey, told)
            if ask or now != last:
                last, news = now, time.monotonic()
            rest = 0 if ask else REST * (time.monotonic() - began)
            time.sleep(max(rest, self.tracker.pause(surveys)))
            ask = recheck and time.monotonic() - news > QUIET

    def collect(self, surveys: list[Survey]) -> tuple[list[Status], list[collecting.Collected]]:
        """Merge what is done, if it fits. Returns the status afterwards, as merging may find a tarball damaged."""
        if any(survey.glanced for survey in surveys):
            surveys = self._afresh()
        found = list(map(describe.whole, surveys))
        merged = [collecting.merge(status) for survey, status in zip(surveys, found) if _has_room(survey, status)]
        if any(result.problems for result in merged):
            found = list(map(describe.whole, self._afresh()))
        return found, merged

    def _afresh(self) -> list[Survey]:
        return catch_up(Tracker(self.tracker.stores))


def _has_room(survey: Survey, status: Status) -> bool:
    if shortage := room.for_collecting(survey, status.settings):
        status.notes.append(shortage)
    return not shortage


def _tell_obstacles(survey: Survey, told: set[tuple[str, str]]) -> None:
    """Each cause once, however many runs and machines it concerns."""
    sweep = survey.store.name
    reasons = dict.fromkeys(item.detail for item in survey.runs.values() if item.state == "held")
    for note in survey.notes + [f"a run is held: {reason}" for reason in reasons]:
        if (cause := (sweep, diagnosis.generic(note))) not in told:
            told.add(cause)
            log.info(f"{sweep}: {note}")
