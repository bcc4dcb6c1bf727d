"""The status of a search: how far it has come, and how many runs it needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from htsweep.engine.searches import books
from htsweep.engine.tracker import SweepState
from htsweep.planners import searches
from htsweep.planners.search_values import Search, SearchStage
from htsweep.planners.searches.course import GroupProgress
from htsweep.states import RunStatus
from htsweep.store.batch import Batch, SearchEnd, last_search
from htsweep.store.folder import Store
from htsweep.values import Key


@dataclass
class SearchStatus:
    """A search, with the progress of each of its groups."""

    search: Search
    groups: list[GroupProgress]
    state: str  # planned, live, reopened, or how it ended
    ending: SearchEnd | None = None

    @cached_property
    def stages(self) -> list[SearchStage]:
        return searches.outline_search(self.search)

    @property
    def runs(self) -> int:
        return sum(stage.runs for stage in self.stages)

    @property
    def grid_runs(self) -> int:
        """The number of runs without early stopping, in which every configuration gets every seed."""
        return self.stages[0].settings * self.search.counts[-1]

    @property
    def warnings(self) -> list[str]:
        """Warnings about how scores were read, from the last decision that has any."""
        decisions = (decision for progress in self.groups for decision in reversed(progress.decisions))
        return next((list(decision.doubts) for decision in decisions if decision.doubts), [])

    def as_json(self) -> dict[str, Any]:
        groups = [
            {
                "group": progress.group.values,
                "stage": progress.stage,
                "settings": progress.settings,
                "awaited": len(progress.awaited),
            }
            for progress in self.groups
        ]
        return {
            "kind": "tune" if self.search.tune else "until_decided",
            "state": self.state,
            "problem": (self.ending and self.ending.problem) or None,
            "groups": groups,
            "plan": [stage._asdict() for stage in self.stages],
            "runs": self.runs,
            "grid_runs": self.grid_runs,
        }


def planned_search_status(
    search: Search, store: Store, runs: Mapping[Key, RunStatus], batches: Sequence[Batch]
) -> SearchStatus:
    """Replay a search through its recorded decisions, and return its status with the state "planned"."""
    return SearchStatus(search, searches.replay_search(search, books.planner_input(store, runs, batches)), "planned")


def last_search_status(store: Store, runs: Sequence[RunStatus], is_active: bool) -> SearchStatus | None:
    """Return the status of a sweep's last search, if it has one. `runs` are the submitted runs."""
    batches = store.batches()
    if not (batch := last_search(batches)):
        return None
    search_status = planned_search_status(
        books.read_search_spec(batch).search, store, {status.run.key: status for status in runs}, batches
    )
    search_status.ending = batch.read_search_end()
    search_status.state = "live" if is_active else "interrupted"
    if search_status.ending:
        search_status.state = search_status.ending.how
    if search_status.state == "finished" and not all(progress.is_finished for progress in search_status.groups):
        search_status.state = "reopened"  # by a retry
    return search_status


def search_has_finished(state: SweepState, search: Search | None) -> bool:
    """Return whether exactly this search has run to its end."""
    status = last_search_status(state.store, list(state.runs.values()), state.searching)
    return bool(status and status.search == search and status.state == "finished")
