"""The file of `--baseline`: scores or curves that others reported, as runs."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from htsweep.progress import log
from htsweep.results.curves import Curve
from htsweep.results.dataset import Dataset
from htsweep.results.given import spreadsheet
from htsweep.results.given.spreadsheet import Spreadsheet
from htsweep.results.given.task_names import TaskNames
from htsweep.results.runs import SWEEP, Key
from htsweep.units import plural
from htsweep.worker.metrics import vocabulary

_SEED = re.compile(r"(seed|run|trial)[-_ #]*\d+", re.I)
_SPREAD = {"std", "stdev", "stddev", "stderr", "dev", "err", "sd", "se", "sem", "ci", "95", "low", "high"}
_MEAN = re.compile(r"(?<=\S)[-_ (]+(mean|avg)\)?$", re.I)
_SUMMARIES = ("total", "mean", "average", "avg")


class Run(NamedTuple):
    method: str
    task: Key
    seed: int
    result: Curve | float


class _Point(NamedTuple):
    row: int
    method: str
    task: str | None  # None if the file names no tasks
    seed: str
    step: float | None
    value: float


def read(file: str, data: Dataset) -> list[Run]:
    """Those on the tasks that `data` has."""
    sheet, tasks = spreadsheet.read(file), TaskNames(data)
    points = list(_points(sheet, _columns(sheet, data, tasks), tasks))
    typed = [point.task for point in points if point.task is not None]
    if not typed and len(tasks.names) > 1:
        raise sheet.error("no column says which task a score is of", f"add one, called {' and '.join(data.tasks)}")
    found: dict[str | None, Key | None] = {name: tasks.find(name) for name in set(typed)}
    found[None] = next(iter(tasks.names))
    runs: dict[tuple[str, Key], dict[str, list[_Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        if point.task == "":
            raise sheet.error("this row names no task", "fill in the cell", point.row)
        if (task := found[point.task]) is None:
            continue
        if point.row in sheet.short:
            raise sheet.error("this row has too few cells", "write - where there is no score", point.row)
        runs[point.method, task][point.seed].append(point)
    strangers = tasks.strangers(typed)
    if not runs:
        hint = "spell them as `htsweep table` does" if data.tasks else "say which parameter is the task, with --task"
        raise sheet.error(f"it has no score for a task of {data.title}, only for {strangers or 'none'}", hint)
    if strangers:
        log.warning(f"left out of {file}, as {data.title} has no such task: {strangers}")
    return [
        Run(method, task, seed, _result(sheet, own))
        for (method, task), seeds in runs.items()
        for seed, own in enumerate(seeds.values())
    ]


class _Columns(NamedTuple):
    """What a file's columns are. One holds the scores; or, as papers print them, each task, method or seed has one."""

    tasks: list[str]
    method: str | None
    seed: str | None
    step: str | None
    scores: list[str]
    each_is: Literal["task", "method", "seed", ""]


def _columns(sheet: Spreadsheet, data: Dataset, tasks: TaskNames) -> _Columns:
    of_tasks, seed = tasks.columns(sheet), sheet.called("seed", "run", "trial", "repeat")
    rest = [name for name in sheet.columns if name not in (*of_tasks, seed)]
    counters = {name: rank for name in rest if (rank := vocabulary.counter_rank(name)) and sheet.is_numeric(name)}
    rest = [name for name in rest if name not in counters]
    method = _method_column(sheet, rest)
    numeric = [name for name in rest if name != method and sheet.is_numeric(name)]
    numeric = [name for name in numeric if not _is_a_spread(name, numeric)]
    found = _Columns(of_tasks, method, seed, min(counters, key=counters.__getitem__, default=None), numeric, "")
    if not of_tasks and any(map(tasks.find, numeric)):
        return found._replace(each_is="task")
    if seeds := [name for name in numeric if _SEED.fullmatch(name)]:
        return found._replace(scores=seeds, each_is="seed")
    if method is None and not any(map(_names_a_score, numeric)):
        return found._replace(each_is="method")
    return found._replace(scores=[_score_column(sheet, numeric, data)])


def _points(sheet: Spreadsheet, columns: _Columns, tasks: TaskNames) -> Iterator[_Point]:
    """A row that sums up others is passed over. A NaN is part of a curve, and no score by itself."""
    numbers = sheet.numbers([*columns.scores, *filter(None, [columns.step])])
    blank = [""] * len(sheet.lines)
    absent: list[Any] = [None] * len(sheet.lines)
    of_rows = zip(
        blank if columns.method is None else _filled(sheet.columns[columns.method]),
        tasks.of_rows(sheet, columns.tasks) if columns.tasks else absent,
        sheet.columns[columns.seed] if columns.seed else blank,
        numbers[columns.step] if columns.step else absent,
    )
    gaps = []
    for row, (method, task, seed, step) in enumerate(of_rows):
        for name in () if _sums_up(method, seed) else columns.scores:
            value, own = numbers[name][row], {columns.each_is: _MEAN.sub("", name)} if columns.each_is else {}
            if value is None or (step is None and not math.isfinite(value)):
                gaps.append(sheet.lines[row])
            else:
                yield _Point(
                    row,
                    own.get("method", method or Path(sheet.file).stem),
                    own.get("task", task),
                    own.get("seed", seed),
                    step,
                    value,
                )
    if gaps:
        log.info(f"{sheet.file} has {plural(len(gaps), 'cell')} without a score, as on line {gaps[0]}")


def _filled(cells: list[str]) -> list[str]:
    """Each row's method, as it was first spelled. A merged cell is saved in its first row alone."""
    spellings: dict[str, str] = {}
    names = [""]
    for cell in cells:
        plain = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        names.append(spellings.setdefault(plain, cell) if cell else names[-1])
    return names[1:]


def _sums_up(method: str, seed: str) -> bool:
    return method.lower() in _SUMMARIES or seed.lower() in (*_SUMMARIES, "all", "std", "sd", "median", "min", "max")


def _method_column(sheet: Spreadsheet, names: list[str]) -> str | None:
    """By its heading; else the first column, if it holds words."""
    worded = [name for name in names if not sheet.is_numeric(name) and any(sheet.columns[name])]
    named = [name for name in names if vocabulary.names_a_method("-".join(name.split()))]
    named += [name for name in worded if name.lower() in (SWEEP, "name", "label", "baseline")]
    return next(iter(named or [name for name in list(sheet.columns)[:1] if name in worded]), None)


def _is_a_spread(name: str, columns: list[str]) -> bool:
    """As `DQN std` is beside `DQN`, and `std` beside `score`."""
    words = vocabulary.words(name)
    stem = tuple(word for word in words if word not in _SPREAD)
    others = [other for other in columns if other != name]
    if stem == words:
        return False
    return any(vocabulary.words(_MEAN.sub("", other)) == stem if stem else _names_a_score(other) for other in others)


def _names_a_score(name: str) -> bool:
    return vocabulary.says_nothing(name) or vocabulary.kind(name) in ("return", "merit", "loss")


def _score_column(sheet: Spreadsheet, numeric: list[str], data: Dataset) -> str:
    own = [name for name in numeric if vocabulary.is_called(data.metric, name)]
    names = [data.metric_label, "score", "mean", "value"]
    found = own or [name for name in filter(None, map(sheet.called, names)) if name in numeric]
    if not found and len(numeric) != 1:
        raise sheet.error(f"cannot tell which column holds the {data.metric}", "call that one `score`")
    return (found or numeric)[0]


def _result(sheet: Spreadsheet, points: list[_Point]) -> Curve | float:
    steps: dict[float | None, float] = {}
    for point in points:
        if point.step in steps or (steps and (point.step is None or None in steps)):
            twice = " ".join(filter(None, [point.method, point.task and f"on {point.task}"]))
            raise sheet.error(
                f"a second score of {twice}", "keep one, or tell them apart in a column `seed`", point.row
            )
        steps[point.step] = point.value
    if None in steps:
        return points[0].value
    return tuple(np.array(sorted(steps.items())).T)
