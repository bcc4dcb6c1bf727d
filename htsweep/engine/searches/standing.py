"""The status of a search: how far it has come, and how many runs it needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from htsweep.engine.searches import books
from htsweep.engine.tracker import Survey
from htsweep.planners import searches
from htsweep.planners.search_values import Search, Stage
from htsweep.planners.searches.course import Course
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, SearchEnd, last_search
from htsweep.store.folder import Store
from htsweep.values import Key


@dataclass
class Standing:
    """A search, with the progress of each of its groups."""

    search: Search
    courses: list[Course]
    state: str  # planned, live, reopened, or how it ended
    ending: SearchEnd | None = None

    @cached_property
    def plan(self) -> list[Stage]:
        return searches.outline(self.search)

    @property
    def runs(self) -> int:
        return sum(stage.runs for stage in self.plan)

    @property
    def grid_runs(self) -> int:
        """The number of runs without early stopping, in which every configuration gets every seed."""
        return self.plan[0].settings * self.search.counts[-1]

    @property
    def doubts(self) -> list[str]:
        """Warnings about how scores were read, from the last decision that has any."""
        decisions = (decision for progress in self.courses for decision in reversed(progress.decisions))
        return next((list(decision.doubts) for decision in decisions if decision.doubts), [])

    def as_json(self) -> dict[str, Any]:
        groups = [
            {
                "group": progress.group.values,
                "stage": progress.stage,
                "settings": progress.settings,
                "awaited": len(progress.awaited),
            }
            for progress in self.courses
        ]
        return {
            "kind": "tune" if self.search.tune else "until_decided",
            "state": self.state,
            "problem": (self.ending and self.ending.problem) or None,
            "groups": groups,
            "plan": [stage._asdict() for stage in self.plan],
            "runs": self.runs,
            "grid_runs": self.grid_runs,
        }


def planned(search: Search, store: Store, runs: Mapping[Key, RunStatus], batches: Sequence[Batch]) -> Standing:
    """Replay a search through its recorded decisions, and return its status with the state "planned"."""
    return Standing(search, searches.follow(search, books.known(store, runs, batches)), "planned")


def of(store: Store, runs: Sequence[RunStatus], is_active: bool) -> Standing | None:
    """Return the status of a sweep's last search, if it has one. `runs` are the submitted runs."""
    batches = store.batches()
    if not (batch := last_search(batches)):
        return None
    search_status = planned(books.mandate(batch).search, store, {status.run.key: status for status in runs}, batches)
    search_status.ending = batch.ending()
    search_status.state = "live" if is_active else "interrupted"
    if search_status.ending:
        search_status.state = search_status.ending.how
    if search_status.state == "finished" and not all(progress.is_over for progress in search_status.courses):
        search_status.state = "reopened"  # by a retry
    return search_status


def has_finished(state: Survey, search: Search | None) -> bool:
    """Return whether exactly this search has run to its end."""
    status = of(state.store, list(state.runs.values()), state.searching)
    return bool(status and status.search == search and status.state == "finished")
