"""Keep apart the seeds that chose the winners of tuning and the fresh seeds that confirm them."""

from __future__ import annotations

from dataclasses import replace

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, RunResult, group_by
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING, ROLE_OTHER, SEED_ROLE
from htsweep.model.units import plural
from htsweep.model.values import TuningInfo

_ROLE_NOTES = {
    ROLE_CHOOSING: "the seeds used for tuning, on which the best configurations' scores are optimistic",
    ROLE_CONFIRMING: "only the winners of tuning, on fresh seeds that had no part in choosing them",
    ROLE_OTHER: "the runs that neither chose nor confirmed the winners of tuning",
}


def assign_roles(runs: list[RunResult], tuning: TuningInfo) -> None:
    """Add each run's seed role as a parameter. Runs with the same configuration and role share one dictionary."""
    if not tuning.roles:
        return
    rows = {id(run.params): run.params for run in runs}
    marked = {(key, role): row | {SEED_ROLE: role} for key, row in rows.items() for role in _ROLE_NOTES}
    for run in runs:
        run.params = marked[id(run.params), tuning.roles.get(run.number, ROLE_OTHER)]
        run.never_pooled = (*run.never_pooled, SEED_ROLE)
        run.tuned_params = tuning.tuned if run.role == ROLE_CONFIRMING else ()


def keep_role(data: Dataset, role: str) -> Dataset:
    """Keep each tuned sweep's runs with this role, or with another role if none of those is done."""
    if SEED_ROLE not in data.param_names:
        return data
    kept, notes = set(), []
    for sweep in dict.fromkeys(run.sweep for run in data.runs):
        by_role = group_by((run for run in data.runs if run.sweep == sweep), [SEED_ROLE])
        has_done = {key for key, role_runs in by_role.items() if any(run.done for run in role_runs)}
        best = max(by_role, key=lambda key: (key in has_done, key == (role,), key != (ROLE_OTHER,)))
        kept.update(by_role[best])
        if best != (None,):
            notes.append(f"{sweep}: {_ROLE_NOTES[best[0]]}" if SWEEP in data.param_names else _ROLE_NOTES[best[0]])
        if best == (ROLE_CONFIRMING,):
            tuned_tasks = group_by(by_role.get((ROLE_CHOOSING,), []), data.task_params)
            if unconfirmed := tuned_tasks.keys() - group_by(by_role[best], data.task_params).keys():
                notes.append(f"left out: {plural(len(unconfirmed), 'task')} with no winner yet")
    runs = _without_roles([run for run in data.runs if run in kept])
    unfiltered = _without_roles(data.unfiltered)
    return replace(data, runs=runs, unfiltered=unfiltered, selection_notes=[*data.selection_notes, *notes], parent=None)


def _without_roles(runs: list[RunResult]) -> list[RunResult]:
    rows = {id(run.params): run.params for run in runs}
    rows = {key: {name: value for name, value in row.items() if name != SEED_ROLE} for key, row in rows.items()}
    return [replace(run, params=rows[id(run.params)]) for run in runs]
