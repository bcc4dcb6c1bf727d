"""Select the best configurations of a dataset by the selection metric, which may differ from the reported one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.results import methods, ranking
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, varying_within

_SHOWN = 4  # the most selected values that a note lists


def contenders(data: Dataset, candidates: Mapping[Key, list[Record]]) -> list[Key]:
    """Return the candidates that could be named the best, the best first. A winner of tuning stays first."""
    selector = data.selector
    selector.require_direction()
    tasks = {run.key(data.tasks) for runs in candidates.values() for run in runs}
    penalty = ranking.worst((selector.worst.get(task, math.nan) for task in tasks), selector.lower)
    results = {key: selector.results(runs) for key, runs in candidates.items()}
    order = ranking.contenders(results, penalty, selector.lower)
    won = [key for key, runs in candidates.items() if has_won(data, runs) and results[key].scores]
    return list(dict.fromkeys([*won, *order])) if len(won) == 1 else order


def has_won(data: Dataset, runs: Sequence[Record]) -> bool:
    """Return whether tuning chose the configuration of these runs, by the same score that selects now."""
    return all(run.won == (data.selector.score_name, data.selector.direction.lower) for run in runs)


def at_their_best(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Keep only each method's best values of the typed parameters on each task (--best-over)."""
    names = data.resolve(typed)
    if task := next((name for name in names if name in data.tasks), None):
        raise HtsweepError(
            f"{task} is the task, and scores of two tasks cannot be ranked", "name another task with --task"
        )
    if repeat := next((name for name in names if name in data.repeats), None):
        raise HtsweepError(f"{repeat} is a repeat, and not a choice", "if it is a choice, set `repeats: []`")
    others = [*data.tasks, *(name for name in methods.parameters(data) if name not in names)]
    groups = data.grouped(data.records, others)
    if not varying_within(groups.values(), names):
        hint = "name the parameters that change with it too, as in --best-over lr,batch-size"
        raise HtsweepError(f"no method has several values of {', '.join(names)} on one task", hint)
    return _narrowed(data, {data.called(others, key): runs for key, runs in groups.items()}, names)


def select_per_group(data: Dataset, groups: Mapping[str, list[Record]]) -> Dataset:
    """If the user has named a metric to select by, keep the best configuration of each group on each task."""
    if not any(run.select_by.name for run in data.records):
        return data
    by_task = {
        " ".join([title, *([data.called(data.tasks, task)] if data.tasks else [])]): runs
        for title, group_runs in groups.items()
        for task, runs in group(group_runs, data.tasks).items()
    }
    names = [name for name in varying_within(by_task.values(), data.varying) if name not in data.apart]
    return _narrowed(data, by_task, names) if names else data


def by_method(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Apply `select_per_group` to the methods that the typed parameters define."""
    names = methods.chosen(data, typed)
    return select_per_group(data, {data.called(names, key): runs for key, runs in group(data.records, names).items()})


def _narrowed(data: Dataset, groups: Mapping[str, list[Record]], names: list[str]) -> Dataset:
    """Keep only the best values of the named parameters in each group, and add a note about them."""
    kept, choices = set(data.records), {}
    for title, runs in groups.items():
        candidates = group(runs, names)
        if len(candidates) > 1:
            best = (contenders(data, candidates) or list(candidates))[0]
            choices[title] = data.called(names, best)
            kept -= set(runs) - set(candidates[best])
    where = " on each task" if len(group(data.records, data.tasks)) > 1 else ""
    how = "which is optimistic, since the same runs choose and are scored"
    if data.selector is not data:
        how = f"chosen by {data.selector.score_label}"
    shown = ", ".join(map(data.wording.name, names))
    note = f"each method is shown at its best {shown}{where} ({_worded(choices)})"
    return replace(data.only(kept), remarks=[*data.remarks, f"{note}, {how}"], settled=names, whole=data.whole or data)


def _worded(choices: dict[str, str]) -> str:
    if len(set(choices.values())) == 1:
        return next(iter(choices.values()))
    if len(choices) > _SHOWN:
        return "a table with a row for each configuration lists them"
    return ", ".join(f"{value} for {title}" for title, value in choices.items())
