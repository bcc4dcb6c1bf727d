"""Keep apart the seeds that chose the winners of tuning and the fresh seeds that confirm them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from htsweep.names import CHOOSING, CONFIRMING, OTHER, ROLE
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, Record, group
from htsweep.units import plural
from htsweep.values import Raced

_MEANING = {
    CHOOSING: "the seeds used for tuning, on which the best configurations' scores are optimistic",
    CONFIRMING: "only the winners of tuning, on fresh seeds that had no part in choosing them",
    OTHER: "the runs that neither chose nor confirmed the winners of tuning",
}


def assign(runs: list[Record], tuning: Raced) -> None:
    """Add each run's seed role as a parameter. Runs with the same configuration and role share one dictionary."""
    if not tuning.roles:
        return
    rows = {id(run.params): run.params for run in runs}
    marked = {(key, role): row | {ROLE: role} for key, row in rows.items() for role in _MEANING}
    for run in runs:
        run.params = marked[id(run.params), tuning.roles.get(run.run, OTHER)]
        run.apart = (*run.apart, ROLE)
        run.tuned = tuning.tuned if run.role == CONFIRMING else ()


def only(data: Dataset, role: str) -> Dataset:
    """Keep each tuned sweep's runs with this role, or with another role if none of those is done."""
    if ROLE not in data.names:
        return data
    kept, notes = set(), []
    for sweep in dict.fromkeys(run.sweep for run in data.records):
        by_role = group((run for run in data.records if run.sweep == sweep), [ROLE])
        has_done = {key for key, role_runs in by_role.items() if any(run.done for run in role_runs)}
        best = max(by_role, key=lambda key: (key in has_done, key == (role,), key != (OTHER,)))
        kept.update(by_role[best])
        if best != (None,):
            notes.append(f"{sweep}: {_MEANING[best[0]]}" if SWEEP in data.names else _MEANING[best[0]])
        if best == (CONFIRMING,):
            notes += _unconfirmed(data, by_role.get((CHOOSING,), []), by_role[best])
    runs = _without_roles([run for run in data.records if run in kept])
    unfiltered = _without_roles(data.unfiltered)
    return replace(data, records=runs, unfiltered=unfiltered, remarks=[*data.remarks, *notes], parent=None)


def _without_roles(runs: list[Record]) -> list[Record]:
    rows = {id(run.params): run.params for run in runs}
    rows = {key: {name: value for name, value in row.items() if name != ROLE} for key, row in rows.items()}
    return [replace(run, params=rows[id(run.params)]) for run in runs]


def _unconfirmed(data: Dataset, choosing_runs: list[Record], confirming_runs: list[Record]) -> Iterator[str]:
    if count := len(group(choosing_runs, data.tasks).keys() - group(confirming_runs, data.tasks).keys()):
        yield f"left out: {plural(count, 'task')} with no winner yet"
