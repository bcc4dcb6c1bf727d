"""How far a search has come, and what it will cost."""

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
        """If every setting had every seed that chooses."""
        return self.plan[0].settings * self.search.counts[-1]

    @property
    def doubts(self) -> list[str]:
        """On how scores were read, for the last decision that has any."""
        made = (decision for course in self.courses for decision in reversed(course.decisions))
        return next((list(decision.doubts) for decision in made if decision.doubts), [])

    def as_json(self) -> dict[str, Any]:
        groups = [
            {"group": one.group.values, "stage": one.stage, "settings": one.settings, "awaited": len(one.awaited)}
            for one in self.courses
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
    return Standing(search, searches.follow(search, books.known(store, runs, batches)), "planned")


def of(store: Store, runs: Sequence[RunStatus], is_live: bool) -> Standing | None:
    """Of a sweep's last search. `runs` are those that were sent."""
    batches = store.batches()
    if not (batch := last_search(batches)):
        return None
    found = planned(books.mandate(batch).search, store, {item.run.key: item for item in runs}, batches)
    found.ending = batch.ending()
    found.state = "live" if is_live else "interrupted"
    if found.ending:
        found.state = found.ending.how
    if found.state == "finished" and not all(course.is_over for course in found.courses):
        found.state = "reopened"  # by a retry
    return found


def has_finished(survey: Survey, search: Search | None) -> bool:
    """Return whether this very search has run to its end."""
    found = of(survey.store, list(survey.runs.values()), survey.searching)
    return bool(found and found.search == search and found.state == "finished")
