"""Turn a table into curves: find each metric's rows and its step column.

In a table without steps, the rows may be examples, classes or folds. Its last row is then not the result.
"""

from __future__ import annotations

import bisect
import fnmatch
import itertools
import math
import operator
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from . import curves, name_heuristics
from .curves import Series, rises
from .name_heuristics import HELD_OUT, ROW, counter_rank, guess_label_kind, guess_role
from .table import INDEX_COLUMN, MAX_COLUMNS, Column, Table

MAX_PARTS = 100  # the most curves into which a column of labels splits a metric
_METRIC_NAME_COLUMNS = ("metric", "metric_name", "tag", "name", "key", "variable")
_NO_LABEL = re.compile(r"(checkpoint|ckpt)[^/]*$|\.(pt|pth|zip|h5|keras|pkl|safetensors)$|\d[:-]\d\d[:-]\d")


class TableCurves:
    """Builds the curves of one table. The column `step` is the axis if the table has it and it is a valid one."""

    def __init__(self, table: Table, step: str, errors: dict[str, str]) -> None:
        self.table, self.by_row = table, step == ROW
        self.numbers, self.labels = _sort_columns(table, errors)
        ranked = sorted(filter(counter_rank, self.numbers), key=lambda name: counter_rank(name) or ())
        self.counters = [name for name in ([table.step] if table.step else ranked[:9]) if self._could_count(name)]
        named = [name for name in self.numbers if step and name_heuristics.name_matches(table.prefix + name, step)]
        is_only_metric = table.step and len(self.numbers) == 2 and table.step not in named
        self.user_step = [] if is_only_metric else sorted(named, key=len)[:1]
        self.axes: dict[Any, tuple[str, Any, Any]] = {}  # the axis of each set of rows, which metrics often share

    def _could_count(self, name: str) -> bool:
        """Return whether a counter is no amount, such as the steps of each episode or the epochs that a fold took."""
        if name not in self.numbers:
            return False
        numbers = self.numbers[name].values
        if name_heuristics.is_amount(name):
            is_short_list = len(numbers) <= 10 and any(map(guess_label_kind, self.labels))
            return not is_short_list and 4 * len(curves.find_falls(numbers)) < len(numbers)
        return not (name_heuristics.counts_steps(name) and 0 < max(numbers[-99:]) < 1)  # such as the class in IoU.step

    def build(self) -> Iterator[tuple[str, Series]]:
        """Yield each metric's name and curve. A counter is a metric too, unless it is an axis."""
        table, axes = self.table, {*self.user_step, self.table.step or ROW}
        metrics = self._split_by_name({name: self.numbers[name] for name in self.numbers if name not in self.counters})
        for name, logged in itertools.chain(metrics, ((name, self.numbers[name]) for name in self.counters)):
            column, note = _drop_missing(logged)
            if name in axes or not column.rows:
                continue
            for prefix, series in self._split_by_label(name, column, [] if self.by_row else list(self.labels)):
                axes.add(series.axis)
                facts = table.locations.get(name, ""), table.role, table.is_minor or series.is_minor, table.window
                yield table.prefix + prefix + name, Series(*series.with_notes(note)[:4], *facts)

    def _split_by_name(self, columns: dict[str, Column]) -> Iterable[tuple[str, Column]]:
        """Split columns by a column that names each row's metric, and by one with roles such as `train` and `val`."""
        values = [columns[name] for name in columns if name.lower() == "value"]
        for name, column in list(self.labels.items()):
            if values and name.lower() in _METRIC_NAME_COLUMNS and len(set(column.values)) <= MAX_COLUMNS:
                groups = _group_rows(column.rows, self.labels.pop(name).values)
                columns = {label: values[0].select(rows) for label, rows in groups.items()}
                break
        for name, column in self.labels.items():
            distinct = set(column.values)
            roles = list(filter(None, map(guess_role, map(str, distinct)))) if len(distinct) < 10 else []
            if len(roles) > 1 and not set(roles).isdisjoint(HELD_OUT):
                rows = range(self.table.length)
                parts = itertools.product(_group_rows(rows, self.labels.pop(name).at(rows, "")).items(), columns)
                return ((f"{role}/{key}".lstrip("/"), columns[key].select(rows)) for (role, rows), key in parts)
        return columns.items()

    def _split_by_label(self, name: str, column: Column, labels: list[str]) -> Iterable[tuple[str, Series]]:
        """Return a metric's curve, or else its parts for a column such as `fold`, with their total or their mean."""
        axis, steps, _ = self._choose_axis(name, column.rows)
        steps = steps if labels and axis != ROW and min(steps) < max(steps) else ()
        for label in labels:
            if label == INDEX_COLUMN and str not in map(type, self.labels[label].at(column.rows)):
                continue  # it only numbers these rows
            kind = "group" if label == INDEX_COLUMN else guess_label_kind(label)
            groups = _find_parts(kind, column.rows, self.labels[label], steps) if label != name else {}
            total = name_heuristics.find_total_label(groups) if kind or len(groups) <= MAX_PARTS else None
            if groups and (total or (kind != "example" and len(groups) <= MAX_PARTS)):
                others = labels[labels.index(label) + 1 :]
                kept = groups if len(groups) <= MAX_PARTS else [str(total)]
                parts = {key: self._build_part(name, column.select(groups[key]), others) for key in kept}
                return _combine_parts(label, parts, total, may_average=bool(kind or total))
            if groups and not steps:
                note = f"the rows are examples ({label}) and are averaged; --step row keeps them apart"
                return [("", Series(ROW, [0], [sum(column.values) / len(column.values)], (note,)))]
        return [("", self._build_series(name, column))]

    def _build_part(self, name: str, column: Column, labels: list[str]) -> Series:
        series = dict(self._split_by_label(name, column, labels)).get("") or self._build_series(name, column)
        return series._replace(steps=range(len(series.steps))) if series.axis == ROW else series

    def _build_series(self, name: str, column: Column) -> Series:
        axis, steps, episodes = self._choose_axis(name, column.rows)
        if episodes is None:
            return Series(axis, steps, column.values)
        has_step = list(map(math.isfinite, steps))
        kept = [array("d", itertools.compress(cells, has_step)) for cells in (steps, column.values, episodes)]
        may_average = not self.table.is_printed or name_heuristics.guess_meaning(name).kind == "return"
        series = curves.make_curve(axis, kept[0], kept[1], kept[2], may_average)
        return series.with_notes("" if all(has_step) else "values in rows without a step are left out")

    def _choose_axis(self, name: str, rows: Any) -> tuple[str, Any, Any]:
        """Return the axis of these rows, their steps, and their episodes' numbers, which are None if the steps rise."""
        own = [step for glob, step in self.table.own_steps.items() if fnmatch.fnmatchcase(name, glob)][-1:]
        own = [step for step in own if step in self.numbers and rises(self.numbers[step].at(rows))]
        names = [step for step in (*self.user_step, *own, *self.counters) if step != name and not self.by_row]
        key = rows if isinstance(rows, range) else bytes(rows), *names
        if key not in self.axes:
            self.axes[key] = self._find_axis(rows, {step: self.numbers[step].at(rows) for step in names})
        return self.axes[key]

    def _find_axis(self, rows: Any, counters: dict[str, Any]) -> tuple[str, Any, Any]:
        """Choose among the counters that most of these rows have."""
        present = {
            name: len(rows) if math.isfinite(sum(x)) else sum(map(math.isfinite, x)) for name, x in counters.items()
        }
        usable = [name for name in counters if present[name] == max(present.values()) or name in self.user_step]
        for name in filter(present.get, usable):
            steps, others = counters[name], {other: counters[other] for other in usable if other != name}
            if present[name] == len(rows) and rises(steps):
                return name, steps, None
            episodes = next((others[other] for other in others if name_heuristics.counts_episodes(other)), ())
            steps = _count_through_epochs(steps, others.values())
            another_rises = name not in self.user_step and any(map(rises, others.values()))
            if self._is_axis(name, rows, list(filter(math.isfinite, steps)), another_rises, bool(episodes)):
                return name, steps, episodes
        return ROW, range(len(rows)) if self.table.is_printed else rows, None

    def _is_axis(self, name: str, rows: Any, steps: list[float], another_rises: bool, has_episodes: bool) -> bool:
        """Return whether a counter that does not simply rise is the axis."""
        falls, moves = len(curves.find_falls(steps)), sum(map(operator.ne, steps, steps[1:]))
        if falls:  # after a restart, or for each fold
            goes_back = 2 * falls < moves or 3 * len(set(steps)) <= 2 * len(steps) or curves.is_out_of_order(steps)
            return goes_back and not another_rises
        if name in self.user_step or (2 * moves >= len(steps) - 1 and not name_heuristics.is_amount(name)):
            return True
        if another_rises and (name_heuristics.is_amount(name) or not has_episodes):
            return False
        # The episodes of one evaluation are logged together. Evaluations with training between them are not.
        gaps = [later - row for row, later, step, after in zip(rows, rows[1:], steps, steps[1:]) if step == after]
        are_together = 2 * gaps.count(1) >= len(gaps) or has_episodes or self.table.is_printed
        return are_together and (moves > 0 or has_episodes or bool(self.labels))


def _sort_columns(table: Table, errors: dict[str, str]) -> tuple[dict[str, Column], dict[str, Column]]:
    """Return the columns of numbers, and those that may tell rows apart, with groups such as folds first.

    A stray word among a metric's numbers is NaN. If it were dropped, an earlier value could pass for the last one.
    """
    numbers = _mark_divergence(table)
    labels = {name: numbers[name] for name in filter(guess_label_kind, numbers) if not sum(numbers[name].values) % 1}
    for name, words in table.texts.items():
        if name not in numbers:
            labels[name] = words
        elif not counter_rank(name):
            column = numbers.pop(name)
            cells = dict(zip([*column.rows, *words.rows], [*column.values, *words.values]))
            rows = array("q", sorted(cells))
            is_text = len(words.rows) >= len(column.rows) and not name_heuristics.is_score_name(name)
            if name == INDEX_COLUMN or guess_label_kind(name) or is_text:
                labels[name] = Column([cells[row] for row in rows], rows)
            else:
                errors[name] = f"{words.values[0][:40]!r} under {name}, which is not a number and counts as NaN"
                numbers[name] = Column(column.at(rows), rows)
    numbers.pop(INDEX_COLUMN, None)
    return numbers, {name: labels[name] for name in sorted(labels, key=guess_label_kind, reverse=True)}


def _mark_divergence(table: Table) -> dict[str, Column]:
    """Return the columns of numbers. Pandas writes NaN as a blank, so a full column that ends in blanks has diverged.

    So have the validations that end with it. Last rows in which other columns begin, such as a test, do not count.
    """
    numbers, blanks = dict(table.numbers), table.last_blanks
    ended = {name: column.rows for name, column in numbers.items() if blanks.get(name, 0) > column.rows[-1]}
    full = (rows for rows in ended.values() if isinstance(rows, range) and len(rows) > max(2 * rows[0], 1))
    end = max((rows[-1] for rows in full), default=-1)
    for name, rows in ended.items() if all(column.rows[0] <= end for column in numbers.values()) else ():
        if rows[-1] <= end and not counter_rank(name):
            numbers[name] = Column(numbers[name].values + array("d", [math.nan]), array("q", [*rows, blanks[name]]))
    return numbers


def _drop_missing(column: Column) -> tuple[Column, str]:
    """Drop NaN before the first value, and NaN that fills the rows between validations. Other NaN is divergence."""
    if not math.isnan(sum(column.values)):
        return column, ""
    real = [index for index, value in enumerate(column.values) if value == value]
    rows = array("q", map(column.rows.__getitem__, real))
    follows_nan = [later - index > 1 for index, later in zip([-1, *real], real)]
    is_filler = sum(follows_nan) > 1 and 2 * sum(follows_nan[1:-1]) >= len(real) - 2
    if is_filler and column.rows[-1] - rows[-1] < max(map(operator.sub, rows, [column.rows[0] - 1, *rows])):
        return column.select(rows), "the NaN between each two values is read as missing, not as divergence"
    first = real[0] if real else len(column.rows)
    return Column(column.values[first:], column.rows[first:]), ""


def _count_through_epochs(steps: Sequence[float], others: Iterable[Sequence[float]]) -> Sequence[float]:
    """Make a counter cumulative if it starts again whenever another counter, such as the epoch, rises."""
    falls = set(curves.find_falls(steps))
    for epochs in others if falls and math.isfinite(sum(steps)) else ():
        starts = [index for index in range(1, len(epochs)) if epochs[index] > epochs[index - 1]]
        if len(starts) + 1 < len(epochs) and 2 * len(falls.intersection(starts)) > len(starts):
            length = max(steps) + (0 if min(steps) else min(filter(None, steps)))
            places = {epoch: place for place, epoch in enumerate(sorted(set(epochs)))}
            return array("d", (step + length * places.get(epoch, math.nan) for epoch, step in zip(epochs, steps)))
    return steps


def _group_rows(rows: Iterable[int], labels: Sequence[Any]) -> dict[str, Sequence[int]]:
    """Return the rows of each label. Labels that differ only in case get their first spelling."""
    texts = {label: label if isinstance(label, str) else format(label, ".15g") for label in dict.fromkeys(labels)}
    spellings: dict[str, str] = {}
    names = {label: spellings.setdefault(text.lower(), text) for label, text in texts.items()}
    groups: dict[str, Any] = defaultdict(lambda: array("q"))
    for row, label in zip(rows, labels):
        groups[names.get(label, "nan")].append(row)
    return groups


def _find_parts(kind: str, rows: Sequence[int], labels: Column, steps: Sequence[float]) -> dict[str, Sequence[int]]:
    """Return the rows of each label, if the labels tell apart what would otherwise be taken for one curve."""
    if steps and rises(steps):
        return {}
    cells = labels.at(rows)
    distinct = set(cells)
    if len(distinct) < 2 or any(cell != cell for cell in distinct) or _NO_LABEL.search(str(cells[0])):
        return {}
    repeats_steps = 3 * len(set(steps)) <= 2 * len(steps)
    is_remark = len(distinct) == len(cells) and (steps or len({re.sub(r"\d", "", str(cell)) for cell in cells}) == 1)
    if not kind and (is_remark or not repeats_steps):
        return {}
    return _group_rows(rows, cells) if repeats_steps or len(distinct) <= MAX_PARTS else {}


def _combine_parts(
    label: str, parts: dict[str, Series], total: str | None, may_average: bool
) -> Iterator[tuple[str, Series]]:
    """Yield the part that is labelled as the total, or else the mean of the parts' latest values, and each part."""
    kept = [part for key, part in parts.items() if not name_heuristics.is_spread_label(key)]
    may_average = may_average and (bool(total) or len(set(map(guess_role, parts))) == 1)  # not `val` with `tr`
    if total:
        yield "", parts[total].with_notes(f"the rows of {label} {total!r} are used as the total")
    elif may_average and len({part.axis for part in kept}) == 1:
        steps = sorted(set().union(*(part.steps for part in kept)))
        latest = ([p.values[bisect.bisect(p.steps, step) - 1] for p in kept if p.steps[0] <= step] for step in steps)
        note = f"the metric is the mean over {label} of the latest values; each {label} is a metric too"
        yield "", Series(kept[0].axis, steps, [sum(values) / len(values) for values in latest], (note,))
    for key, part in parts.items():
        yield f"{label}={key}/", part._replace(is_minor=may_average)
