"""The state of a sweep's search: its records, how far it has come, and the role of each run in tuning."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from htsweep.config.analysis_settings import Metric
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING, ROLE_OTHER
from htsweep.model.values import Key, TuningInfo, unique_commands
from htsweep.planners import searches
from htsweep.planners.base import PlannerInput
from htsweep.planners.search_records import Decision, Search, SearchStage, grouping_parameters
from htsweep.planners.searches import build_search
from htsweep.planners.searches.replay import GroupProgress
from htsweep.run_status import RunStatus
from htsweep.store import records
from htsweep.store.batch import SEARCH_FILE, Batch, Payload, SearchEnd, last_search
from htsweep.store.sweep_folder import Store
from htsweep.util.files import create_folder_once, damaged_file_error


@dataclass(frozen=True)
class VariantSpec:
    """The payload and settings for the runs that have these identifying labels, such as one A/B side."""

    labels: dict[str, str]
    payload: Payload
    settings: dict[str, Any]  # as typed


@dataclass(frozen=True)
class SearchSpec:
    """The contents of search.json: everything that a controller job needs to continue a search."""

    KIND = "search"

    search: Search
    backend: str
    variants: tuple[VariantSpec, ...]


def read_search_spec(batch: Batch) -> SearchSpec:
    if not (spec := records.read(batch.folder / SEARCH_FILE, SearchSpec)):
        raise damaged_file_error(batch.folder / SEARCH_FILE, "it is gone")
    return spec


def read_last_search(store: Store) -> Search | None:
    batch = last_search(store.batches())
    return read_search_spec(batch).search if batch else None


def record_decision(store: Store, decision: Decision) -> bool:
    """Write a decision. Return False if another command has already recorded one with the same key."""
    path = store.decision_path(decision.question)
    return create_folder_once(path.parent, lambda draft: records.write(draft / path.name, decision, indent=1))


def has_ranking_decision(store: Store) -> bool:
    """Return whether any recorded decision rests on the scores of runs."""
    decisions = (records.read(path, Decision) for path in store.decision_paths())
    return any(decision and decision.rulings for decision in decisions)


def read_decided_metric(store: Store, search: Search) -> Metric:
    """Return the metric by which a search that names none has decided, so that it never changes midway."""
    paths = [] if search.metric.name else store.decision_paths()
    decision = next((item for path in paths if (item := records.read(path, Decision)) and item.score), None)
    if not decision:
        return Metric()
    name = re.sub(r"^(final|best|average) | \((last|at) [^()]*\)$", "", decision.score, count=1)
    return Metric(name, goal="min" if decision.lower else "max")


def planner_input(store: Store, runs: Mapping[Key, RunStatus], batches: Sequence[Batch]) -> PlannerInput:
    """Return planner input without scores, so that a replay stops at the last recorded decision."""
    return PlannerInput(
        runs,
        submission_counts=Counter(run.key for batch in batches for run in batch.runs),
        now=time.time(),
        recorded_decision=lambda key: records.read(store.decision_path(key), Decision),
    )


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
                "settings": progress.configuration_count,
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
    return SearchStatus(search, searches.replay_search(search, planner_input(store, runs, batches)), "planned")


def last_search_status(store: Store, runs: Sequence[RunStatus], is_active: bool) -> SearchStatus | None:
    """Return the status of a sweep's last search, if it has one. `runs` are the submitted runs."""
    batches = store.batches()
    if not (batch := last_search(batches)):
        return None
    by_key = {item.run.key: item for item in runs}
    status = planned_search_status(read_search_spec(batch).search, store, by_key, batches)
    status.ending = batch.read_search_end()
    status.state = "live" if is_active else "interrupted"
    if status.ending:
        status.state = status.ending.how
    if status.state == "finished" and not all(progress.is_finished for progress in status.groups):
        status.state = "reopened"  # by a retry
    return status


def search_has_finished(state: SweepState, search: Search | None) -> bool:
    """Return whether exactly this search has run to its end."""
    status = last_search_status(state.store, list(state.runs.values()), state.searching)
    return bool(status and status.search == search and status.state == "finished")


def tuning_info(store: Store, runs: Sequence[RunStatus]) -> TuningInfo:
    """Return the role of each run, and the tuned parameters. An evaluation has the role of its training run."""
    specs = [read_search_spec(batch) for batch in store.batches() if batch.is_search]
    if tunings := [spec.search for spec in specs if spec.search.tune]:
        return TuningInfo(_seed_roles(tunings, store, runs), _tuned_parameters(tunings[-1], runs))
    return _inherited_tuning_info(store, runs)


def _seed_roles(tunings: list[Search], store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    """Return each run's role, by run number.

    A seed that was ever used to choose cannot confirm, and only the runs of a current winner can.
    """
    last = tunings[-1]
    groups = planned_search_status(last, store, {item.run.key: item for item in runs}, store.batches()).groups
    choosing = {seed for tuning in tunings for seed in tuning.seeds}
    winners = {last.configuration_key(progress.winner) for progress in groups if progress.winner}

    def role(status: RunStatus) -> str:
        if status.run.seed in choosing:
            return ROLE_CHOOSING
        confirms = status.run.seed in last.fresh and last.configuration_key(status.run.command) in winners
        return ROLE_CONFIRMING if confirms else ROLE_OTHER

    return {status.run.number: role(status) for status in runs}


def _tuned_parameters(tuning: Search, runs: Sequence[RunStatus]) -> list[str]:
    rows = parameters.parse_configurations(status.run.command for status in runs)
    groups = build_search.group_commands(rows, grouping_parameters(tuning.groups))
    differing: set[str] = set()
    for group in groups:
        differing.update(parameters.find_differing([rows[command] for command in group.commands]))
    return sorted(differing.difference(tuning.repeats))


def _inherited_tuning_info(store: Store, runs: Sequence[RunStatus]) -> TuningInfo:
    inputs = [(status.run.number, origin) for status in runs if (origin := status.run.command.source)]
    names = {origin.sweep for _, origin in inputs}
    sources = {name: _source_tuning_info(Store.for_sweep(store.project, name)) for name in names}
    roles = {number: role for number, origin in inputs if (role := sources[origin.sweep].roles.get(origin.run))}
    tuned = sorted({name for source in sources.values() for name in source.tuned})
    return TuningInfo(roles, _inherited_names(tuned, runs) if tuned else [])


def _inherited_names(names: list[str], runs: Sequence[RunStatus]) -> list[str]:
    """Return the names that a source's parameters have here: `train.NAME` if the evaluation sets NAME itself."""
    commands = unique_commands(status.run.command for status in runs)
    present = {name for command in commands for name in parameters.parse_command(command)}
    return [f"train.{name}" if f"train.{name}" in present else name for name in names]


def _source_tuning_info(source: Store) -> TuningInfo:
    if not any(batch.is_search or batch.runs[0].command.inputs for batch in source.batches()):
        return TuningInfo({}, [])
    (state,) = Tracker([source], may_write=False).poll(query_queue=False)
    return tuning_info(source, list(state.runs.values()))
