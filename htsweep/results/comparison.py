"""Is B better than A? The difference and the probability of improvement, stratified over tasks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import statistics
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset, Key, Record, group
from htsweep.results.statistics import ENOUGH_SEEDS, Estimate, estimate
from htsweep.results.tables import Table
from htsweep.units import plural


class _Scores(NamedTuple):
    """One task's. If the runs are paired, the two sides have the same seeds in the same order."""

    a: Array
    b: Array


class _Row(NamedTuple):
    """What one task, or several together, say. The fields are the table's columns."""

    seeds: str
    mean_a: float
    mean_b: float
    difference: Estimate
    chance: Estimate


def compare(data: Dataset, a: list[Record], b: list[Record], titles: tuple[str, str], paired: bool = False) -> Table:
    """A row for each task and one for all. The first note is the verdict."""
    varying_a = params.varying(record.params for record in a)
    varying_b = params.varying(record.params for record in b)
    names = _task_names(data, varying_a, varying_b)
    runs_a = _scored_runs(data, a, names)
    runs_b = _scored_runs(data, b, names)
    tasks = _common_tasks(data, runs_a, runs_b, paired)
    if not tasks:
        raise HtsweepError(f"{titles[0]} and {titles[1]} have no finished task in common", "see `htsweep table`")

    sign = -1 if data.lower else 1
    every_task = list(tasks.values())
    rows = {key: _row([scores], sign, paired) for key, scores in tasks.items()}
    cells = [[*key, *row] for key, row in rows.items()]
    if len(tasks) == 1:
        (overall,) = rows.values()
    else:
        overall = _row(every_task, sign, paired)
        blanks = [""] * (len(names) - 1)
        cells.append(["all", *blanks, *overall])

    notes = [_verdict(overall, every_task, sign), *data.notes()]
    if alone := len(runs_a.keys() | runs_b.keys()) - len(tasks):
        notes.append(f"left out: {plural(alone, 'task')} with results on one side only")
    if pooled := [name for name in dict.fromkeys(varying_a + varying_b) if name not in names]:
        notes.append(f"one side pools several values of {', '.join(pooled)}; narrow it with -w")
    if paired:
        notes.append("runs are paired by seed")
    better = "lower" if data.lower else "higher"
    caption = f"{data.score_name} ({better} is better), A: {titles[0]}, B: {titles[1]}"
    return Table(caption, names, ["seeds", "A", "B", "B-A", "P(B better)"], cells, notes)


def _task_names(data: Dataset, varying_a: list[str], varying_b: list[str]) -> list[str]:
    """The parameters that tell tasks apart: all that vary on both sides, and the task's own if it does on either."""
    names = [name for name in varying_a if name in varying_b]
    on_one_side = set(varying_a) ^ set(varying_b)
    if data.task in data.varying and data.task in on_one_side:
        names.append(str(data.task))
    for name in data.apart:
        if name in on_one_side:
            raise HtsweepError(f"runs that differ in {name} are never pooled", f"choose one with -w {name}=NAME")
    return names


def _scored_runs(data: Dataset, records: list[Record], names: list[str]) -> dict[Key, list[Record]]:
    return group([record for record in records if record in data.scores], names)


def _common_tasks(
    data: Dataset, runs_a: dict[Key, list[Record]], runs_b: dict[Key, list[Record]], paired: bool
) -> dict[Key, _Scores]:
    tasks = {}
    for key, a in runs_a.items():
        b = runs_b.get(key)
        if not b:
            continue
        if not paired:
            tasks[key] = _Scores(_by_size(data, a), _by_size(data, b))
        elif seeds := {record.seed for record in a} & {record.seed for record in b}:
            tasks[key] = _Scores(_by_seed(data, a, seeds), _by_seed(data, b, seeds))
    return tasks


def _by_size(data: Dataset, runs: list[Record]) -> Array:
    """Sorted, so that run numbers do not sway an interval."""
    return np.sort([data.scores[record] for record in runs])


def _by_seed(data: Dataset, runs: list[Record], seeds: set[int]) -> Array:
    in_order = sorted(runs, key=lambda record: record.seed)
    return np.array([data.scores[record] for record in in_order if record.seed in seeds])


def _row(tasks: list[_Scores], sign: int, paired: bool) -> _Row:
    """`sign` is -1 where a lower score is better."""
    higher_is_better = [_Scores(sign * task.a, sign * task.b) for task in tasks]
    return _Row(
        seeds=f"{sum(len(task.a) for task in tasks)}/{sum(len(task.b) for task in tasks)}",
        mean_a=float(np.mean([task.a.mean() for task in tasks])),
        mean_b=float(np.mean([task.b.mean() for task in tasks])),
        difference=_estimate(tasks, statistics.difference, paired),
        chance=_estimate(higher_is_better, statistics.improvement, paired),
    )


def _estimate(tasks: list[_Scores], statistic: statistics.Statistic, paired: bool) -> Estimate:
    """`statistic` takes strata that alternate each task's A and B."""
    if not paired:
        return estimate([side for task in tasks for side in task], statistic)

    def of_twins(strata: list[Array]) -> Array:
        return statistic([stratum[:, :, side] for stratum in strata for side in (0, 1)])

    twins = [np.stack(task, axis=1) for task in tasks]  # a seed is drawn with its twin
    return estimate(twins, of_twins)


def _verdict(overall: _Row, tasks: list[_Scores], sign: int) -> str:
    fewest = min(len(side) for task in tasks for side in task)
    if fewest < ENOUGH_SEEDS:
        return f"too few seeds to tell: a side has {fewest}, and at least {ENOUGH_SEEDS} are needed"
    if len(tasks) > 1:  # their scores have different scales, so the ranks decide
        low, high = overall.chance.low - 0.5, overall.chance.high - 0.5
        basis = "P(B better) leaves out 0.5"
    else:
        low, high = sorted([sign * overall.difference.low, sign * overall.difference.high])
        basis = "B-A leaves out 0"
    if low > 0:
        return f"B is better: the 95% interval of {basis}"
    if high < 0:
        return f"A is better: the 95% interval of {basis}"
    return "these seeds cannot tell A from B; more might"
