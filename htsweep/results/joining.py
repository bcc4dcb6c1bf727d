"""Combine the runs of several sweeps and baselines in one dataset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep import params
from htsweep.config.wording import Wording, stands_for
from htsweep.results import methods
from htsweep.results.dataset import Dataset
from htsweep.results.given.published import Run
from htsweep.results.runs import SWEEP, Record, group
from htsweep.worker.metrics import vocabulary


def joined(sweeps: Mapping[str, list[Record]]) -> list[Record]:
    """Return all runs, with `sweep` as a parameter. A sweep without a `metric` setting uses the first one given."""
    settings = [runs[0].wanted for runs in sweeps.values() if runs]
    stated = [setting for setting in settings if setting.name]
    combined = []
    for name, runs in zip(sweeps, with_the_same_names(list(sweeps.values()))):
        for run in _with_sweep(runs, name):
            combined.append(run if run.wanted.name or not stated else replace(run, wanted=stated[0]))
    return combined


def _with_sweep(runs: list[Record], name: str) -> list[Record]:
    rows: dict[int, params.Params] = {}  # the seeds of a configuration still share one dictionary
    for run in runs:
        row = {f"param.{key}" if key == SWEEP else key: value for key, value in run.params.items()}
        rows.setdefault(id(run.params), {SWEEP: name, **row})
    return [replace(run, sweep=name, params=rows[id(run.params)]) for run in runs]


def with_the_same_names(groups: Sequence[list[Record]]) -> list[list[Record]]:
    """Give a parameter that programs spell differently, such as --env and --env_id, its first spelling."""
    datasets = [Dataset("", runs) for runs in groups]
    spellings = {params.plain_name(name): name for data in reversed(datasets) for name in data.names}
    first = next((data for data in datasets if data.task), datasets[0])
    renamed = []
    for data in datasets:
        names = {name: spellings[params.plain_name(name)] for name in data.names}
        if len(set(names.values())) < len(names):  # the program has both -n and -N
            names = {name: name for name in data.names}
        has_other_task_name = data.task and names[data.task] not in first.names and first.task not in names.values()
        if data.task and first.task and has_other_task_name:
            names[data.task] = first.task
        renamed.append(_renamed(data.records, names))
    return renamed


def _renamed(runs: list[Record], names: Mapping[str, str]) -> list[Record]:
    if all(old == new for old, new in names.items()):
        return runs
    return [replace(run, params={names[name]: value for name, value in run.params.items()}) for run in runs]


def with_published(data: Dataset, file: str, baselines: Sequence[Run]) -> Dataset:
    """Add baselines to the dataset. Each becomes a sweep, and a value of the parameter that names methods."""
    runs = data.records
    if not all(run.params.get(SWEEP) == run.sweep for run in runs):
        runs = _with_sweep(runs, runs[0].sweep)
    naming = [name for name in data.names if name not in (SWEEP, *data.apart) and methods.is_a_name(data, name)]
    naming = sorted(naming, key=lambda name: not vocabulary.names_a_method(name))[:1]
    taken = _taken(data, [SWEEP, *naming])
    added = []
    for number, baseline in enumerate(baselines):
        name = f"{baseline.method} ({Path(file).stem})" if baseline.method.casefold() in taken else baseline.method
        row = {SWEEP: name, **dict.fromkeys(naming, name), **dict(zip(data.tasks, baseline.task))}
        run = Record(name, number, baseline.seed, "done", row, facts={"file": Path(file).name})
        if isinstance(baseline.result, tuple):
            run.given_curve = baseline.result
        else:
            run.given_score = baseline.result
        added.append(run)
    return replace(data, records=[*runs, *added], unfiltered=[*runs, *added])


def _taken(data: Dataset, names: Iterable[str]) -> set[str]:
    """Return the names and labels that methods already use, in lower case."""
    values = [(name, value) for name in names for value in data.values(name)]
    used: list[Any] = [*(run.sweep for run in data.records), *(value for _, value in values)]
    used += [data.wording.value(name, value) for name, value in values]
    return {params.show(text).casefold() for text in used}


def wording(data: Dataset) -> Wording:
    """Return the display names, in which a sweep inherits its method's label if it alone has that one method."""
    typed = data.wording
    sweeps = {name: runs for (name,), runs in group(data.records, [SWEEP]).items() if name is not None}
    for name in (name for name in data.names if name != SWEEP and methods.is_a_name(data, name)):
        if sweeps and typed.listed(name):
            inherited = {_holder(sweeps, name, key): label for key, label in typed.listed(name).items()}
            others = {key: labels for key, labels in typed.values.items() if not params.is_same_name(key, SWEEP)}
            return replace(typed, values={**others, SWEEP: inherited | typed.listed(SWEEP)}, original=typed)
    return typed


def _holder(sweeps: Mapping[str, list[Record]], name: str, typed: str) -> str:
    """Return the sweep that inherits a value's label, or a dummy key that keeps the label's place in the order."""
    having = {sweep: [stands_for(typed, run.params.get(name)) for run in runs] for sweep, runs in sweeps.items()}
    owners = [sweep for sweep, matches in having.items() if any(matches)]
    if typed in owners:  # the sweep with the method's name is the method; the others are ablations
        owners = [typed]
    if len(owners) == 1 and all(having[owners[0]]):
        return owners[0]
    return f"/{typed}" if typed in sweeps else typed
