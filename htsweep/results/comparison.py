"""Compare two groups of runs: the difference and the probability of improvement, stratified over tasks."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from scipy import special

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.names import CODE
from htsweep.results import notes, samples, significance, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, varying_within
from htsweep.results.significance import Judge, Pair, Test
from htsweep.results.statistics import ENOUGH_SEEDS, LEVEL, Estimate, Share
from htsweep.results.table import Score, Table
from htsweep.results.tasks import parameters
from htsweep.units import plural

_POWER, _MOST_SEEDS = 0.8, 1000  # for estimating how many seeds would settle a comparison


class Row(NamedTuple):
    """The comparison on one task, or on all tasks together. The fields are the table's columns."""

    seeds: str
    mean_a: float | Score
    mean_b: float | Score
    difference: Estimate
    chance: Score


class Sides(NamedTuple):
    """The two groups of runs to compare."""

    a: list[Record]
    b: list[Record]
    titles: tuple[str, str]
    contrasted: Collection[str] = ()  # the parameters that define the groups


class Verdict(NamedTuple):
    words: str
    reason: str = ""
    is_plain: bool = False  # whether the numbers in the table already show the reason


class Outcome(NamedTuple):
    """The result of comparing two groups, before the correction for multiple comparisons."""

    judge: Judge
    pairs: dict[Key, Pair]  # by task
    overall: Row
    test: Test  # over all tasks
    obstacle: Verdict | None  # set if no verdict is possible
    notes: list[str]


def compare(data: Dataset, groups: Sides) -> Table:
    """Return a table with a row for each task and one for all tasks. Its first note is the verdict."""
    result = outcome(data, groups)
    names = list(result.judge.tasks)
    shown = [key for key in data.grouped(groups.a, names) if key in result.pairs]
    if len(shown) == 1:
        cells = [[*shown[0], *result.overall]]
    else:
        cells = [[*key, *_row(data, [result.pairs[key]])] for key in shown]
        cells.append(["all", *[""] * (len(names) - 1), *result.overall])
    (verdict,) = verdicts([result])
    table_notes = [verdict.words + verdict.reason, *notes.of(data), *result.notes]
    caption = f"{subject(data)}, A: {groups.titles[0]}, B: {groups.titles[1]}; {intervals([result])}"
    columns = ["seeds", "A", "B", "B-A", "P(B better)"]
    return Table(caption, names, columns, cells, table_notes, notes.reading(data), data.wording)


def subject(data: Dataset) -> str:
    return f"{data.score_label} ({notes.better(data.direction._replace(lower=data.lower))} is better)"


def intervals(outcomes: Sequence[Outcome]) -> str:
    """Name the kinds of the intervals, for a caption."""
    kinds = {"paired" if pair.paired_by else "Welch" for result in outcomes for pair in result.pairs.values()}
    return f"95% intervals: {' or '.join(sorted(kinds))} t for B-A, Wilson for P(B better)"


def outcome(data: Dataset, groups: Sides) -> Outcome:
    names = _task_names(data, groups)
    tester = Judge(data, names)
    runs_a, runs_b = (group(filter(tester.scores.__contains__, side), names) for side in (groups.a, groups.b))
    pairs = {key: tester.pair(runs, runs_b[key]) for key, runs in runs_a.items() if key in runs_b}
    if not pairs:
        raise _nothing_in_common(data, groups, names, [runs_a, runs_b])
    all_pairs = list(pairs.values())
    compared = [[pair.runs[side] for pair in all_pairs] for side in (0, 1)]
    if len(all_pairs) > 1:  # tasks have different scales, so test ranks instead of means
        share = chance(data, all_pairs)
        test = tester.of_pairs(all_pairs, share.p_value(), share.value - 0.5)
    else:
        test = tester.test(all_pairs, statistics.mean, data.lower)
    remarks = []
    if unshared_tasks := len(runs_a.keys() | runs_b.keys()) - len(pairs):
        remarks.append(f"left out: {plural(unshared_tasks, 'task')} with results in only one group")
    remarks += _of_other_parameters(data, groups, names, compared)
    if name := max(pair.paired_by for pair in all_pairs):
        remarks.append(f"runs are paired by {name}")
    available = sum(len(runs_a[key]) + len(runs_b[key]) for key in pairs)
    if unpaired_runs := available - sum(len(runs) for pair in all_pairs for runs in pair.runs):
        remarks.append(f"left out: {plural(unpaired_runs, 'run')} whose {name} the other group lacks")
    return Outcome(tester, pairs, _row(data, all_pairs), test, _why_no_verdict(data, all_pairs), remarks)


def _task_names(data: Dataset, groups: Sides) -> list[str]:
    names = (
        parameters(groups.a, groups.b, groups.contrasted, data.repeats) if data.task_names is None else data.task_names
    )
    on_a, on_b = (varying_within([side], data.apart) for side in (groups.a, groups.b))
    mixed = set(on_a) ^ set(on_b)  # a parameter that varies in both groups can serve as a task, but the version cannot
    if CODE in on_a:
        mixed.add(CODE)
    if mixed:
        name = min(mixed)
        raise HtsweepError(f"runs that differ in {name} are never pooled", f"choose one with -w {name}=NAME")
    return list(dict.fromkeys([*names, *on_a]))


def _nothing_in_common(
    data: Dataset, groups: Sides, names: list[str], scored: list[dict[Key, list[Record]]]
) -> HtsweepError:
    problem = f"{' and '.join(groups.titles)} have no finished task in common, so there is no verdict"
    for title, runs in zip(groups.titles, scored):
        if not runs:
            hint = "see `htsweep table --metrics`; each sweep's file can name its own `metric`"
            return HtsweepError(f"{problem}: no run of {title} has a {data.score_name}", hint)
    if not names:
        return HtsweepError(problem, "see `htsweep table`")
    first, second = (params.label(next(iter(runs.values()))[0].params, names) or f"no {names[0]}" for runs in scored)
    hint = "name the task with --task PARAM, or pool all runs with --task none"
    return HtsweepError(f"{problem}: one has {first}, the other {second}", hint)


def _why_no_verdict(data: Dataset, pairs: list[Pair]) -> Verdict | None:
    if not data.direction.sure:
        return Verdict("no verdict without --goal")
    for a, b in (pair.runs for pair in pairs if data.task_names is None):
        for name in varying_within([a], varying_within([b], data.varying)):
            if group(a, [name]).keys() != group(b, [name]).keys():
                why = f", since the groups have different values of {name}; pass --task {name} if it is the task"
                return Verdict("no verdict", f"{why}, or --best-over {name} to take each group's best")
    if all(pair.ignores_seeds for pair in pairs) and not any(runs[0].published for runs in pairs[0].runs):
        return Verdict(
            "no verdict", ": the seed had no effect in either group, so each counts as one run; check `seed_args`"
        )
    if ends := next((pair.ends for pair in pairs if pair.ends), None):
        why = f": A ends at step {ends[0]:,.12g} and B at {ends[1]:,.12g}"
        return Verdict("no verdict", f"{why}; choose a score: --score at:{min(ends):.12g} or --score final")
    if (fewest := min(_sizes(pairs))) < ENOUGH_SEEDS:
        why = f": a group has {fewest} per configuration, and at least {ENOUGH_SEEDS} are needed"
        return Verdict(f"too few {_unit(data)} to tell", why)
    return None


def _sizes(pairs: Collection[Pair]) -> list[int]:
    """Return the number of repeats of each configuration on each task. A baseline's single score counts as one."""
    sides = (side for pair in pairs for side in zip(pair.runs, (pair.a, pair.b)))
    sizes = [
        len(stratum.values) for runs, sample in sides for stratum in sample if runs[0].published or not stratum.exact
    ]
    return sizes or [1]


def _unit(data: Dataset) -> str:
    return f"{data.repeats[0]}s" if data.repeats else "seeds"


def _of_other_parameters(
    data: Dataset, groups: Sides, names: list[str], compared: list[list[list[Record]]]
) -> Iterator[str]:
    others = [name for name in data.varying if name not in names]
    pooled = varying_within([runs for side in compared for runs in side], others)
    if pooled:
        yield f"a group pools several values of {', '.join(pooled)}; choose one with -w, or add it to --task"
    rest = [name for name in others if name not in (*pooled, *groups.contrasted)]
    differing = varying_within([[a[0], b[0]] for a, b in zip(*compared)], rest)
    by_task = varying_within([[runs[0] for runs in side] for side in compared], differing)
    if by_task:
        yield f"each group has its own {', '.join(by_task)} for each {', '.join(names)}"
    if fixed := [name for name in differing if name not in by_task]:
        yield f"the groups also differ in {', '.join(fixed)}"


def chance(data: Dataset, pairs: list[Pair]) -> Share:
    """Return P(B better) over these tasks."""
    share = statistics.mean_share([statistics.improvement(pair.a, pair.b, data.lower) for pair in pairs])
    return share._replace(effective_n=math.nan) if all(pair.ignores_seeds for pair in pairs) else share


def _row(data: Dataset, pairs: list[Pair]) -> Row:
    a, b = ([pair.runs[side] for pair in pairs] for side in (0, 1))
    return Row(
        seeds=f"{sum(map(len, a))}/{sum(map(len, b))}",
        mean_a=_mean(data, a),
        mean_b=_mean(data, b),
        difference=statistics.difference([pair.a for pair in pairs], [pair.b for pair in pairs]).interval(),
        chance=Score(chance(data, pairs).interval(), scale=1),
    )


def _mean(data: Dataset, tasks: list[list[Record]]) -> float | Score:
    """Return the mean of the surviving runs, or NaN if a task has none."""
    scores = [samples.sample(data, runs, data.scores) for runs in tasks]
    value = float(statistics.spread_of(scores, statistics.mean).value) if all(scores) else math.nan
    survivors = data.survivors(run for runs in tasks for run in runs)
    return Score(Estimate(value, math.nan, math.nan), survivors) if survivors else value


def verdicts(outcomes: Sequence[Outcome]) -> list[Verdict]:
    """Return the verdict on each pair of methods, with Holm's correction over all of them."""
    tests = [Test(math.nan, 0) if result.obstacle else result.test for result in outcomes]
    winners = significance.winners(tests)
    return [result.obstacle or _verdict(result, winner, outcomes) for result, winner in zip(outcomes, winners)]


def _verdict(result: Outcome, winner: int, family: Sequence[Outcome]) -> Verdict:
    tester, pairs, data = result.judge, list(result.pairs.values()), result.judge.data
    if winner:
        basis = "P(B better) leaves out 0.5" if pairs[1:] else "B-A leaves out 0"
        return Verdict(f"{'B' if winner > 0 else 'A'} is better", f": the 95% interval of {basis}", is_plain=True)
    sides = {name: [run for pair in pairs for run in pair.runs[side]] for side, name in enumerate("AB")}
    unreliable = [name for name, runs in sides.items() if not tester.merit(runs).is_reliable]
    if len(unreliable) == 1:
        (name,) = unreliable
        why = f": {data.survivors(sides[name])} runs of {name} survived, so it cannot win; fix the failed runs"
        return Verdict("no verdict", why)
    if pairs[1:]:
        tests = [tester.test([pair], statistics.mean, data.lower) for pair in pairs]
        won = significance.winners(
            tests, significance.family_size(sum(len(member.pairs) for member in family), len(pairs))
        )
        if 1 in won and -1 in won:
            why = f": A is better on {won.count(-1)}, B on {won.count(1)} (Holm's correction), and neither over all"
            return Verdict("it depends on the task", why)
    return Verdict("these seeds cannot tell A from B", _what_would_settle_it(result, len(family)), is_plain=True)


def _what_would_settle_it(result: Outcome, family: int) -> str:
    """Estimate how many seeds would give a verdict. The test statistic grows with their square root."""
    seeds, unit = min(_sizes(result.pairs.values())), _unit(result.judge.data)
    seen, needed = -special.ndtri(result.test.p_value / 2), special.ndtri(_POWER) - special.ndtri(LEVEL / 2 / family)
    if seen**2 * _MOST_SEEDS <= seeds * needed**2:
        return f"; a difference this small would take over {_MOST_SEEDS:,} {unit} each"
    enough = max(math.ceil(seeds * (needed / seen) ** 2), seeds + 1)
    return f"; a difference of this size would take about {enough} {unit} each"
