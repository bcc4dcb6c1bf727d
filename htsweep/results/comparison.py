"""Is B better than A? The difference and the probability of improvement, stratified over tasks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import notes, statistics
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, varying_within
from htsweep.results.statistics import ENOUGH_SEEDS, Estimate, estimate
from htsweep.results.tables import Table
from htsweep.results.tasks import parameters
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


class Sides(NamedTuple):
    a: list[Record]
    b: list[Record]
    titles: tuple[str, str]
    contrasted: Collection[str] = ()  # the parameters that tell them apart
    paired: bool = False  # whether runs with the same seed are twins


def compare(data: Dataset, sides: Sides, task: Sequence[str] = ()) -> Table:
    """A row for each task and one for all. The first note is the verdict."""
    names = _task_names(data, sides, task)
    runs_a = _scored_runs(data, sides.a, names)
    runs_b = _scored_runs(data, sides.b, names)
    tasks = _common_tasks(data, runs_a, runs_b, sides.paired)
    if not tasks:
        raise _nothing_in_common(data, sides, names, [runs_a, runs_b])

    sign = -1 if data.lower else 1
    every_task = list(tasks.values())
    rows = {key: _row([scores], sign, sides.paired) for key, scores in tasks.items()}
    cells = [[*key, *row] for key, row in rows.items()]
    if len(tasks) == 1:
        (overall,) = rows.values()
    else:
        overall = _row(every_task, sign, sides.paired)
        blanks = [""] * (len(names) - 1)
        cells.append(["all", *blanks, *overall])

    compared = [[runs[key] for key in tasks] for runs in (runs_a, runs_b)]
    withheld = _why_no_verdict(data, compared, stated=bool(task))
    verdict = withheld or _verdict(overall, every_task, sign, list(rows.values())) + _of_survivors(data)
    said = [verdict, *notes.of(data, sides=[sides.a, sides.b]), *_of_code(data, sides)]
    if alone := len(runs_a.keys() | runs_b.keys()) - len(tasks):
        said.append(f"left out: {plural(alone, 'task')} with results on one side only")
    said += _of_other_parameters(data, sides, names, compared)
    if sides.paired:
        said.append("runs are paired by seed")
    caption = (
        f"{data.score_name} ({notes.better(data.direction)} is better), A: {sides.titles[0]}, B: {sides.titles[1]}"
    )
    return Table(caption, names, ["seeds", "A", "B", "B-A", "P(B better)"], cells, said, notes.reading(data))


def _task_names(data: Dataset, sides: Sides, task: Sequence[str]) -> list[str]:
    names = data.resolve(task) if task else parameters(sides.a, sides.b, sides.contrasted)
    on_a, on_b = (varying_within([side], data.apart) for side in (sides.a, sides.b))
    if name := min(set(on_a) ^ set(on_b), default=None):
        raise HtsweepError(f"runs that differ in {name} are never pooled", f"choose one with -w {name}=NAME")
    return list(dict.fromkeys([*names, *on_a]))


def _nothing_in_common(
    data: Dataset, sides: Sides, names: list[str], scored: list[dict[Key, list[Record]]]
) -> HtsweepError:
    problem = f"{' and '.join(sides.titles)} have no finished task in common, so there is no verdict"
    for title, runs in zip(sides.titles, scored):
        if not runs:
            hint = "see `htsweep table --metrics`; each sweep's file can name its own `metric`"
            return HtsweepError(f"{problem}: no run of {title} has a {data.score_name}", hint)
    if not names:
        return HtsweepError(problem, "see `htsweep table`")
    first, second = (params.label(next(iter(runs.values()))[0].params, names) or f"no {names[0]}" for runs in scored)
    hint = "--task PARAM says what a task is, and --task none pools all runs"
    return HtsweepError(f"{problem}: one has {first}, the other {second}", hint)


def _why_no_verdict(data: Dataset, compared: list[list[list[Record]]], stated: bool) -> str | None:
    """`compared` has each side's runs of each task."""
    if not data.direction.sure:
        return "no verdict without --goal"
    for a, b in () if stated else zip(*compared):
        for name in varying_within([a], varying_within([b], data.varying)):
            if group(a, [name]).keys() != group(b, [name]).keys():
                return f"no verdict, since the sides have other values of {name}; --task says whether that is the task"
    return None


def _of_survivors(data: Dataset) -> str:
    lost = [record for record in data.records if record.state == "failed" or record in data.curves]
    count = sum(record not in data.scores for record in lost)
    return f" (without {plural(count, 'run')} that failed or diverged)" if count else ""


def _of_code(data: Dataset, sides: Sides) -> Iterator[str]:
    a, b = ({record.payload.code[:8] for record in side if record.payload} for side in (sides.a, sides.b))
    if a and b and a.isdisjoint(b) and not data.apart and "code" not in sides.contrasted:
        yield f"A ran with the code {', '.join(sorted(a))}, and B with {', '.join(sorted(b))}"


def _of_other_parameters(
    data: Dataset, sides: Sides, names: list[str], compared: list[list[list[Record]]]
) -> Iterator[str]:
    others = [name for name in data.varying if name not in names]
    pooled = varying_within([runs for side in compared for runs in side], others)
    if pooled:
        yield f"a side pools several values of {', '.join(pooled)}; narrow it with -w, or add to --task"
    rest = [name for name in others if name not in (*pooled, *sides.contrasted)]
    differing = varying_within([[a[0], b[0]] for a, b in zip(*compared)], rest)
    by_task = varying_within([[runs[0] for runs in side] for side in compared], differing)
    if by_task:
        yield f"each side has its own {', '.join(by_task)} for each {', '.join(names)}"
    if fixed := [name for name in differing if name not in by_task]:
        yield f"the sides also differ in {', '.join(fixed)}"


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
        elif twins := _twins(data, a, b):
            tasks[key] = _Scores(*np.array(twins).T)
    return tasks


def _by_size(data: Dataset, runs: list[Record]) -> Array:
    """Sorted, so that run numbers do not sway an interval."""
    return np.sort([data.scores[record] for record in runs])


def _twins(data: Dataset, a: list[Record], b: list[Record]) -> list[tuple[float, float]]:
    """The scores of runs that differ in nothing but their side, in the order of their seeds."""
    alike = [name for name in varying_within([a, b], data.varying) if name not in data.apart]
    others = {(record.seed, record.key(alike)): record for record in b}
    pairs = [(record, others.get((record.seed, record.key(alike)))) for record in sorted(a, key=lambda one: one.seed)]
    return [(data.scores[one], data.scores[other]) for one, other in pairs if other]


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


def _verdict(overall: _Row, tasks: list[_Scores], sign: int, rows: list[_Row]) -> str:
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
    for_a, for_b = sum(row.chance.high < 0.5 for row in rows), sum(row.chance.low > 0.5 for row in rows)
    if for_a and for_b:
        return f"it depends on the task: A is better on {for_a}, B on {for_b}, and neither over all"
    return "these seeds cannot tell A from B; more might"
