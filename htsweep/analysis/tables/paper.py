"""Tables for a paper, which compare methods and mark the best scores."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from statistics import median_high
from typing import TypeVar

import numpy as np

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.methods_and_tasks import choose_method_params, guess_method_params
from htsweep.analysis.run_result import GroupKey, group_by, still_varying, varying_within
from htsweep.analysis.stats import estimates, samples, significance
from htsweep.analysis.stats.significance import SignificanceResult, SignificanceTester
from htsweep.analysis.tables import summary
from htsweep.analysis.tables.table import ScoreCell, Table
from htsweep.analysis.task_suite import AGGREGATE_TITLES, AGGREGATES, TaskSuite
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError

K = TypeVar("K", bound=Hashable)


def aggregate_table(data: Dataset, by: Sequence[str] = ()) -> Table:
    """Return a table with a row for each method and a column for each aggregate over tasks."""
    suite, tester = TaskSuite.from_dataset(data, by), SignificanceTester(data, data.task_params)
    lower = {name: data.lower_is_better or name == "optimality_gap" for name in suite.aggregates}

    def score(name: str, key: GroupKey) -> ScoreCell:
        estimate, runs = suite.estimate(key, name), suite.runs[key]
        return ScoreCell(estimate, data.format_survivors(runs), tester.rank_key(runs, estimate.value, lower[name]))

    def test(a: tuple[str, GroupKey], b: tuple[str, GroupKey]) -> SignificanceResult:
        (name, first), (_, second) = a, b
        pairs = list(map(tester.make_pair, suite.runs_by_task[first], suite.runs_by_task[second]))
        return tester.test(pairs, AGGREGATES[name], lower[name])

    contests = [{(name, key): score(name, key) for key in suite.runs} for name in lower]
    cells, mark_notes = _mark_best(data, contests, test, "column")
    rows = [[*key, len(runs), *(cells[name, key] for name in lower)] for key, runs in suite.runs.items()]
    caption = f"{data.title}: {data.score_label} over {suite.method_text}"
    table_notes = [*notes.collect_notes(data, penalized=True), *suite.collect_notes(), *mark_notes]
    without_interval = {key for key, cell in cells.items() if np.isnan(cell.estimate.low)}
    if any(name == "optimality_gap" and ("mean", key) not in without_interval for name, key in without_interval):
        table_notes.append("an optimality gap has no interval where only a few runs fall short of 1")
    labels, columns = suite.method_params, ["runs", *suite.aggregates]
    read_line = notes.format_read_line(data)
    table = Table(caption, labels, columns, rows, table_notes, read_line, data.display_names, AGGREGATE_TITLES)
    return replace(table, has_counts=True, is_plain=suite.has_single_runs)


def pivot_table(data: Dataset, typed: Sequence[str], by: Sequence[str] = ()) -> Table:
    """Return a table with a column for each value of the typed parameters. Cells of one task are compared."""
    column_params = _column_params(data, typed)
    row_params = choose_method_params(data, by, column_params) if by else _row_params(data, column_params)
    names = [*row_params, *column_params]
    tasks = [name for name in (*data.task_params, *data.repeats) if name in names]
    data = _keep_common_tasks(data, names)
    tester = SignificanceTester(data, data.task_params)
    runs = group_by((run for run in data.runs if run in data.scores or run in data.failed), names)
    scores = {key: samples.make_sample(data, cell_runs, data.scores) for key, cell_runs in runs.items()}
    contests: dict[GroupKey, dict[GroupKey, ScoreCell]] = {}
    ranked = samples.ranking_scores(data)
    for key, cell_runs in runs.items():
        if cell := summary.score_cell(data, cell_runs, scores[key], ranked, estimates.mean):
            contests.setdefault(cell_runs[0].key(tasks), {})[key] = cell

    def test(a: GroupKey, b: GroupKey) -> SignificanceResult:
        first, second = (group_by(tester.scored(runs[key]), data.task_params) for key in (a, b))
        pairs = [tester.make_pair(cell_runs, second[task]) for task, cell_runs in first.items() if task in second]
        return tester.test(pairs, estimates.mean, data.lower_is_better)

    cells, mark_notes = _mark_best(data, list(contests.values()), test, ", ".join(tasks))
    column_keys = list(data.group_for_display(data.runs, column_params))
    rows = [
        [*key, *(cells.get((*key, *column)) for column in column_keys)]
        for key in data.group_for_display(data.runs, row_params)
    ]

    measured = list(group_by((run for run in data.scores if not run.is_baseline), names).values())
    pooled = varying_within(measured, data.varying)
    unit = "run" if pooled or varying_within(measured, data.repeats) else "seed"
    seeds = notes.format_seed_range(map(len, measured), unit)
    is_plain = set(map(len, measured)) == {1}
    method = "from one run each" if is_plain else f"mean of {seeds} with its 95% t interval"
    caption = f"{data.title}: {data.score_label}, {method}"
    seed_notes = () if is_plain else notes.few_seeds_notes(chain(*scores.values()))
    table_notes = [*notes.collect_notes(data), *_pivot_notes(data, pooled), *seed_notes, *mark_notes]
    columns = _column_headings(data, column_params, column_keys)
    read_line = notes.format_read_line(data)
    return Table(caption, row_params, columns, rows, table_notes, read_line, data.display_names, is_plain=is_plain)


def _column_params(data: Dataset, typed: Sequence[str]) -> list[str]:
    """Return the parameters of the columns, including the version if each column has only one."""
    across = data.resolve_params(typed)
    if not across:
        raise HtsweepError("--pivot names no parameter", f"choose from: {', '.join(data.varying)}")
    if VERSION_PARAMETER not in data.never_pooled or VERSION_PARAMETER in across:
        return across
    return across if still_varying(data.runs, across, [VERSION_PARAMETER]) else [*across, VERSION_PARAMETER]


def _row_params(data: Dataset, across: list[str]) -> list[str]:
    tasks = [name for name in data.task_params if name in data.varying and name not in across]
    return [*tasks, *guess_method_params(data, spanned=across)]


def _keep_common_tasks(data: Dataset, names: list[str]) -> Dataset:
    """Keep only the tasks that all cells have if cells span several tasks, so that cells are comparable."""
    if not still_varying(data.runs, names, data.task_params):
        return data
    suite = TaskSuite.from_dataset(data, [name for name in names if name not in data.task_params])
    kept = data.subset({run for run in data.runs if run.key(data.task_params) in suite.common_tasks})
    return replace(kept, selection_notes=[*data.selection_notes, *suite.omitted_task_notes()])


def _column_headings(data: Dataset, names: list[str], keys: list[GroupKey]) -> list[str]:
    words = [data.display_names.join_labels(names, key) for key in keys]
    if len(set(words)) < len(words):
        raise HtsweepError(f"two values of {', '.join(names)} have the same label", "give each its own in htsweep.yaml")
    return words


def _pivot_notes(data: Dataset, pooled: list[str]) -> Iterator[str]:
    if pooled:
        yield f"cells span {', '.join(pooled)}, and weigh each configuration alike"
    if data.task_option is None and not data.task_params and len(data.varying) > 1:
        yield "no parameter is named like a task; name one with --task to mark the best for each task"


def _mark_best(
    data: Dataset,
    contests: Sequence[Mapping[K, ScoreCell]],
    test: Callable[[K, K], SignificanceResult],
    contest_name: str,
) -> tuple[dict[K, ScoreCell], list[str]]:
    """Mark the best cells of each contest, and return all cells with the notes on the marks."""
    merits = [{key: cell.rank_key for key, cell in contest.items() if cell.rank_key} for contest in contests]
    best = significance.find_unbeaten(merits, test) if data.direction.sure else set()
    cells: dict[K, ScoreCell] = {}
    for contest in contests:
        scale = _choose_precision(list(contest.values()))
        cells |= {key: cell._replace(best=key in best, scale=scale) for key, cell in contest.items()}
    mark_notes = []
    if best:
        where = f"for each {contest_name}" if contest_name else "of the table"
        tests = f"{'paired ' if data.repeats else ''}t-tests at 5%, Holm's correction"
        mark_notes.append(f"marked: the best {where}, and any that is not significantly worse ({tests})")
    if not data.direction.sure:
        mark_notes.append("nothing is marked as the best without --goal")
    elif any(len(contest) > 1 and best.isdisjoint(contest) for contest in contests):
        if _has_uneven_ends(data):
            mark_notes.append(f"no best is marked where runs end at different {data.step_word}s; choose a --score")
        elif len(group_by(data.scores, data.varying)) < len(data.scores):  # single runs are plain values
            mark_notes.append("no best is marked where there is one seed, or the seed has no effect")
    return cells, mark_notes


def _has_uneven_ends(data: Dataset) -> bool:
    for runs in group_by(data.scores, data.task_params).values():
        first, *others = group_by(runs, data.varying).values()
        if any(significance.find_uneven_ends(data, first, other) for other in others):
            return True
    return False


def _choose_precision(cells: list[ScoreCell]) -> float | None:
    """Return a `ScoreCell.scale` that gives a typical interval width two digits, and the best score two to five."""
    if not (finite := [cell for cell in cells if np.isfinite(cell.estimate.value)]):
        return None
    best = max(finite, key=lambda cell: cell.rank_key or ())
    size = float(np.nanmax(np.abs(best.estimate)))
    widths = [high - low for (_, low, high), *_ in finite if high > low]
    if not (widths and size):
        return size or max(abs(cell.estimate.value) for cell in finite) or None
    return float(np.clip(10 * median_high(widths), size / 100, size * 10))
