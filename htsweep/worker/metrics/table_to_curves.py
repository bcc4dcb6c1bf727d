"""Turn a table into curves: find each metric's rows and its step column.

In a table without steps, the rows may be examples, classes or folds. Its last row is then not the result.
"""

from __future__ import annotations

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
_MAX_COUNTERS = 10
_METRIC_NAME_COLUMNS = ("metric", "metric_name", "tag", "name", "key", "variable")
_CHECKPOINT_OR_TIME = re.compile(r"(checkpoint|ckpt)[^/]*$|\.(pt|pth|zip|h5|keras|pkl|safetensors)$|\d:\d\d")


def extract_curves(table: Table, step: str, errors: dict[str, str]) -> dict[str, Series]:
    """Return a curve for each metric. The column `step` is the axis if the table has it and it is a valid one."""
    found = {}
    for name, series in _TableCurves(table, step, errors).build():
        location = table.locations.get(name, "")
        is_minor = table.is_minor or series.is_minor
        found[table.prefix + name] = Series(*series[:5], location, table.role, is_minor, table.window)
    return found


def _group_rows(rows: Iterable[int], labels: Iterable[Any]) -> dict[str, Sequence[int]]:
    groups: dict[Any, Any] = defaultdict(lambda: array("q"))
    for row, label in zip(rows, labels):
        groups[label].append(row)
    return {label if isinstance(label, str) else format(label, "g"): rows for label, rows in groups.items()}


class _TableCurves:
    """Builds the curves of one table."""

    def __init__(self, table: Table, step: str, errors: dict[str, str]) -> None:
        self.table, self.step = table, step
        self.numbers = dict(table.numbers)
        self.labels: dict[str, Column] = {}  # the columns that may tell rows apart
        for name in table.texts:
            self._classify_text(name, errors)
        self.numbers.pop(INDEX_COLUMN, None)
        labels = {**{name: column for name, column in self.numbers.items() if _are_labels(name, column)}, **self.labels}
        self.labels = {
            name: labels[name] for name in sorted(labels, key=guess_label_kind, reverse=True)
        }  # groups first
        named = [name for name in self.numbers if step and name_heuristics.name_matches(table.prefix + name, step)]
        named = named if len(self.numbers) > 2 or not table.step or table.step in named else []  # it is the only metric
        self.user_step = step if step in named else next(iter(named), "")
        self.counters = [table.step] if table.step and table.step in self.numbers else self._find_counters()
        self.axes: dict[Any, Any] = {}  # the result of `_choose_axis`, which metrics on the same rows share
        self.diverged = self._find_diverged_rows() if table.last_blanks else {}

    def _classify_text(self, name: str, errors: dict[str, str]) -> None:
        """Keep a column with words as labels, or else as a metric in which they are NaN.

        If a stray word were dropped, an earlier value could be mistaken for the last one.
        """
        words, numbers = self.table.texts[name], self.numbers.get(name)
        if not numbers:
            self.labels[name] = words
        elif not counter_rank(name):
            cells = dict(zip(itertools.chain(numbers.rows, words.rows), itertools.chain(numbers.values, words.values)))
            rows = array("q", sorted(cells))
            if name == INDEX_COLUMN or guess_label_kind(name) or len(words.rows) >= len(numbers.rows):
                self.labels[name] = Column([cells[row] for row in rows], rows)
                del self.numbers[name]
            else:
                errors.setdefault(
                    name, f"{words.values[0][:40]!r} under {name}, which is not a number and counts as NaN"
                )
                self.numbers[name] = Column(numbers.at(rows), rows)

    def _find_counters(self) -> list[str]:
        """Return the columns whose name and numbers could be those of a step, the most likely first."""
        names = sorted(filter(counter_rank, self.numbers), key=lambda name: counter_rank(name) or ())
        return [name for name in names[:_MAX_COUNTERS] if self._could_count(name, self.numbers[name].values)]

    def _could_count(self, name: str, numbers: Sequence[float]) -> bool:
        if name_heuristics.is_amount(name):  # such as the steps of each episode, or the epochs that each fold took
            is_short_list = len(numbers) <= 10 and any(map(guess_label_kind, self.labels))
            if is_short_list or 4 * len(curves.find_falls(numbers)) >= len(numbers):
                return False
        is_whole = not any(number % 1 > 0 for number in numbers[:20])
        return is_whole or not name_heuristics.counts_steps(name) or curves.is_on_grid(numbers)

    def build(self) -> Iterator[tuple[str, Series]]:
        """Yield each metric's name and curve. A counter is a metric too, unless it is an axis."""
        axes = {self.user_step, self.table.step} - {""}
        metrics = self._split_by_name([name for name in self.numbers if name not in self.counters])
        counters = ((name, self.numbers[name]) for name in self.counters if name not in axes)
        for name, logged in itertools.chain(metrics, counters):
            column, notes = _drop_missing(logged)
            if name not in axes and column.rows:
                for prefix, series in self._split_by_label(name, column, list(self.labels)):
                    axes.add(series.axis)
                    yield prefix + name, series.with_notes(*notes)

    def _split_by_name(self, names: list[str]) -> Iterable[tuple[str, Column]]:
        """Split columns by a column that names each row's metric, and by one with roles such as `train` and `val`."""
        columns = {name: self._with_divergence(name) for name in names}
        value = next((name for name in names if name.lower() == "value"), "")
        for name, column in self.labels.items() if value else ():
            if name.lower() in _METRIC_NAME_COLUMNS and len(set(column.values)) <= MAX_COLUMNS:
                groups = _group_rows(column.rows, self.labels.pop(name).values)
                columns = {label: columns[value].select(rows) for label, rows in groups.items()}
                break
        for name, column in self.labels.items():
            if _are_roles(set(column.values)):
                all_rows = range(self.table.length)
                groups = _group_rows(all_rows, self.labels.pop(name).at(all_rows, ""))
                parts = itertools.product(groups.items(), columns.items())
                return ((f"{role}/{key}".lstrip("/"), whole.select(rows)) for (role, rows), (key, whole) in parts)
        return columns.items()

    def _find_diverged_rows(self) -> dict[str, Sequence[int]]:
        """Return the empty cells that mean NaN, as pandas writes it: those at later steps than a full column's end.

        The validations beside such a column have diverged too. A last row that starts other columns does not count.
        """
        steps = self.numbers[self.counters[0]].at if self.counters else list
        latest_start = max((column.rows[0] for column in self.numbers.values()), default=0)
        ends = {}
        for name, column in self.numbers.items():
            last = column.rows[-1]
            after = range(last + 1, self.table.last_blanks.get(name, 0) + 1)
            if after and len(column.rows) > 1 and latest_start <= last and not self._has_later_column(last):
                later = [row for row, step in zip(after, steps(after)) if step > steps([last])[0]]
                if len(later) >= max(map(operator.sub, column.rows[1:], column.rows)):
                    ends[name] = later
        is_full = (len(rows) == rows[-1] - rows[0] + 1 > 2 * rows[0] for rows in (self.numbers[n].rows for n in ends))
        return dict(ends) if any(is_full) else {}

    def _has_later_column(self, row: int) -> bool:
        """Return whether a column that is empty in this row has a later value."""
        return any(column.rows[-1] > row and not column.select([row]).rows for column in self.numbers.values())

    def _with_divergence(self, name: str) -> Column:
        column, rows = self.numbers[name], self.diverged.get(name)
        if not rows:
            return column
        return Column(column.values + array("d", [math.nan]) * len(rows), array("q", [*column.rows, *rows]))

    def _split_by_label(self, name: str, column: Column, labels: list[str]) -> Iterable[tuple[str, Series]]:
        """Return a metric's curve, or else its parts for a column such as `fold`, with their total or their mean."""
        if self.step == ROW:
            return [("", self._build_series(name, column))]
        axis = self._moving_axis(name, column.rows)
        for label in (label for label in labels if label != name):
            kind = "group" if label == INDEX_COLUMN else guess_label_kind(label)
            groups = self._find_parts(label, kind, column.rows, axis)
            total = name_heuristics.find_total_label(groups) if kind or len(groups) <= MAX_PARTS else None
            if groups and (total or (kind != "example" and len(groups) <= MAX_PARTS)):
                parts = self._build_parts(name, column, groups, total, [other for other in labels if other != label])
                return _combine_parts(label, parts, total, may_average=bool(kind or total))
            if groups and not axis:
                return [("", _average_examples(label, column, groups))]
        if not axis and name_heuristics.has_predictions((*self.numbers, *self.labels)):
            return [("", _average_examples("predictions", column, {}))]
        return [("", self._build_series(name, column))]

    def _moving_axis(self, name: str, rows: Sequence[int]) -> str:
        """Return the axis of these rows, or "" if they have no steps, or all the same step."""
        axis, steps, _ = self._choose_axis(name, rows)
        return axis if axis != ROW and any(step != steps[0] for step in steps) else ""

    def _build_parts(
        self, name: str, column: Column, groups: dict[str, Sequence[int]], total: str | None, labels: list[str]
    ) -> dict[str, Series]:
        """Return a curve for each group of rows, or only for the total if there are too many."""
        parts = {}
        for key in groups if len(groups) <= MAX_PARTS else [total or ""]:
            part = column.select(groups[key])
            series = dict(self._split_by_label(name, part, labels)).get("") or self._build_series(name, part)
            parts[key] = (
                series._replace(steps=range(len(series.steps)), span=len(series.steps)) if series.span else series
            )
        return parts

    def _find_parts(self, label: str, kind: str, rows: Sequence[int], axis: str) -> dict[str, Sequence[int]]:
        """Return the rows of each label, if the labels tell apart what would otherwise be taken for one curve."""
        if axis and rises(self.numbers[axis].at(rows)) and "fold" not in label.lower():
            return {}
        cells = self.labels[label].at(rows, math.nan)
        distinct = set(cells)
        if len(distinct) < 2 or any(cell != cell for cell in distinct) or _CHECKPOINT_OR_TIME.search(str(cells[0])):
            return {}
        if not kind and len(distinct) == len(cells) and len({re.sub(r"\d", "", str(cell)) for cell in cells}) == 1:
            return {}  # dates or numbered files
        groups = _group_rows(rows, cells)
        if axis and len(groups) <= MAX_PARTS:  # a label for only part of a training is no reason to split it
            steps = self.numbers[axis].at(rows)
            repeats_steps = 3 * len(set(steps)) <= 2 * len(steps) and (bool(kind) or len(groups) < len(rows))
            return groups if repeats_steps or (kind == "group" and "seed" not in label.lower()) else {}
        return groups

    def _build_series(self, name: str, column: Column) -> Series:
        """Return the curve of a column over the best valid counter, or else over the row numbers."""
        axis, steps, episodes = self._choose_axis(name, column.rows)
        if axis == ROW:
            unused = [counter for counter in self._find_counters() if counter != name and self.step != ROW]
            notes = [f"row numbers are used, since {counter} does not rise like a step" for counter in unused[:1]]
            return Series(ROW, column.rows, column.values, tuple(notes), self.table.length)
        if episodes is None:
            return Series(axis, steps, column.values)
        has_step = list(map(math.isfinite, steps))
        steps, values, episodes = (
            array("d", itertools.compress(x, has_step)) for x in (steps, column.values, episodes)
        )
        series = curves.make_curve(axis, steps, values, episodes, any_order=self.table.any_order)
        return series if all(has_step) else series.with_notes("values in rows without a step are left out")

    def _choose_axis(self, name: str, rows: Sequence[int]) -> tuple[str, Sequence[float], Sequence[float] | None]:
        """Return the axis of these rows, their steps, and their episodes' numbers, which are None if the steps rise."""
        own = [step for glob, step in self.table.own_steps.items() if fnmatch.fnmatchcase(name, glob)][-1:]
        named = [step for step in (self.user_step, *own) if step and step in self.numbers and step != name]
        shared = [counter for counter in self.counters if counter != name]
        key = rows if isinstance(rows, range) else bytes(rows), *named, *shared  # type: ignore[arg-type]
        if key not in self.axes:
            self.axes[key] = self._find_axis(rows, [] if self.step == ROW else [*named, *shared], own)
        return self.axes[key]  # type: ignore[no-any-return]

    def _find_axis(self, rows: Sequence[int], names: list[str], own: list[str]) -> tuple[str, Any, Any]:
        counters = {name: self.numbers[name].at(rows) for name in names}
        missing = {name: 0 if math.isfinite(sum(steps)) else _count_missing(steps) for name, steps in counters.items()}
        fewest = min(missing.values(), default=0)
        counters = {
            name: steps
            for name, steps in counters.items()
            if missing[name] < len(rows) and (missing[name] == fewest or name == self.user_step)
        }
        for name, steps in counters.items():
            if not missing[name] and rises(steps):
                return name, steps, None
            others = {other: counters[other] for other in counters if other != name}
            episodes = next((others[other] for other in others if name_heuristics.counts_episodes(other)), ())
            steps = _count_through_epochs(steps, others.values())
            if name not in own and self._is_axis(name, rows, steps, others, bool(episodes)):
                return name, steps, episodes
        return ROW, rows, None

    def _is_axis(self, name: str, rows: Sequence[int], steps: Any, others: dict[str, Any], has_episodes: bool) -> bool:
        """Return whether a counter that does not simply rise is the axis."""
        is_named = name == self.user_step
        rows, steps = list(itertools.compress(rows, map(math.isfinite, steps))), list(filter(math.isfinite, steps))
        falls, moves = len(curves.find_falls(steps)), sum(map(operator.ne, steps, steps[1:]))
        another_rises = not is_named and any(map(rises, others.values()))
        if falls:
            goes_back = 2 * falls < moves or curves.is_out_of_order(steps) or 3 * len(set(steps)) <= 2 * len(steps)
            return (goes_back or self.table.any_order) and not another_rises
        if is_named or moves == len(steps) - 1:
            return True
        if another_rises and (name_heuristics.is_amount(name) or not (has_episodes or 2 * moves >= len(steps))):
            return False
        # The episodes of one evaluation are logged together. Evaluations with training between them are not.
        is_still = 2 * moves < len(steps) and self._has_training_between(rows, steps)
        return not is_still and (moves > 0 or has_episodes or bool(self.labels))

    def _has_training_between(self, rows: Sequence[int], steps: Sequence[float]) -> bool:
        """Return whether the main counter changes in the other rows between two of these that have the same step."""
        main = self.numbers[self.counters[0]] if self.counters else Column(array("d"))
        pairs = (
            (row, later) for row, later, a, b in zip(rows, rows[1:], steps, steps[1:]) if a == b and later > row + 1
        )
        return any(len(set(main.select(range(row, later + 1)).values)) > 1 for row, later in itertools.islice(pairs, 9))


def _are_labels(name: str, column: Column) -> bool:
    return bool(guess_label_kind(name)) and not any(value % 1 for value in column.values)


def _are_roles(labels: set[Any]) -> bool:
    """Return whether labels such as `train` and `val` mark the rows of evaluations. `valid` and `invalid` do not."""
    short = [label for label in labels if isinstance(label, str)] if len(labels) <= MAX_PARTS else []
    roles = [guess_role(label) for label in short if guess_role(label) and len(name_heuristics.split_words(label)) <= 2]
    return len(roles) > 1 and not set(roles).isdisjoint(HELD_OUT)


def _count_missing(steps: Sequence[float]) -> int:
    return len(steps) - sum(map(math.isfinite, steps))


def _drop_missing(column: Column) -> tuple[Column, list[str]]:
    """Drop NaN before the first value, and NaN that fills the rows between validations. Other NaN is divergence."""
    if not math.isnan(sum(column.values)):
        return column, []
    real = [index for index, value in enumerate(column.values) if value == value]
    rows = array("q", map(column.rows.__getitem__, real))
    gaps = [later - row - 1 for row, later in zip([column.rows[0] - 1, *rows], rows)]
    filled = [later - index > 1 for index, later in zip([-1, *real], real)]
    is_filler = sum(filled) > 1 and 2 * sum(filled[1:-1]) >= len(filled) - 2
    if is_filler and column.rows[-1] - rows[-1] <= max(gaps):
        return column.select(rows), ["the NaN between each two values is read as missing, not as divergence"]
    first = real[0] if real else len(column.rows)
    return Column(column.values[first:], column.rows[first:]), []


def _count_through_epochs(steps: Sequence[float], others: Iterable[Sequence[float]]) -> Sequence[float]:
    """Make a counter cumulative if it starts again whenever another counter, such as the epoch, rises."""
    falls = set(curves.find_falls(steps))
    for outer in others if falls and math.isfinite(sum(steps)) else ():
        starts = [index for index in range(1, len(outer)) if outer[index] > outer[index - 1]]
        if len(starts) + 1 < len(outer) and 2 * len(falls.intersection(starts)) > len(starts):
            distinct = sorted(set(steps))
            stride = min(map(operator.sub, distinct[1:], distinct)) if distinct[0] == 0 else 0
            lengths = dict.fromkeys(sorted(set(outer)), 0.0)
            for epoch, step in zip(outer, steps):
                lengths[epoch] = max(lengths[epoch], step + stride)
            before = dict(zip(lengths, itertools.accumulate([0, *lengths.values()])))
            return array("d", (step + before[epoch] for epoch, step in zip(outer, steps)))
    return steps


def _average_examples(label: str, column: Column, groups: dict[str, Sequence[int]]) -> Series:
    spreads = {row for key in groups if name_heuristics.is_spread_label(key) for row in groups[key]}
    values = [value for row, value in zip(column.rows, column.values) if row not in spreads] or [math.nan]
    note = f"the rows are examples ({label}) and are averaged; --step row keeps them apart"
    return curves.series_over_rows([sum(values) / len(values)]).with_notes(*[note] * (len(values) > 1))


def _combine_parts(
    label: str, parts: dict[str, Series], total: str | None, may_average: bool
) -> Iterator[tuple[str, Series]]:
    """Yield the part that is labelled as the total, or else the mean of the parts, and then each part."""
    averaged = [part for key, part in parts.items() if not name_heuristics.is_spread_label(key)]
    if total:
        yield "", parts[total].with_notes(f"the rows of {label} {total!r} are used as the total")
    elif may_average and len({part.axis for part in averaged}) == 1:
        note = f"the metric is the mean over {label} of the latest values; each {label} is a metric too"
        yield "", curves.average_curves(averaged).with_notes(note)
    for key, part in parts.items():
        yield f"{label}={key}/", part._replace(is_minor=may_average)
