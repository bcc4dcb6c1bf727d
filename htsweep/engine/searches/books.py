"""The records of a search: its specification, and each decision."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from htsweep.files import create_folder_once, damaged_file_error
from htsweep.planners.base import PlannerInput
from htsweep.planners.search_values import Decision, Search
from htsweep.states import RunStatus
from htsweep.store import records
from htsweep.store.batch import SEARCH_FILE, Batch, Payload, last_search
from htsweep.store.folder import Store
from htsweep.values import Key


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


def read_searches(batches: Iterable[Batch]) -> list[Search]:
    return [read_search_spec(batch).search for batch in batches if batch.is_search]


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


def planner_input(store: Store, runs: Mapping[Key, RunStatus], batches: Sequence[Batch]) -> PlannerInput:
    """Return planner input without scores, so that a replay stops at the last recorded decision."""
    return PlannerInput(
        runs,
        submission_counts=Counter(run.key for batch in batches for run in batch.runs),
        now=time.time(),
        recorded_decision=lambda key: records.read(store.decision_path(key), Decision),
    )
