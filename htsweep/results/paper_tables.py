"""Tables for a paper, which compare methods and mark the best scores."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_high
from typing import TypeVar

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.names import CODE
from htsweep.results import methods, notes, samples, significance, statistics, tables
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, group, still_varying, varying_within
from htsweep.results.significance import Judge, Test
from htsweep.results.suite import AGGREGATES, TITLES, Suite
from htsweep.results.table import Score, Table

K = TypeVar("K", bound=Hashable)


def aggregated(data: Dataset, by: Sequence[str] = ()) -> Table:
    """Return a table with a row for each method and a column for each aggregate over tasks."""
    suite, tester = Suite.of(data, by), Judge(data, data.tasks)
    lower = {name: data.lower or name == "optimality_gap" for name in suite.aggregates}

    def score(name: str, key: Key) -> Score:
        estimate, runs = suite.estimate(key, name), suite.runs[key]
        return Score(estimate, data.survivors(runs), tester.merit(runs, estimate.value, lower[name]))

    def test(a: tuple[str, Key], b: tuple[str, Key]) -> Test:
        (name, first), (_, second) = a, b
        pairs = list(map(tester.pair, suite.runs_by_task[first], suite.runs_by_task[second]))
        return tester.test(pairs, AGGREGATES[name], lower[name])

    contests = [{(name, key): score(name, key) for key in suite.runs} for name in lower]
    cells, mark_notes = _marked(data, contests, test, "column")
    rows = [[*key, len(runs), *(cells[name, key] for name in lower)] for key, runs in suite.runs.items()]
    caption = f"{data.title}: {data.score_label} over {suite.extent}, with {suite.intervals}"
    table_notes = [*notes.of(data, penalized=True), *suite.notes(), *mark_notes]
    without_interval = {key for key, cell in cells.items() if np.isnan(cell.estimate.low)}
    if any(name == "optimality_gap" and ("mean", key) not in without_interval for name, key in without_interval):
        table_notes.append("an optimality gap has no interval where only a few runs fall short of 1")
    return Table(
        caption, suite.names, ["runs", *suite.aggregates], rows, table_notes, notes.reading(data), data.wording, TITLES
    )


def pivoted(data: Dataset, typed: Sequence[str], by: Sequence[str] = ()) -> Table:
    """Return a table with a column for each value of the typed parameters. Cells of one task are compared."""
    column_params = _across(data, typed)
    row_params = methods.chosen(data, by, column_params) if by else _down(data, column_params)
    names = [*row_params, *column_params]
    tasks = [name for name in (*data.tasks, *data.repeats) if name in names]
    data = _on_common_tasks(data, names)
    tester = Judge(data, data.tasks)
    runs = group((run for run in data.records if run in data.scores or run in data.failed), names)
    scores = {key: samples.sample(data, cell_runs, data.scores) for key, cell_runs in runs.items()}
    contests: dict[Key, dict[Key, Score]] = {}
    ranked = samples.for_ranking(data)
    for key, cell_runs in runs.items():
        if cell := tables.score(data, cell_runs, scores[key], ranked, statistics.mean):
            contests.setdefault(cell_runs[0].key(tasks), {})[key] = cell

    def test(a: Key, b: Key) -> Test:
        first, second = (group(filter(tester.scores.__contains__, runs[key]), data.tasks) for key in (a, b))
        pairs = [tester.pair(cell_runs, second[task]) for task, cell_runs in first.items() if task in second]
        return tester.test(pairs, statistics.mean, data.lower)

    cells, mark_notes = _marked(data, list(contests.values()), test, ", ".join(tasks))
    column_keys = list(data.grouped(data.records, column_params))
    rows = [
        [*key, *(cells.get((*key, *column)) for column in column_keys)]
        for key in data.grouped(data.records, row_params)
    ]

    measured = list(group((run for run in data.scores if not run.published), names).values())
    pooled = varying_within(measured, data.varying)
    seeds = notes.seeds(map(len, measured), "run" if pooled or varying_within(measured, data.repeats) else "seed")
    caption = f"{data.title}: {data.score_label}, mean of {seeds} with its 95% t interval"
    seed_notes = notes.few_seeds(stratum for sample in scores.values() for stratum in sample)
    table_notes = [*notes.of(data), *_cautions(data, pooled), *seed_notes, *mark_notes]
    return Table(
        caption,
        row_params,
        _headings(data, column_params, column_keys),
        rows,
        table_notes,
        notes.reading(data),
        data.wording,
    )


def _across(data: Dataset, typed: Sequence[str]) -> list[str]:
    """Return the parameters of the columns, including the version if each column has only one."""
    across = data.resolve(typed)
    if not across:
        raise HtsweepError("--pivot names no parameter", f"choose from: {', '.join(data.varying)}")
    has_versions = CODE in data.apart and CODE not in across and not still_varying(data.records, across, [CODE])
    return [*across, CODE] if has_versions else across


def _down(data: Dataset, across: list[str]) -> list[str]:
    tasks = [name for name in data.tasks if name in data.varying and name not in across]
    return [*tasks, *methods.parameters(data, spanned=across)]


def _on_common_tasks(data: Dataset, names: list[str]) -> Dataset:
    """Keep only the tasks that all cells have if cells span several tasks, so that cells are comparable."""
    if not still_varying(data.records, names, data.tasks):
        return data
    suite = Suite.of(data, [name for name in names if name not in data.tasks])
    kept = data.only({run for run in data.records if run.key(data.tasks) in suite.common})
    return replace(kept, remarks=[*data.remarks, *suite.left_out()])


def _headings(data: Dataset, names: list[str], keys: list[Key]) -> list[str]:
    words = [data.wording.words(names, key) for key in keys]
    if len(set(words)) < len(words):
        raise HtsweepError(f"two values of {', '.join(names)} have the same label", "give each its own in htsweep.yaml")
    return words


def _cautions(data: Dataset, pooled: list[str]) -> Iterator[str]:
    if pooled:
        yield f"cells span {', '.join(pooled)}, and weigh each configuration alike"
    if data.task_names is None and not data.tasks and len(data.varying) > 1:
        yield "no parameter is named like a task; name one with --task to mark the best for each task"


def _marked(
    data: Dataset, contests: Sequence[Mapping[K, Score]], test: Callable[[K, K], Test], contest_name: str
) -> tuple[dict[K, Score], list[str]]:
    """Mark the best cells of each contest, and return all cells with the notes on the marks."""
    merits = [{key: cell.merit for key, cell in contest.items() if cell.merit} for contest in contests]
    best = significance.unbeaten(merits, test) if data.direction.sure else set()
    cells: dict[K, Score] = {}
    for contest in contests:
        scale = _scale(list(contest.values()))
        cells |= {key: cell._replace(best=key in best, scale=scale) for key, cell in contest.items()}
    mark_notes = []
    if best:
        where = f"for each {contest_name}" if contest_name else "of the table"
        tests = "paired t-tests" if data.repeats else "t-tests"
        mark_notes.append(
            f"marked: the best {where}, and any that is not significantly worse ({tests} at 5%, Holm's correction)"
        )
    if not data.direction.sure:
        mark_notes.append("nothing is marked as the best without --goal")
    elif any(len(contest) > 1 and best.isdisjoint(contest) for contest in contests):
        if _has_uneven_ends(data):
            mark_notes.append("no best is marked where runs end at different steps; choose a --score")
        else:
            mark_notes.append("no best is marked where there is one seed, or the seed has no effect")
    return cells, mark_notes


def _has_uneven_ends(data: Dataset) -> bool:
    tasks = (list(group(runs, data.varying).values()) for runs in group(data.scores, data.tasks).values())
    return any(
        significance.uneven_ends(data, configurations[0], other)
        for configurations in tasks
        for other in configurations[1:]
    )


def _scale(cells: list[Score]) -> float | None:
    """Return a `ScoreCell.scale` that gives a typical interval width two digits, and the best score two to five."""
    if not (finite := [cell for cell in cells if np.isfinite(cell.estimate.value)]):
        return None
    best = max(finite, key=lambda cell: cell.merit or ())
    size = float(np.nanmax(np.abs(best.estimate)))
    widths = [high - low for (_, low, high), *_ in finite if high > low]
    if not (widths and size):
        return size or max(abs(cell.estimate.value) for cell in finite) or None
    return float(np.clip(10 * median_high(widths), size / 100, size * 10))
