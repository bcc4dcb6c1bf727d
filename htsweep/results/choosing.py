"""Select the best configurations of a dataset by the selection metric, which may differ from the reported one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.results import methods, ranking
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, RunResult, group_by, varying_within

_MAX_LISTED = 4  # the most selected values that a note lists


def rank_configurations(data: Dataset, candidates: Mapping[Key, list[RunResult]]) -> list[Key]:
    """Return the candidates that could be named the best, the best first. A winner of tuning stays first."""
    selector = data.selector
    selector.require_direction()
    tasks = {run.key(data.task_params) for runs in candidates.values() for run in runs}
    penalty = ranking.worst_score(
        (selector.worst_scores.get(task, math.nan) for task in tasks), selector.lower_is_better
    )
    results = {key: selector.collect_scores(runs) for key, runs in candidates.items()}
    order = ranking.rank_contenders(results, penalty, selector.lower_is_better)
    won = [key for key, runs in candidates.items() if won_tuning(data, runs) and results[key].scores]
    return list(dict.fromkeys([*won, *order])) if len(won) == 1 else order


def won_tuning(data: Dataset, runs: Sequence[RunResult]) -> bool:
    """Return whether tuning chose the configuration of these runs, by the same score that selects now."""
    return all(run.winning_score == (data.selector.score_name, data.selector.direction.lower) for run in runs)


def keep_best_values(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Keep only each method's best values of the typed parameters on each task (--best-over)."""
    names = data.resolve_params(typed)
    if task := next((name for name in names if name in data.task_params), None):
        raise HtsweepError(
            f"{task} is the task, and scores of two tasks cannot be ranked", "name another task with --task"
        )
    if repeat := next((name for name in names if name in data.repeats), None):
        raise HtsweepError(f"{repeat} is a repeat, and not a choice", "if it is a choice, set `repeats: []`")
    others = [*data.task_params, *(name for name in methods.guess_method_params(data) if name not in names)]
    groups = data.group_for_display(data.runs, others)
    if not varying_within(groups.values(), names):
        hint = "name the parameters that change with it too, as in --best-over lr,batch-size"
        raise HtsweepError(f"no method has several values of {', '.join(names)} on one task", hint)
    return _keep_best(data, {data.format_title(others, key): runs for key, runs in groups.items()}, names)


def select_per_group(data: Dataset, groups: Mapping[str, list[RunResult]]) -> Dataset:
    """If the user has named a metric to select by, keep the best configuration of each group on each task."""
    if not any(run.select_by.name for run in data.runs):
        return data
    by_task = {
        " ".join([title, *([data.format_title(data.task_params, task)] if data.task_params else [])]): runs
        for title, group_runs in groups.items()
        for task, runs in group_by(group_runs, data.task_params).items()
    }
    names = [name for name in varying_within(by_task.values(), data.varying) if name not in data.never_pooled]
    return _keep_best(data, by_task, names) if names else data


def select_per_method(data: Dataset, typed: Sequence[str]) -> Dataset:
    """Apply `select_per_group` to the methods that the typed parameters define."""
    names = methods.choose_method_params(data, typed)
    return select_per_group(
        data, {data.format_title(names, key): runs for key, runs in group_by(data.runs, names).items()}
    )


def _keep_best(data: Dataset, groups: Mapping[str, list[RunResult]], names: list[str]) -> Dataset:
    """Keep only the best values of the named parameters in each group, and add a note about them."""
    kept, choices = set(data.runs), {}
    for title, runs in groups.items():
        candidates = group_by(runs, names)
        if len(candidates) > 1:
            best = (rank_configurations(data, candidates) or list(candidates))[0]
            choices[title] = data.format_title(names, best)
            kept -= set(runs) - set(candidates[best])
    where = " on each task" if len(group_by(data.runs, data.task_params)) > 1 else ""
    how = "which is optimistic, since the same runs choose and are scored"
    if data.selector is not data:
        how = f"chosen by {data.selector.score_label}"
    shown = ", ".join(map(data.display_names.name_label, names))
    note = f"each method is shown at its best {shown}{where} ({_describe_choices(choices)})"
    return replace(
        data.subset(kept),
        selection_notes=[*data.selection_notes, f"{note}, {how}"],
        best_over=names,
        superset=data.superset or data,
    )


def _describe_choices(choices: dict[str, str]) -> str:
    if len(set(choices.values())) == 1:
        return next(iter(choices.values()))
    if len(choices) > _MAX_LISTED:
        return "a table with a row for each configuration lists them"
    return ", ".join(f"{value} for {title}" for title, value in choices.items())
