"""The tables of `htsweep compare`: differences, probabilities of improvement and verdicts for pairs of methods."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.methods_and_tasks import guess_shared_task_params, is_method_name
from htsweep.analysis.run_result import SWEEP, GroupKey, RunResult, group_by, varying_within
from htsweep.analysis.stats import estimates, samples, significance
from htsweep.analysis.stats.distributions import normal_quantile
from htsweep.analysis.stats.estimates import ALPHA, ENOUGH_SEEDS, Estimate, Proportion
from htsweep.analysis.stats.significance import MAX_METHODS, GroupPair, SignificanceResult, SignificanceTester
from htsweep.analysis.tables.table import ScoreCell, Table
from htsweep.model import parameters
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural

_POWER, _MOST_SEEDS = 0.8, 1000  # for estimating how many seeds would settle a comparison


class ComparisonRow(NamedTuple):
    """The comparison on one task, or on all tasks together. The fields are the table's columns."""

    seeds: str
    mean_a: float | ScoreCell
    mean_b: float | ScoreCell
    difference: Estimate
    chance: ScoreCell


class MethodRuns(NamedTuple):
    title: str
    runs: list[RunResult]


class ComparedGroups(NamedTuple):
    """The two groups of runs to compare."""

    a: list[RunResult]
    b: list[RunResult]
    titles: tuple[str, str]
    contrasted: Collection[str] = ()  # the parameters that define the groups


class ComparisonVerdict(NamedTuple):
    summary: str
    reason: str = ""
    is_evident: bool = False  # whether the numbers in the table already show the reason


class ComparisonResult(NamedTuple):
    """The result of comparing two groups, before the correction for multiple comparisons."""

    tester: SignificanceTester
    pairs: dict[GroupKey, GroupPair]  # by task
    overall: ComparisonRow
    test: SignificanceResult  # over all tasks
    obstacle: ComparisonVerdict | None  # set if no verdict is possible
    notes: list[str]


def two_group_table(data: Dataset, groups: ComparedGroups) -> Table:
    """Return a table with a row for each task and one for all tasks. Its first note is the verdict."""
    result = _compare_groups(data, groups)
    names = list(result.tester.task_params)
    shown = [key for key in data.group_for_display(groups.a, names) if key in result.pairs]
    if len(shown) == 1:
        cells = [[*shown[0], *result.overall]]
    else:
        cells = [[*key, *_make_row(data, [result.pairs[key]])] for key in shown]
        cells.append(["all", *[""] * (len(names) - 1), *result.overall])
    (verdict,) = _decide_verdicts([result])
    table_notes = [verdict.summary + verdict.reason, *notes.collect_notes(data), *result.notes]
    caption = f"{describe_score(data)}, A: {groups.titles[0]}, B: {groups.titles[1]}; {_describe_intervals([result])}"
    columns = ["seeds", "A", "B", "B-A", "P(B better)"]
    return Table(caption, names, columns, cells, table_notes, notes.format_read_line(data), data.display_names)


def describe_score(data: Dataset) -> str:
    direction = notes.format_direction(data.direction._replace(lower=data.lower_is_better))
    return f"{data.score_label} ({direction} is better)"


def _describe_intervals(results: Sequence[ComparisonResult]) -> str:
    kinds = {"paired" if pair.paired_by else "Welch" for result in results for pair in result.pairs.values()}
    return f"95% intervals: {' or '.join(sorted(kinds))} t for B-A, Wilson for P(B better)"


def _compare_groups(data: Dataset, groups: ComparedGroups) -> ComparisonResult:
    names = _task_params(data, groups)
    tester = SignificanceTester(data, names)
    runs_a, runs_b = (group_by(tester.scored(runs), names) for runs in (groups.a, groups.b))
    pairs = {key: tester.make_pair(runs, runs_b[key]) for key, runs in runs_a.items() if key in runs_b}
    if not pairs:
        raise _no_common_task_error(data, groups, names, [runs_a, runs_b])
    all_pairs = list(pairs.values())
    compared = [[pair.runs[side] for pair in all_pairs] for side in (0, 1)]
    if len(all_pairs) > 1:  # tasks have different scales, so test ranks instead of means
        share = probability_b_better(data, all_pairs)
        test = tester.make_result(all_pairs, share.p_value(), share.value - 0.5)
    else:
        test = tester.test(all_pairs, estimates.mean, data.lower_is_better)
    remarks = []
    if unshared_tasks := len(runs_a.keys() | runs_b.keys()) - len(pairs):
        remarks.append(f"left out: {plural(unshared_tasks, 'task')} with results in only one group")
    remarks += _other_param_notes(data, groups, names, compared)
    if name := max(pair.paired_by for pair in all_pairs):
        remarks.append(f"runs are paired by {name}")
    available = sum(len(runs_a[key]) + len(runs_b[key]) for key in pairs)
    if unpaired_runs := available - sum(len(runs) for pair in all_pairs for runs in pair.runs):
        remarks.append(f"left out: {plural(unpaired_runs, 'run')} whose {name} the other group lacks")
    obstacle = _find_pooled_methods(data, all_pairs, groups.contrasted) or _why_no_verdict(data, all_pairs)
    return ComparisonResult(tester, pairs, _make_row(data, all_pairs), test, obstacle, remarks)


def _task_params(data: Dataset, groups: ComparedGroups) -> list[str]:
    names = data.task_option
    if names is None:
        names = guess_shared_task_params(groups.a, groups.b, groups.contrasted, data.repeats)
    on_a, on_b = (varying_within([side], data.never_pooled) for side in (groups.a, groups.b))
    mixed = set(on_a) ^ set(on_b)  # a parameter that varies in both groups can serve as a task, but the version cannot
    if VERSION_PARAMETER in on_a:
        mixed.add(VERSION_PARAMETER)
    if mixed:
        name = min(mixed)
        raise HtsweepError(f"runs that differ in {name} are never pooled", f"choose one with -w {name}=NAME")
    return list(dict.fromkeys([*names, *on_a]))


def _no_common_task_error(
    data: Dataset, groups: ComparedGroups, names: list[str], scored: list[dict[GroupKey, list[RunResult]]]
) -> HtsweepError:
    problem = f"{' and '.join(groups.titles)} have no finished task in common, so there is no verdict"
    for title, runs in zip(groups.titles, scored):
        if not runs:
            hint = "see `htsweep table --metrics`; each sweep's file can name its own `metric`"
            return HtsweepError(f"{problem}: no run of {title} has a {data.score_name}", hint)
    if not names:
        return HtsweepError(problem, "see `htsweep table`")
    examples = (next(iter(by_task.values()))[0] for by_task in scored)
    first, second = (parameters.format_label(run.params, names) or f"no {names[0]}" for run in examples)
    hint = "name the task with --task PARAM, or pool all runs with --task none"
    return HtsweepError(f"{problem}: one has {first}, the other {second}", hint)


def _find_pooled_methods(
    data: Dataset, pairs: list[GroupPair], contrasted: Collection[str]
) -> ComparisonVerdict | None:
    """Refuse a verdict if one group pools methods, and the other has just one. A filter may ask for such a pool."""
    names = [name for name in data.varying if name not in contrasted and is_method_name(data, name)]
    for a, b in (pair.runs for pair in pairs):
        for name in sorted(set(varying_within([a], names)) ^ set(varying_within([b], names))):
            why = f", since a group pools several values of {name}; give a filter such as {name}=NAME for each group"
            return ComparisonVerdict("no verdict", why)
    return None


def _why_no_verdict(data: Dataset, pairs: list[GroupPair]) -> ComparisonVerdict | None:
    if not data.direction.sure:
        return ComparisonVerdict("no verdict without --goal")
    for a, b in (pair.runs for pair in pairs if data.task_option is None):
        for name in varying_within([a], varying_within([b], data.varying)):
            if group_by(a, [name]).keys() != group_by(b, [name]).keys():
                why = f", since the groups have different values of {name}; pass --task {name} if it is the task"
                return ComparisonVerdict("no verdict", f"{why}, or --best-over {name} to take each group's best")
    if all(pair.is_exact for pair in pairs) and not any(runs[0].is_baseline for runs in pairs[0].runs):
        why = ": the seed had no effect in either group, so each counts as one run; check `seed_args`"
        return ComparisonVerdict("no verdict", why)
    if ends := next((pair.ends for pair in pairs if pair.ends), None):
        why = f": A ends at {data.step_word} {ends[0]:,.12g} and B at {ends[1]:,.12g}"
        return ComparisonVerdict("no verdict", f"{why}; choose a score: --score at:{min(ends):.12g} or --score final")
    if (fewest := min(_sample_sizes(pairs))) < ENOUGH_SEEDS:
        why = f": a group has {fewest} per configuration, and at least {ENOUGH_SEEDS} are needed"
        return ComparisonVerdict(f"too few {_repeat_unit(data)} to tell", why)
    return None


def _sample_sizes(pairs: Collection[GroupPair]) -> list[int]:
    """Return the number of repeats of each configuration on each task. A baseline's single score counts as one."""
    sizes = []
    for pair in pairs:
        for runs, sample in zip(pair.runs, (pair.a, pair.b)):
            sizes += [len(stratum.values) for stratum in sample if runs[0].is_baseline or not stratum.exact]
    return sizes or [1]


def _repeat_unit(data: Dataset) -> str:
    return f"{data.repeats[0]}s" if data.repeats else "seeds"


def _other_param_notes(
    data: Dataset, groups: ComparedGroups, names: list[str], compared: list[list[list[RunResult]]]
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


def probability_b_better(data: Dataset, pairs: list[GroupPair]) -> Proportion:
    shares = [estimates.improvement_probability(pair.a, pair.b, data.lower_is_better) for pair in pairs]
    share = estimates.mean_proportion(shares)
    return share._replace(effective_n=math.nan) if all(pair.is_exact for pair in pairs) else share


def _make_row(data: Dataset, pairs: list[GroupPair]) -> ComparisonRow:
    a, b = ([pair.runs[side] for pair in pairs] for side in (0, 1))
    return ComparisonRow(
        seeds=f"{sum(map(len, a))}/{sum(map(len, b))}",
        mean_a=_mean_cell(data, a),
        mean_b=_mean_cell(data, b),
        difference=estimates.difference([pair.a for pair in pairs], [pair.b for pair in pairs]).interval(),
        chance=ScoreCell(probability_b_better(data, pairs).interval(), scale=1),
    )


def _mean_cell(data: Dataset, tasks: list[list[RunResult]]) -> float | ScoreCell:
    """Return the mean of the surviving runs, or NaN if a task has none."""
    scores = [samples.make_sample(data, runs, data.scores) for runs in tasks]
    value = float(estimates.t_estimate(scores, estimates.mean).value) if all(scores) else math.nan
    survivors = data.format_survivors(run for runs in tasks for run in runs)
    return ScoreCell(Estimate(value, math.nan, math.nan), survivors) if survivors else value


def _decide_verdicts(results: Sequence[ComparisonResult]) -> list[ComparisonVerdict]:
    """Return the verdict on each pair of methods, with Holm's correction over all of them."""
    tests = [SignificanceResult(math.nan, 0) if result.obstacle else result.test for result in results]
    winners = significance.significant_winners(tests)
    return [result.obstacle or _decide_verdict(result, winner, results) for result, winner in zip(results, winners)]


def _decide_verdict(result: ComparisonResult, winner: int, family: Sequence[ComparisonResult]) -> ComparisonVerdict:
    tester, pairs, data = result.tester, list(result.pairs.values()), result.tester.data
    if winner:
        basis = "P(B better) leaves out 0.5" if pairs[1:] else "B-A leaves out 0"
        summary = f"{'B' if winner > 0 else 'A'} is better"
        return ComparisonVerdict(summary, f": the 95% interval of {basis}", is_evident=True)
    sides = {name: [run for pair in pairs for run in pair.runs[side]] for side, name in enumerate("AB")}
    unreliable = [name for name, runs in sides.items() if not tester.rank_key(runs).is_reliable]
    if len(unreliable) == 1:
        (name,) = unreliable
        why = f": {data.format_survivors(sides[name])} runs of {name} survived, so it cannot win; fix the failed runs"
        return ComparisonVerdict("no verdict", why)
    if pairs[1:]:
        tests = [tester.test([pair], estimates.mean, data.lower_is_better) for pair in pairs]
        test_count = sum(len(member.pairs) for member in family)
        won = significance.significant_winners(tests, significance.family_size(test_count, len(pairs)))
        if 1 in won and -1 in won:
            why = f": A is better on {won.count(-1)}, B on {won.count(1)} (Holm's correction), and neither over all"
            return ComparisonVerdict("it depends on the task", why)
    why = _describe_seeds_needed(result, len(family))
    return ComparisonVerdict("these seeds cannot tell A from B", why, is_evident=True)


def _describe_seeds_needed(result: ComparisonResult, family: int) -> str:
    """Estimate how many seeds would give a verdict. The test statistic grows with their square root."""
    seeds, unit = min(_sample_sizes(result.pairs.values())), _repeat_unit(result.tester.data)
    seen, needed = (
        -normal_quantile(result.test.p_value / 2),
        normal_quantile(_POWER) - normal_quantile(ALPHA / 2 / family),
    )
    if seen**2 * _MOST_SEEDS <= seeds * needed**2:
        return f"; a difference this small would take over {_MOST_SEEDS:,} {unit} each"
    enough = max(math.ceil(seeds * (needed / seen) ** 2), seeds + 1)
    return f"; a difference of this size would take about {enough} {unit} each"


def list_methods(data: Dataset, names: Sequence[str]) -> list[MethodRuns]:
    """Return the methods that the named parameters define, in the order of their labels or of submission."""
    order = {run: index for index, run in enumerate(data.runs)}

    def rank(item: tuple[GroupKey, list[RunResult]]) -> tuple[list[float], int]:
        return list(map(data.display_names.position, names, item[0])), order[item[1][0]]

    def title(key: GroupKey, runs: list[RunResult]) -> str:
        if SWEEP in names or any(map(data.display_names.value_labels, names)) or runs[0].is_baseline:
            return data.format_title(names, key)
        return parameters.format_label(runs[0].params, names) or f"no {', '.join(names)}"

    return [MethodRuns(title(key, runs), runs) for key, runs in sorted(group_by(data.runs, names).items(), key=rank)]


def comparison_table(data: Dataset, methods: list[MethodRuns], contrasted: Collection[str]) -> Table:
    """Return a table with a row for each pair of methods, or for each task if there are only two methods.

    `contrasted` are the parameters that define the methods.
    """
    if len(methods) > MAX_METHODS:
        hint = "choose some with -w or --best-over PARAM, or rank them all with `htsweep table --sort iqm`"
        raise HtsweepError(f"{len(methods):,} methods are over the limit of {MAX_METHODS} for one comparison", hint)
    pairs = [
        ComparedGroups(a.runs, b.runs, (a.title, b.title), [*contrasted, SWEEP])
        for a, b in itertools.combinations(methods, 2)
    ]
    if len(pairs) == 1:
        return two_group_table(data, pairs[0])
    results, errors = {}, []
    for index, groups in enumerate(pairs):
        try:
            results[index] = _compare_groups(data, groups)
        except HtsweepError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    verdicts = dict(zip(results, _decide_verdicts(list(results.values()))))
    rows: list[list[Any]] = []
    for index, groups in enumerate(pairs):
        titles = [notes.add_survivors(title, data, runs) for title, runs in zip(groups.titles, (groups.a, groups.b))]
        if result := results.get(index):
            overall = result.overall
            rows.append([*titles, overall.seeds, overall.difference, overall.chance, verdicts[index].summary])
        else:
            rows.append([*titles, None, None, None, "no verdict"])
    table_notes = [
        f"each interval is for one pair; the verdicts are corrected for all {len(pairs)} pairs (Holm's correction)",
        *notes.collect_notes(data, penalized=True),
        *(f"{error}; {error.hint}" for error in errors[:1]),
        *_pair_notes([(pairs[index], result, verdicts[index]) for index, result in results.items()]),
    ]
    caption = f"{describe_score(data)}, all pairs; {_describe_intervals(list(results.values()))}"
    columns = ["seeds", "B-A", "P(B better)", "verdict"]
    return Table(caption, ["A", "B"], columns, rows, table_notes, notes.format_read_line(data))


def _pair_notes(results: list[tuple[ComparedGroups, ComparisonResult, ComparisonVerdict]]) -> Iterator[str]:
    """Yield the notes of all pairs, with each distinct note only once."""
    pairs: dict[str, list[str]] = defaultdict(list)
    for groups, result, verdict in results:
        basis, names = "P(B better)" if len(result.pairs) > 1 else "B-A", result.tester.task_params
        over = f" over {plural(len(result.pairs), 'task')} ({', '.join(names)})" if names else ""
        remarks = [f"the verdict is based on {basis}{over}", *result.notes]
        if not verdict.is_evident:
            remarks.append(verdict.summary + verdict.reason)
        for remark in remarks:
            pairs[remark].append(" against ".join(groups.titles))
    for remark, titles in pairs.items():
        yield remark if len(titles) == len(results) else f"{notes.short_list(titles)}: {remark}"
