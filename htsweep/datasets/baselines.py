"""Read the file of `--baseline`, and turn the scores or curves that others reported into runs."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, GroupKey
from htsweep.datasets import user_csv
from htsweep.datasets.user_csv import Spreadsheet, TaskMatcher
from htsweep.metrics.curve import Curve
from htsweep.model import parameters
from htsweep.model.units import plural
from htsweep.util.console import log
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.name_heuristics import split_words

_SEED = re.compile(r"(seed|run|trial)[-_ #]*\d+", re.I)
_SPREAD = {"std", "stdev", "stddev", "stderr", "dev", "err", "sd", "se", "sem", "ci", "95", "low", "high"}
_MEAN = re.compile(r"(?<=\S)[-_ (]+(mean|avg)\)?$", re.I)
_SUMMARIES = ("total", "mean", "average", "avg")


class BaselineRun(NamedTuple):
    """One seed of a baseline method on one task."""

    method: str
    task: GroupKey
    seed: int
    result: Curve | float


class _BaselinePoint(NamedTuple):
    row: int
    method: str
    task: str | None  # None if the file names no tasks
    seed: str
    step: float | None
    value: float


class _BaselineLayout(NamedTuple):
    """The purpose of each column of a baseline file.

    Either one column holds the scores or, as in papers, each task, method or seed has a column. `each_is` says which.
    """

    tasks: list[str]
    method: str | None
    seed: str | None
    step: str | None
    scores: list[str]
    each_is: Literal["task", "method", "seed", ""]


def read_baselines(file: str, data: Dataset) -> list[BaselineRun]:
    """Return the baseline runs on the tasks that `data` has."""
    sheet, tasks = user_csv.read_spreadsheet(file), TaskMatcher(data)
    points = list(_read_points(sheet, _detect_layout(sheet, data, tasks), tasks))
    row_tasks = [point.task for point in points if point.task is not None]
    if not row_tasks and len(tasks.names) > 1:
        hint = f"add one, called {' and '.join(data.task_params)}"
        raise sheet.error("no column says which task a score belongs to", hint)
    task_keys: dict[str | None, GroupKey | None] = {name: tasks.find(name) for name in set(row_tasks)}
    task_keys[None] = next(iter(tasks.names))
    runs: dict[tuple[str, GroupKey], dict[str, list[_BaselinePoint]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        if point.task == "":
            raise sheet.error("this row names no task", "fill in the cell", point.row)
        if (task := task_keys[point.task]) is None:
            continue
        if point.row in sheet.short_rows:
            raise sheet.error("this row has too few cells", "write - where there is no score", point.row)
        runs[point.method, task][point.seed].append(point)
    unknown = tasks.describe_unknown(row_tasks)
    if not runs:
        if data.task_params:
            hint = "spell the tasks as `htsweep table` does"
        else:
            hint = "say which parameter is the task, with --task"
        raise sheet.error(f"there is no score for a task of {data.title}, only for {unknown or 'none'}", hint)
    if unknown:
        log.warning(f"left out of {file}, as {data.title} has no such task: {unknown}")
    return [
        BaselineRun(method, task, seed, _build_result(sheet, seed_points))
        for (method, task), seeds in runs.items()
        for seed, seed_points in enumerate(seeds.values())
    ]


def _detect_layout(sheet: Spreadsheet, data: Dataset, tasks: TaskMatcher) -> _BaselineLayout:
    task_columns, seed = tasks.find_columns(sheet), sheet.find_column("seed", "run", "trial", "repeat")
    rest = [name for name in sheet.columns if name not in (*task_columns, seed)]
    counters = {name: rank for name in rest if (rank := name_heuristics.counter_rank(name)) and sheet.is_numeric(name)}
    rest = [name for name in rest if name not in counters]
    method = _find_method_column(sheet, rest)
    numeric = [name for name in rest if name != method and sheet.is_numeric(name)]
    numeric = [name for name in numeric if not _is_spread_column(name, numeric)]
    step = min(counters, key=counters.__getitem__, default=None)
    layout = _BaselineLayout(task_columns, method, seed, step, numeric, "")
    if not task_columns and any(map(tasks.find, numeric)):
        return layout._replace(each_is="task")
    if seeds := [name for name in numeric if _SEED.fullmatch(name)]:
        return layout._replace(scores=seeds, each_is="seed")
    if method is None and not any(map(_is_score_name, numeric)):
        return layout._replace(each_is="method")
    return layout._replace(scores=[_find_score_column(sheet, numeric, data)])


def _read_points(sheet: Spreadsheet, columns: _BaselineLayout, tasks: TaskMatcher) -> Iterator[_BaselinePoint]:
    """Yield each score, except in summary rows. NaN is kept as a point of a curve, but not as a single score."""
    numbers = sheet.parse_numbers([*columns.scores, *filter(None, [columns.step])])
    blank = [""] * len(sheet.lines)
    absent: list[Any] = [None] * len(sheet.lines)
    rows = zip(
        blank if columns.method is None else _fill_merged_cells(sheet.columns[columns.method]),
        tasks.read_names(sheet, columns.tasks) if columns.tasks else absent,
        sheet.columns[columns.seed] if columns.seed else blank,
        numbers[columns.step] if columns.step else absent,
    )
    empty_cells = []
    for row, (method, task, seed, step) in enumerate(rows):
        if _is_summary_row(method, seed):
            continue
        for name in columns.scores:
            value = numbers[name][row]
            if value is None or (step is None and not math.isfinite(value)):
                empty_cells.append(sheet.lines[row])
                continue
            labels = {"method": method or Path(sheet.file).stem, "task": task, "seed": seed}
            if columns.each_is:
                labels[columns.each_is] = _MEAN.sub("", name)
            yield _BaselinePoint(row, labels["method"], labels["task"], labels["seed"], step, value)
    if empty_cells:
        log.info(f"{sheet.file} has {plural(len(empty_cells), 'cell')} without a score, as on line {empty_cells[0]}")


def _fill_merged_cells(cells: list[str]) -> list[str]:
    """Return each row's method, as first spelled. An empty cell was merged with the one above it."""
    spellings: dict[str, str] = {}
    names = [""]
    for cell in cells:
        plain = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        names.append(spellings.setdefault(plain, cell) if cell else names[-1])
    return names[1:]


def _is_summary_row(method: str, seed: str) -> bool:
    return method.lower() in _SUMMARIES or seed.lower() in (*_SUMMARIES, "all", "std", "sd", "median", "min", "max")


def _find_method_column(sheet: Spreadsheet, names: list[str]) -> str | None:
    """Find the method column by its name, or else take the first column if it holds text."""
    text_columns = [name for name in names if not sheet.is_numeric(name) and any(sheet.columns[name])]
    named = [name for name in names if parameters.is_method_name("-".join(name.split()))]
    named += [name for name in text_columns if name.lower() in (SWEEP, "name", "label", "baseline")]
    return next(iter(named or [name for name in list(sheet.columns)[:1] if name in text_columns]), None)


def _is_spread_column(name: str, columns: list[str]) -> bool:
    """Return whether a column is the spread of another, like `DQN std` beside `DQN`, or `std` beside `score`."""
    words = split_words(name)
    stem = tuple(word for word in words if word not in _SPREAD)
    others = [other for other in columns if other != name]
    if stem == words:
        return False
    return any(split_words(_MEAN.sub("", other)) == stem if stem else _is_score_name(other) for other in others)


def _is_score_name(name: str) -> bool:
    return name_heuristics.is_generic_name(name) or name_heuristics.is_score_name(name)


def _find_score_column(sheet: Spreadsheet, numeric: list[str], data: Dataset) -> str:
    by_metric = [name for name in numeric if name_heuristics.name_matches(data.metric, name)]
    names = [data.metric_label, "score", "mean", "value"]
    candidates = by_metric or [name for name in filter(None, map(sheet.find_column, names)) if name in numeric]
    if not candidates and len(numeric) != 1:
        raise sheet.error(f"cannot tell which column holds the {data.metric}", "name that column `score`")
    return (candidates or numeric)[0]


def _build_result(sheet: Spreadsheet, points: list[_BaselinePoint]) -> Curve | float:
    """Return the curve of one run's points, or its single score if it has no steps."""
    steps: dict[float | None, float] = {}
    for point in points:
        if point.step in steps or (steps and (point.step is None or None in steps)):
            run_name = " ".join(filter(None, [point.method, point.task and f"on {point.task}"]))
            hint = "keep one, or tell them apart in a column `seed`"
            raise sheet.error(f"a second score of {run_name}", hint, point.row)
        steps[point.step] = point.value
    if None in steps:
        return points[0].value
    return tuple(np.array(sorted(steps.items())).T)
