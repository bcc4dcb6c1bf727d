"""Turn a raw table into curves: decide which rows form one curve, and which columns may be its steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from htsweep.results import axes
from htsweep.results.curves import ROW, Array, Series, counted
from htsweep.results.gaps import Gaps
from htsweep.results.listings import MAX_PARTS, Listing, has_a_row_for_each
from htsweep.results.sheets import MAX_COLUMNS, Column, Sheet
from htsweep.worker.metrics import vocabulary

_MAX_COUNTERS = 100


def series_of(table: Sheet, path: str, step: str = "") -> dict[str, Series]:
    """Return a curve for each metric. The column `step` is the axis if the table has it and it is a valid one."""
    curves: dict[str, Series] = {}
    for part in _parts(replace(table, moments=_moments(table))):
        role = vocabulary.role(f"{path.rpartition('/')[2]}/{part.prefix}")
        curves |= {part.prefix + name: series for name, series in _Curves(part, role, step).all()}
    return curves


def _counters(table: Sheet) -> list[str]:
    """Return the columns whose name and numbers could be a step's, the most likely first."""
    ranks, is_listing = {}, has_a_row_for_each(table)
    for name, column in table.numbers.items():
        if rank := vocabulary.counter_rank(name):
            numbers = column.values[np.isfinite(column.values)]
            if is_listing and (vocabulary.is_an_amount(name) or not axes.can_count(numbers)):
                continue  # such as the number of epochs that each fold took
            if not vocabulary.counts_steps(name) or not (numbers % 1).any() or axes.on_a_grid(numbers):
                ranks[name] = rank
    return sorted(ranks, key=ranks.__getitem__)[:_MAX_COUNTERS]


def _paired(table: Sheet, counters: list[str]) -> dict[str, str]:
    """Map each metric that has its own step column to that column, unless the table has a shared counter."""
    proposed = vocabulary.own_counters(table.numbers)
    if table.own_step or any(name not in proposed for name in counters):
        return {}
    return {name: counter for name, counter in proposed.items() if _counts_up(table.numbers[counter].values)}


def _counts_up(numbers: Array) -> bool:
    return len(numbers) > 1 and not (numbers % 1).any() and bool((np.diff(numbers) > 0).all())


def _moves_like_a_step(steps: Array) -> bool:
    steps = steps[np.isfinite(steps)]
    return len(set(steps)) > 1 and axes.can_count(steps)


def _moments(table: Sheet) -> Array | None:
    """Return, for each row, how often the most likely counter has changed before that row."""
    if table.own_step or not (counters := _counters(table)):
        return None
    column, changes = table.numbers[counters[0]], np.zeros(table.length, int)
    changes[column.rows[1:]] = np.diff(column.values) != 0
    return np.cumsum(changes)


def _parts(table: Sheet) -> Iterator[Sheet]:
    """Split a table by any column that names each row's metric, or its role such as training or evaluation."""
    is_long = any(column.lower() == "value" for column in table.numbers)
    for column, cells in table.texts.items():
        labels = set(cells)
        has_metric_names = is_long and vocabulary.names_metrics(column) and len(labels) <= MAX_COLUMNS
        if not (has_metric_names or (len(labels) <= MAX_PARTS and vocabulary.are_roles(labels))):
            continue
        rest = replace(
            table, texts={other: other_cells for other, other_cells in table.texts.items() if other != column}
        )
        for label, part in rest.split(cells):
            if has_metric_names:
                part.numbers = _value_as(label, part.numbers)
            elif label:
                part.prefix += f"{label}/"
            yield from _parts(part)
        return
    yield table


def _value_as(label: str, numbers: dict[str, Column]) -> dict[str, Column]:
    """Rename the column `value` to `label`, and keep only the step and group columns beside it."""
    value = next(column for name, column in numbers.items() if name.lower() == "value")
    kept = (name for name in numbers if vocabulary.counter_rank(name) or vocabulary.numbers_things(name))
    return {name: numbers[name] for name in kept} | {label: value}


class _Curves:
    """Builds the curves of one table whose rows all have the same role."""

    def __init__(self, table: Sheet, role: str, step: str) -> None:
        self.sheet, self.role, self.step = table, role, step
        self.ranked = _counters(table)
        self.things = [name for name in table.numbers if vocabulary.numbers_things(name)]
        if table.own_step:
            self.counters = dict([table.own_step])
        else:
            self.counters = {name: table.numbers[name].dense(table.length) for name in self.ranked}
        candidates = (*self.counters, *table.numbers) if step else ()
        named = [name for name in candidates if vocabulary.is_called(table.prefix + name, step)]
        self.stated = step if step in named else next(iter(named), None)
        if self.stated and self.stated not in self.counters:
            self.counters[self.stated] = self._beside(table.numbers[self.stated])
        self.likeliest = self.counters.get(self.stated or next(iter(self.counters), ""))
        self.paired = _paired(table, self.ranked)
        self.listing = None if self._has_steps() else Listing(table)

    def _has_steps(self) -> bool:
        if self.sheet.own_step or self.stated or self.paired or self.step == ROW:
            return True
        return any(map(_moves_like_a_step, self.counters.values()))

    def _beside(self, column: Column) -> Array:
        """Return a column's value for every row. If the format has its own step, match the rows by that step."""
        if not self.sheet.own_step:
            return column.dense(self.sheet.length)
        steps = self.sheet.own_step[1]
        logged = dict(zip(steps[column.rows], column.values))
        return np.array([logged.get(step, np.nan) for step in steps])

    def all(self) -> Iterator[tuple[str, Series]]:
        """Yield each metric's name and curve. A counter is a metric too, unless it was used as an axis."""
        gaps = Gaps(self.sheet, np.arange(self.sheet.length) if self.likeliest is None else self.likeliest)
        used_as_axis = {self.stated, *self.paired.values()}
        for name in [*(name for name in self.sheet.numbers if name not in self.ranked), *self.ranked]:
            column = gaps.logged(self.sheet.numbers[name])
            if name not in used_as_axis and len(column.rows):
                for prefix, series in self._of(name, column.rows, column.values).items():
                    used_as_axis.add(series.axis)
                    yield prefix + name, series.noting(*column.notes)

    def _of(self, name: str, rows: Array, values: Array) -> dict[str, Series]:
        """Return a column's curves, keyed by the prefix for their names."""
        curves = dict(self._by_label(name, rows, values))
        return curves | self._whole(self.listing, name, rows, values) if self.listing else curves

    def _whole(self, listing: Listing, name: str, rows: Array, values: Array) -> dict[str, Series]:
        """Return the table's summary row, or else the mean of its examples, or nothing if it has neither."""
        if (totals := listing.total_rows[rows]).any():
            curves = self._by_label(name, rows[totals], values[totals])  # each fold may have one
            note = f"the row {listing.total!r} is used as the total; --step row reads all rows"
            return {label: counted(total.values).noting(note, *total.notes) for label, total in curves}
        if not listing.examples or len(values) < 2:
            return {}
        note = f"the rows look like examples ({listing.examples}) and are averaged; --step row keeps them apart"
        return {"": counted(values.mean(keepdims=True)).noting(note)}

    def _by_label(self, name: str, rows: Array, values: Array) -> Iterator[tuple[str, Series]]:
        """Yield a column's curve. If a column such as `fold` splits its rows, yield their mean and each part."""
        for column, cells in self._labels(name, rows):
            distinct, label_index = np.unique(cells, return_inverse=True)
            labels = list(distinct)
            parts = [
                self._series(name, rows[label_index == index], values[label_index == index])
                for index in range(len(labels))
            ]
            if any(part.notes or part.axis != parts[0].axis for part in parts):
                continue
            parts = [counted(part.values) if part.axis == ROW else part for part in parts]
            yield "", _overall(column, labels, parts)
            for label, part in zip(labels, parts):
                yield f"{column}={label if isinstance(label, str) else format(label, 'g')}/", part
            return
        yield "", self._series(name, rows, values)

    def _labels(self, name: str, rows: Array) -> Iterator[tuple[str, Array]]:
        """Yield the columns with few values that may split these rows. Without steps, only their names can tell."""
        if name in self.things or self.step == ROW or not (self.things or self.sheet.texts):
            return
        texts = list(filter(vocabulary.names_parts, self.sheet.texts))
        if self.likeliest is not None:
            if 3 * len(np.unique(self.likeliest[rows])) > 2 * len(rows):  # few rows share their step
                return
            texts += [column for column, cells in self.sheet.texts.items() if 2 * len(set(cells[rows])) <= len(rows)]
        columns = {column: self.sheet.texts[column][rows] for column in texts}
        for column in self.things:
            if np.isfinite(numbers := self.sheet.numbers[column].dense(self.sheet.length)[rows]).all():
                columns[column] = numbers
        yield from ((column, cells) for column, cells in columns.items() if 1 < len(set(cells)) <= MAX_PARTS)

    def _counters_of(self, name: str) -> dict[str, Array]:
        shared = {other: steps for other, steps in self.counters.items() if other != name or self.sheet.own_step}
        if counter := self.paired.get(name):
            return {counter: self.sheet.numbers[counter].dense(self.sheet.length), **shared}
        return shared

    def _series(self, name: str, rows: Array, values: Array) -> Series:
        """Return the curve of some rows over the best valid counter, or else over the row numbers."""
        evaluation = (vocabulary.role(name) or self.role) == "evaluation"
        counters = self._counters_of(name)
        available = {other: steps[rows] for other, steps in counters.items() if np.isfinite(steps[rows]).any()}
        if (
            self.stated
            and self.stated in available
            and (curve := _over(available, [self.stated], values, True, evaluation))
        ):
            return curve
        if not available or self.step == ROW:
            return self._over_rows(rows, values)
        moving = [other for other, steps in available.items() if not self._stands_still(steps, rows)]
        if curve := _over(available, moving, values, False, evaluation):
            return replace(curve, episodic=evaluation and self._may_be_episodes(curve, rows, counters[curve.axis]))
        note = f"row numbers are used as steps, since {next(iter(available))} does not rise like a step"
        return self._over_rows(rows, values).noting(note)

    def _stands_still(self, steps: Array, rows: Array) -> bool:
        """Return whether most of these rows repeat a step although training continued between them."""
        if self.sheet.moments is None:
            return False
        repeats = (np.diff(steps) == 0) & (np.diff(self.sheet.moments[rows]) > 0)
        return bool(repeats.any() and 2 * np.count_nonzero(repeats) >= len(repeats))

    def _over_rows(self, rows: Array, values: Array) -> Series:
        if self.sheet.own_step:  # such a table has a separate row for each value of each metric
            return counted(values)
        return Series(rows.astype(float), values, ROW, span=self.sheet.length)

    def _may_be_episodes(self, curve: Series, rows: Array, counter: Array) -> bool:
        """Return whether the steps go 0, 1, 2, and either count episodes or start after training has ended."""
        if len(curve.steps) < 2 or curve.steps[0] > 1 or (np.diff(curve.steps) != 1).any():
            return False
        end = self._end_of_training
        afterwards = rows[0] > end and counter[end] > curve.steps[-1]
        return vocabulary.counts_episodes(curve.axis) or bool(afterwards)

    @cached_property
    def _end_of_training(self) -> int:
        others = (column for name, column in self.sheet.numbers.items() if vocabulary.role(name) != "evaluation")
        return max((column.rows[-1] for column in others if len(column.rows)), default=self.sheet.length - 1)


def _over(
    counters: dict[str, Array], proposed: list[str], values: Array, stated: bool, evaluation: bool
) -> Series | None:
    """Return a curve over one of the proposed counters, or None.

    Rows without a step, such as a last row of totals, are dropped. So are counters that some remaining rows lack.
    """
    has_step = np.any([np.isfinite(counters[name]) for name in (proposed if stated else counters)], axis=0)
    complete = {name: steps[has_step] for name, steps in counters.items() if np.isfinite(steps[has_step]).all()}
    curve = axes.series(values[has_step], complete, proposed, stated, evaluation)
    return curve.noting("values in rows without a step are left out") if curve and not has_step.all() else curve


def _overall(column: str, labels: list[object], parts: list[Series]) -> Series:
    """Return the part that is labelled as the total, or else the mean of the parts."""
    if total := vocabulary.total_among(labels):
        return parts[labels.index(total)].noting(f"the rows of {column} {total!r} are used as the total")
    note = f"the metric is the mean over {column} of the latest values; each {column} is a metric too"
    return _mean(parts).noting(note)


def _mean(parts: list[Series]) -> Series:
    """Average, at each step, the latest value of each part that has started.

    So the last value is the mean of the parts' last values.
    """
    steps = np.unique(np.concatenate([part.steps for part in parts]))
    sums, started = np.zeros(len(steps)), np.zeros(len(steps))
    for part in parts:
        latest = np.searchsorted(part.steps, steps, "right") - 1
        sums += np.where(latest >= 0, part.values[latest], 0)
        started += latest >= 0
    return replace(parts[0], steps=steps, values=sums / started, span=parts[0].span and len(steps))
