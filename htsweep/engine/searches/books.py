"""A search's records: what it was asked to do, and each decision."""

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
    """What the runs with these identifying labels are sent with."""

    labels: dict[str, str]
    payload: Payload
    settings: dict[str, Any]  # as typed


@dataclass(frozen=True)
class Mandate:
    search: Search
    backend: str
    variants: tuple[Variant, ...]


def mandate(batch: Batch) -> Mandate:
    if not (found := records.read(batch.folder / SEARCH, Mandate)):
        raise damaged(batch.folder / SEARCH, "it is gone")
    return found


def searches(batches: Iterable[Batch]) -> list[Search]:
    return [mandate(batch).search for batch in batches if batch.is_search]


def last(store: Store) -> Search | None:
    batch = last_search(store.batches())
    return mandate(batch).search if batch else None


def record(store: Store, decision: Decision) -> bool:
    """False if another command has answered its question first."""
    path = store.decision(decision.question)
    return made_once(path.parent, lambda draft: records.write(draft / path.name, decision, indent=1))


def has_ranked(store: Store) -> bool:
    decisions = (records.read(path, Decision) for path in store.decisions())
    return any(decision and decision.rulings for decision in decisions)


def known(store: Store, runs: Mapping[Key, RunStatus], batches: Sequence[Batch]) -> Known:
    """Without scores, so that a course goes only as far as the decisions on record."""
    return Known(
        runs,
        sendings=Counter(run.key for batch in batches for run in batch.runs),
        now=time.time(),
        decision=lambda question: records.read(store.decision(question), Decision),
    )
