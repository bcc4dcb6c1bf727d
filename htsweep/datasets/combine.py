"""Combine the runs of several sweeps and baselines in one dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from htsweep.analysis import methods_and_tasks
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, RunResult, group_by
from htsweep.config.analysis_settings import DisplayNames, matches_value
from htsweep.model import parameters

if TYPE_CHECKING:
    from htsweep.datasets.baselines import BaselineRun

_MAX_UNSHARED_CONSTANTS = 3


def combine_sweeps(sweeps: Mapping[str, list[RunResult]]) -> list[RunResult]:
    """Return all runs, with `sweep` as a parameter. A sweep without a `metric` setting uses the first one given."""
    settings = [runs[0].metric_setting for runs in sweeps.values() if runs]
    stated = [setting for setting in settings if setting.name]
    combined = []
    for name, runs in zip(sweeps, _drop_unshared_constants(unify_param_names(list(sweeps.values())))):
        for run in _add_sweep_param(runs, name):
            combined.append(run if run.metric_setting.name or not stated else replace(run, metric_setting=stated[0]))
    return combined


def _drop_unshared_constants(groups: list[list[RunResult]]) -> list[list[RunResult]]:
    """Shorten the long configurations that libraries store, whose every key would be a column beside another sweep.

    Only parameters that never change, and that no other sweep has, are dropped.
    """
    datasets = [Dataset("", runs) for runs in groups]
    counts = Counter(name for data in datasets for name in data.param_names)
    shortened = []
    for data in datasets:
        is_stored = not any(run.command for run in data.runs)
        unshared = [name for name in data.param_names if is_stored and counts[name] == 1]
        constants = {name for name in unshared if len(data.param_values(name)) == 1} - {*data.task_params}
        constants = {name for name in constants if not parameters.is_method_name(name)}
        shortened.append(_drop_params(data.runs, constants) if len(constants) > _MAX_UNSHARED_CONSTANTS else data.runs)
    return shortened


def _drop_params(runs: list[RunResult], names: set[str]) -> list[RunResult]:
    rows = {id(run.params): run.params for run in runs}
    rows = {key: {name: row[name] for name in row if name not in names} for key, row in rows.items()}
    return [replace(run, params=rows[id(run.params)]) for run in runs]


def _add_sweep_param(runs: list[RunResult], name: str) -> list[RunResult]:
    rows: dict[int, parameters.Params] = {}  # the seeds of a configuration still share one dictionary
    for run in runs:
        row = {f"param.{key}" if key == SWEEP else key: value for key, value in run.params.items()}
        rows.setdefault(id(run.params), {SWEEP: name, **row})
    return [replace(run, sweep=name, params=rows[id(run.params)]) for run in runs]


def unify_param_names(groups: Sequence[list[RunResult]]) -> list[list[RunResult]]:
    """Give a parameter that programs spell differently, such as --env and --env_id, its first spelling."""
    datasets = [Dataset("", runs) for runs in groups]
    spellings = {parameters.normalize_name(name): name for data in reversed(datasets) for name in data.param_names}
    first = next((data for data in datasets if data.task_param), datasets[0])
    renamed = []
    for data in datasets:
        names = {name: spellings[parameters.normalize_name(name)] for name in data.param_names}
        if len(set(names.values())) < len(names):  # the program has both -n and -N
            names = {name: name for name in data.param_names}
        task, first_task = data.task_param, first.task_param
        if task and first_task and names[task] not in first.param_names and first_task not in names.values():
            names[task] = first_task
        renamed.append(_rename_params(data.runs, names))
    return renamed


def _rename_params(runs: list[RunResult], names: Mapping[str, str]) -> list[RunResult]:
    if all(old == new for old, new in names.items()):
        return runs
    return [replace(run, params={names[name]: value for name, value in run.params.items()}) for run in runs]


def add_baselines(data: Dataset, file: str, baselines: Sequence[BaselineRun]) -> Dataset:
    """Add baselines to the dataset. Each becomes a sweep, and a value of the parameter that names methods."""
    runs = data.runs
    if not all(run.params.get(SWEEP) == run.sweep for run in runs):
        runs = _add_sweep_param(runs, runs[0].sweep)
    candidates = [name for name in data.param_names if name not in (SWEEP, *data.never_pooled)]
    naming = [name for name in candidates if methods_and_tasks.is_method_name(data, name)]
    naming = sorted(naming, key=lambda name: not parameters.is_method_name(name))[:1]
    taken = _used_method_names(data, [SWEEP, *naming])
    added = []
    for number, baseline in enumerate(baselines):
        name = f"{baseline.method} ({Path(file).stem})" if baseline.method.casefold() in taken else baseline.method
        row = {SWEEP: name, **dict.fromkeys(naming, name), **dict(zip(data.task_params, baseline.task))}
        run = RunResult(name, number, baseline.seed, "done", row, facts={"file": Path(file).name})
        if isinstance(baseline.result, tuple):
            run.baseline_curve = baseline.result
        else:
            run.baseline_score = baseline.result
        added.append(run)
    return replace(data, runs=[*runs, *added], unfiltered=[*runs, *added])


def _used_method_names(data: Dataset, names: Iterable[str]) -> set[str]:
    """Return the names and labels that methods already use, in lower case."""
    values = [(name, value) for name in names for value in data.param_values(name)]
    used: list[Any] = [*(run.sweep for run in data.runs), *(value for _, value in values)]
    used += [data.display_names.value_label(name, value) for name, value in values]
    return {parameters.format_value(text).casefold() for text in used}


def inherit_method_labels(data: Dataset) -> DisplayNames:
    """Return the display names, in which a sweep inherits its method's label if it alone has that one method."""
    typed = data.display_names
    sweeps = {name: runs for (name,), runs in group_by(data.runs, [SWEEP]).items() if name is not None}
    for name in (name for name in data.param_names if name != SWEEP and methods_and_tasks.is_method_name(data, name)):
        if sweeps and typed.value_labels(name):
            inherited = {_find_label_owner(sweeps, name, key): label for key, label in typed.value_labels(name).items()}
            others = {key: labels for key, labels in typed.values.items() if not parameters.is_same_name(key, SWEEP)}
            return replace(typed, values={**others, SWEEP: inherited | typed.value_labels(SWEEP)}, original=typed)
    return typed


def _find_label_owner(sweeps: Mapping[str, list[RunResult]], name: str, typed: str) -> str:
    """Return the sweep that inherits a value's label, or a dummy key that keeps the label's place in the order."""
    having = {sweep: [matches_value(typed, run.params.get(name)) for run in runs] for sweep, runs in sweeps.items()}
    owners = [sweep for sweep, matches in having.items() if any(matches)]
    if typed in owners:  # the sweep with the method's name is the method; the others are ablations
        owners = [typed]
    if len(owners) == 1 and all(having[owners[0]]):
        return owners[0]
    return f"/{typed}" if typed in sweeps else typed
