"""Compare every pair of several methods."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import comparison, notes
from htsweep.results.comparison import ComparedGroups, ComparisonResult, ComparisonVerdict
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, Key, RunResult, group_by
from htsweep.results.significance import MAX_METHODS
from htsweep.results.table import Table
from htsweep.units import plural


class MethodRuns(NamedTuple):
    title: str
    runs: list[RunResult]


def list_methods(data: Dataset, names: Sequence[str]) -> list[MethodRuns]:
    """Return the methods that the named parameters define, in the order of their labels or of submission."""
    order = {run: index for index, run in enumerate(data.runs)}

    def rank(item: tuple[Key, list[RunResult]]) -> tuple[list[float], int]:
        return list(map(data.display_names.position, names, item[0])), order[item[1][0]]

    def title(key: Key, runs: list[RunResult]) -> str:
        is_plain = SWEEP in names or any(map(data.display_names.value_labels, names)) or runs[0].is_baseline
        return (
            data.format_title(names, key)
            if is_plain
            else params.format_label(runs[0].params, names) or f"no {', '.join(names)}"
        )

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
        return comparison.two_group_table(data, pairs[0])
    outcomes, errors = {}, []
    for index, groups in enumerate(pairs):
        try:
            outcomes[index] = comparison.compare_groups(data, groups)
        except HtsweepError as error:
            errors.append(error)
    if not outcomes:
        raise errors[0]
    verdicts = dict(zip(outcomes, comparison.decide_verdicts(list(outcomes.values()))))
    rows: list[list[Any]] = []
    for index, groups in enumerate(pairs):
        titles = [notes.add_survivors(title, data, runs) for title, runs in zip(groups.titles, (groups.a, groups.b))]
        if result := outcomes.get(index):
            overall = result.overall
            rows.append([*titles, overall.seeds, overall.difference, overall.chance, verdicts[index].summary])
        else:
            rows.append([*titles, None, None, None, "no verdict"])
    table_notes = [
        f"each interval is for one pair; the verdicts are corrected for all {len(pairs)} pairs (Holm's correction)"
    ]
    table_notes += notes.collect_notes(data, penalized=True)
    table_notes += [f"{error}; {error.hint}" for error in errors[:1]]
    table_notes += _pair_notes([(pairs[index], result, verdicts[index]) for index, result in outcomes.items()])
    caption = f"{comparison.describe_score(data)}, all pairs; {comparison.describe_intervals(list(outcomes.values()))}"
    return Table(
        caption, ["A", "B"], ["seeds", "B-A", "P(B better)", "verdict"], rows, table_notes, notes.format_read_line(data)
    )


def _pair_notes(outcomes: list[tuple[ComparedGroups, ComparisonResult, ComparisonVerdict]]) -> Iterator[str]:
    """Yield the notes of all pairs, with each distinct note only once."""
    pairs: dict[str, list[str]] = defaultdict(list)
    for groups, result, verdict in outcomes:
        basis, names = "P(B better)" if len(result.pairs) > 1 else "B-A", result.tester.task_params
        over = f" over {plural(len(result.pairs), 'task')} ({', '.join(names)})" if names else ""
        remarks = [f"the verdict is based on {basis}{over}", *result.notes]
        if not verdict.is_evident:
            remarks.append(verdict.summary + verdict.reason)
        for remark in remarks:
            pairs[remark].append(" against ".join(groups.titles))
    for remark, titles in pairs.items():
        yield remark if len(titles) == len(outcomes) else f"{notes.short_list(titles)}: {remark}"
