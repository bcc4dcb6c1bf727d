"""Is B better than A? The difference and the probability of improvement, stratified over tasks."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import notes, statistics
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, varying_within
from htsweep.results.statistics import ENOUGH_SEEDS, Estimate, estimate
from htsweep.results.table import Table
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


class Verdict(NamedTuple):
    words: str
    reason: str = ""
    is_plain: bool = False  # whether the numbers beside it show the reason


class Outcome(NamedTuple):
    names: list[str]  # of the parameters that make a task
    by_task: dict[Key, _Row]
    overall: _Row
    verdict: Verdict
    notes: list[str]


def compare(data: Dataset, sides: Sides) -> Table:
    """A row for each task and one for all. The first note is the verdict."""
    found = outcome(data, sides)
    shown = [key for key in data.grouped(sides.a, found.names) if key in found.by_task]
    cells = [[*key, *found.by_task[key]] for key in shown]
    if len(cells) > 1:
        cells.append(["all", *[""] * (len(found.names) - 1), *found.overall])
    verdict = found.verdict.words + found.verdict.reason + of_survivors(data)
    said = [verdict, *notes.of(data, sides=[sides.a, sides.b]), *_of_code(data, sides), *found.notes]
    caption = f"{subject(data)}, A: {sides.titles[0]}, B: {sides.titles[1]}"
    columns = ["seeds", "A", "B", "B-A", "P(B better)"]
    return Table(caption, found.names, columns, cells, said, notes.reading(data), data.wording)


def subject(data: Dataset) -> str:
    return f"{data.score_label} ({notes.better(data.direction._replace(lower=data.lower))} is better)"


def outcome(data: Dataset, sides: Sides, pairs: int = 1) -> Outcome:
    """Its intervals are wide enough to hold together with those of so many `pairs` in all."""
    names = _task_names(data, sides)
    runs_a = _scored_runs(data, sides.a, names)
    runs_b = _scored_runs(data, sides.b, names)
    tasks = _common_tasks(data, runs_a, runs_b, sides.paired)
    if not tasks:
        raise _nothing_in_common(data, sides, names, [runs_a, runs_b])

    sign = -1 if data.lower else 1
    every_task = list(tasks.values())
    rows = {key: _row([scores], sign, sides.paired, pairs) for key, scores in tasks.items()}
    overall = _row(every_task, sign, sides.paired, pairs) if len(tasks) > 1 else next(iter(rows.values()))
    compared = [[runs[key] for key in tasks] for runs in (runs_a, runs_b)]
    verdict = _why_no_verdict(data, compared) or _verdict(overall, every_task, sign, list(rows.values()))
    said = []
    if alone := len(runs_a.keys() | runs_b.keys()) - len(tasks):
        said.append(f"left out: {plural(alone, 'task')} with results on one side only")
    said += _of_other_parameters(data, sides, names, compared)
    if sides.paired:
        said.append("runs are paired by seed")
    return Outcome(names, rows, overall, verdict, said)


def _task_names(data: Dataset, sides: Sides) -> list[str]:
    names = parameters(sides.a, sides.b, sides.contrasted) if data.task_names is None else data.task_names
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


def _why_no_verdict(data: Dataset, compared: list[list[list[Record]]]) -> Verdict | None:
    """`compared` has each side's runs of each task."""
    if not data.direction.sure:
        return Verdict("no verdict without --goal")
    for a, b in zip(*compared) if data.task_names is None else ():
        for name in varying_within([a], varying_within([b], data.varying)):
            if group(a, [name]).keys() != group(b, [name]).keys():
                why = f", since the sides have other values of {name}; --task says whether that is the task"
                return Verdict("no verdict", why)
    return None


def of_survivors(data: Dataset) -> str:
    lost = [record for record in data.records if record.state == "failed" or record in data.curves]
    count = sum(record not in data.scores for record in lost)
    why = "failed, diverged or lack that step" if data.scoring.kind == "at" else "failed or diverged"
    return f" (without {plural(count, 'run')} that {why})" if count else ""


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
    return group(filter(data.scores.__contains__, records), names)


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


def _row(tasks: list[_Scores], sign: int, paired: bool, pairs: int) -> _Row:
    """`sign` is -1 where a lower score is better."""
    higher_is_better = [_Scores(sign * task.a, sign * task.b) for task in tasks]
    return _Row(
        seeds=f"{sum(len(task.a) for task in tasks)}/{sum(len(task.b) for task in tasks)}",
        mean_a=float(np.mean([task.a.mean() for task in tasks])),
        mean_b=float(np.mean([task.b.mean() for task in tasks])),
        difference=_estimate(tasks, statistics.difference, paired, pairs),
        chance=Estimate(*np.clip(_estimate(higher_is_better, statistics.improvement, paired, pairs), 0, 1)),
    )


def _estimate(tasks: list[_Scores], statistic: statistics.Statistic, paired: bool, pairs: int) -> Estimate:
    """`statistic` takes strata that alternate each task's A and B."""

    def of_twins(strata: list[Array]) -> Array:
        return statistic([stratum[:, :, side] for stratum in strata for side in (0, 1)])

    if paired:
        twins = [np.stack(task, axis=1) for task in tasks]  # a seed is drawn with its twin
        return statistics.one_of(pairs, estimate(twins, of_twins), twins)
    strata = [side for task in tasks for side in task]
    return statistics.one_of(pairs, estimate(strata, statistic), strata)


def _verdict(overall: _Row, tasks: list[_Scores], sign: int, rows: list[_Row]) -> Verdict:
    fewest = min(len(side) for task in tasks for side in task)
    if fewest < ENOUGH_SEEDS:
        return Verdict("too few seeds to tell", f": a side has {fewest}, and at least {ENOUGH_SEEDS} are needed")
    if len(tasks) > 1:  # their scores have different scales, so the ranks decide
        low, high = overall.chance.low - 0.5, overall.chance.high - 0.5
        basis = ": the 95% interval of P(B better) leaves out 0.5"
    else:
        low, high = sorted([sign * overall.difference.low, sign * overall.difference.high])
        basis = ": the 95% interval of B-A leaves out 0"
    if low > 0:
        return Verdict("B is better", basis, is_plain=True)
    if high < 0:
        return Verdict("A is better", basis, is_plain=True)
    for_a, for_b = sum(row.chance.high < 0.5 for row in rows), sum(row.chance.low > 0.5 for row in rows)
    if for_a and for_b:
        return Verdict("it depends on the task", f": A is better on {for_a}, B on {for_b}, and neither over all")
    return Verdict("these seeds cannot tell A from B", "; more might", is_plain=True)
