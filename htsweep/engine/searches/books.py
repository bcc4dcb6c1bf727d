"""The records of a search: its specification, and each decision."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from htsweep.files import damaged, made_once
from htsweep.planners.base import Known
from htsweep.planners.search_values import Decision, Search
from htsweep.states import RunStatus
from htsweep.store import records
from htsweep.store.batch import SEARCH, Batch, Payload, last_search
from htsweep.store.folder import Store
from htsweep.values import Key


@dataclass(frozen=True)
class Variant:
    """The payload and settings for the runs that have these identifying labels, such as one A/B side."""

    labels: dict[str, str]
    payload: Payload
    settings: dict[str, Any]  # as typed


@dataclass(frozen=True)
class Mandate:
    """The contents of search.json: everything that a controller job needs to continue a search."""

    KIND = "search"

    search: Search
    backend: str
    variants: tuple[Variant, ...]


def mandate(batch: Batch) -> Mandate:
    if not (spec := records.read(batch.folder / SEARCH, Mandate)):
        raise damaged(batch.folder / SEARCH, "it is gone")
    return spec


def searches(batches: Iterable[Batch]) -> list[Search]:
    return [mandate(batch).search for batch in batches if batch.is_search]


def last(store: Store) -> Search | None:
    batch = last_search(store.batches())
    return mandate(batch).search if batch else None


def record(store: Store, decision: Decision) -> bool:
    """Write a decision. Return False if another command has already recorded one with the same key."""
    path = store.decision(decision.question)
    return made_once(path.parent, lambda draft: records.write(draft / path.name, decision, indent=1))


def has_ranked(store: Store) -> bool:
    """Return whether any recorded decision rests on the scores of runs."""
    decisions = (records.read(path, Decision) for path in store.decisions())
    return any(decision and decision.rulings for decision in decisions)


def known(store: Store, runs: Mapping[Key, RunStatus], batches: Sequence[Batch]) -> Known:
    """Return planner input without scores, so that a replay stops at the last recorded decision."""
    return Known(
        runs,
        sendings=Counter(run.key for batch in batches for run in batch.runs),
        now=time.time(),
        decision=lambda key: records.read(store.decision(key), Decision),
    )
