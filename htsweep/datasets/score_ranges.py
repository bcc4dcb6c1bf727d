"""Read the file of `--normalize`, which has each task's low and high score."""

from __future__ import annotations

import math
from pathlib import Path
from statistics import median

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import GroupKey, group_by
from htsweep.analysis.scores import Scale
from htsweep.datasets import user_csv
from htsweep.datasets.user_csv import Spreadsheet, TaskMatcher
from htsweep.model.errors import HtsweepError, closest_match
from htsweep.util.console import log
from htsweep.worker.metrics.name_heuristics import split_words

_LOW = {"low", "lower", "min", "minimum", "random", "worst"}
_HIGH = {"high", "upper", "max", "maximum", "human", "expert", "best"}
_SUSPICIOUS_SCORE = 50  # a larger normalised score gets a warning
_HEADER = ("task", "low", "high")


def read_score_ranges(file: str, data: Dataset) -> Scale:
    """Return the scale that a file defines. Every task of `data` must have a row."""
    if not Path(file).is_file():
        raise HtsweepError(f"there is no file {file!r} to normalise by", "give `minmax`, or a CSV of task, low, high")
    if not data.task_params:
        hint = "name the task parameter with --task PARAM"
        raise HtsweepError(f"no parameter of {data.title} is named like a task", hint)
    sheet, tasks = user_csv.read_spreadsheet(file, _HEADER), TaskMatcher(data)
    columns = tasks.find_columns(sheet) or list(sheet.columns)[:1]
    row_tasks = tasks.read_names(sheet, columns)
    pairs = zip(*sheet.parse_numbers(_find_range_columns(sheet, columns)).values())
    ranges: dict[GroupKey, tuple[float, float]] = {}
    for row, (name, (low, high)) in enumerate(zip(row_tasks, pairs)):
        if (task := tasks.find(name)) is None:
            continue
        if low is None or high is None or not _is_valid_range(low, high, data):
            raise sheet.error(f"{name} needs a low score, and a high one above it", "fix that row", row)
        score_range = min(low, high), max(low, high)
        if ranges.setdefault(task, score_range) != score_range:
            raise sheet.error(f"{name} has a different range on an earlier line", "keep one of the two rows", row)
    if missing := [tasks.names[task] for task in group_by(data.runs, data.task_params) if task not in ranges]:
        closest = closest_match(missing[0], [name for name in row_tasks if tasks.find(name) is None])
        rename = f"the file has {closest!r}; fix that name, or " if closest else ""
        hint = f"{rename}add a row, or leave the task out with -w"
        raise sheet.error(f"there is no row for {notes.short_list(missing)}", hint)
    if unknown := tasks.describe_unknown(row_tasks):
        log.info(f"{file} has tasks that are not in {data.title}: {unknown}")
    scale = Scale(Path(file).name, ranges)
    _warn_if_out_of_range(scale, data, tasks)
    return scale


def _warn_if_out_of_range(scale: Scale, data: Dataset, tasks: TaskMatcher) -> None:
    """Warn of scores far outside their range, as when 1.000 means a thousand or the file is for another metric."""
    scores = scale.apply(data.scores, data.task_params, data.direction.lower)
    by_task = group_by(scores, data.task_params)
    far = [task for task, runs in by_task.items() if median(abs(scores[run]) for run in runs) > _SUSPICIOUS_SCORE]
    if far:
        names = notes.short_list([tasks.names[task] for task in far])
        problem = f"most scores of {names} are over {_SUSPICIOUS_SCORE} times the range in {scale.file}"
        log.warning(f"{problem}; is that right?")


def _is_valid_range(low: float, high: float, data: Dataset) -> bool:
    """Return whether two scores form a range. For a loss, `low` may be the smaller number or the worse score."""
    return math.isfinite(high - low) and (low < high or (low > high and data.direction.lower))


def _find_range_columns(sheet: Spreadsheet, task_columns: list[str]) -> list[str]:
    """Find the low and high columns by their names, or else take the only two numeric columns."""
    numeric = [name for name in sheet.columns if name not in task_columns and sheet.is_numeric(name)]
    low = [name for name in numeric if _LOW.intersection(split_words(name))]
    high = [name for name in numeric if _HIGH.intersection(split_words(name))]
    if len(low) == len(high) == 1 and low != high:
        return low + high
    if len(numeric) != 2:
        raise sheet.error("cannot tell which columns hold the low and the high score", "call them task, low and high")
    return numeric
