"""From a sheet's columns to curves: which rows belong to one curve, and which columns may be its steps."""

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


def series_of(sheet: Sheet, path: str, step: str = "") -> dict[str, Series]:
    """A curve for each metric. It runs over `step`, if the sheet has such a column and that can be an axis."""
    found: dict[str, Series] = {}
    for part in _parts(replace(sheet, moments=_moments(sheet))):
        role = vocabulary.role(f"{path.rpartition('/')[2]}/{part.prefix}")
        found |= {part.prefix + name: series for name, series in _Curves(part, role, step).all()}
    return found


def _counters(sheet: Sheet) -> list[str]:
    """The columns that are named like a step and hold numbers that could be one, the likeliest first."""
    ranks, is_a_list = {}, has_a_row_for_each(sheet)
    for name, column in sheet.numbers.items():
        if rank := vocabulary.counter_rank(name):
            numbers = column.values[np.isfinite(column.values)]
            if is_a_list and (vocabulary.is_an_amount(name) or not axes.can_count(numbers)):
                continue  # the epochs that each fold took, say
            if not vocabulary.counts_steps(name) or not (numbers % 1).any() or axes.on_a_grid(numbers):
                ranks[name] = rank
    return sorted(ranks, key=ranks.__getitem__)[:_MAX_COUNTERS]


def _paired(sheet: Sheet, counters: list[str]) -> dict[str, str]:
    """For metrics that have a column of steps to themselves, its name. A counter for the whole sheet goes first."""
    proposed = vocabulary.own_counters(sheet.numbers)
    if sheet.own_step or any(name not in proposed for name in counters):
        return {}
    return {name: counter for name, counter in proposed.items() if _counts_up(sheet.numbers[counter].values)}


def _counts_up(numbers: Array) -> bool:
    return len(numbers) > 1 and not (numbers % 1).any() and bool((np.diff(numbers) > 0).all())


def _moves_like_a_step(steps: Array) -> bool:
    steps = steps[np.isfinite(steps)]
    return len(set(steps)) > 1 and axes.can_count(steps)


def _moments(sheet: Sheet) -> Array | None:
    """For each row, how often the likeliest counter has changed before it."""
    if sheet.own_step or not (counters := _counters(sheet)):
        return None
    column, changes = sheet.numbers[counters[0]], np.zeros(sheet.length, int)
    changes[column.rows[1:]] = np.diff(column.values) != 0
    return np.cumsum(changes)


def _parts(sheet: Sheet) -> Iterator[Sheet]:
    """Rows that say which metric they are of, or whether of training or evaluation, make sheets of their own."""
    is_long = any(column.lower() == "value" for column in sheet.numbers)
    for column, cells in sheet.texts.items():
        labels = set(cells)
        names_metrics = is_long and vocabulary.names_metrics(column) and len(labels) <= MAX_COLUMNS
        if not (names_metrics or (len(labels) <= MAX_PARTS and vocabulary.are_roles(labels))):
            continue
        rest = replace(sheet, texts={other: held for other, held in sheet.texts.items() if other != column})
        for label, part in rest.split(cells):
            if names_metrics:
                part.numbers = _value_as(label, part.numbers)
            elif label:
                part.prefix += f"{label}/"
            yield from _parts(part)
        return
    yield sheet


def _value_as(label: str, numbers: dict[str, Column]) -> dict[str, Column]:
    """The column of values under the metric's own name, with those that say where each value belongs."""
    value = next(column for name, column in numbers.items() if name.lower() == "value")
    placing = (name for name in numbers if vocabulary.counter_rank(name) or vocabulary.numbers_things(name))
    return {name: numbers[name] for name in placing} | {label: value}


class _Curves:
    """Of one sheet whose rows all have the same role."""

    def __init__(self, sheet: Sheet, role: str, step: str) -> None:
        self.sheet, self.role, self.step = sheet, role, step
        self.ranked = _counters(sheet)
        self.things = [name for name in sheet.numbers if vocabulary.numbers_things(name)]
        if sheet.own_step:
            self.counters = dict([sheet.own_step])
        else:
            self.counters = {name: sheet.numbers[name].dense(sheet.length) for name in self.ranked}
        every = (*self.counters, *sheet.numbers) if step else ()
        named = [name for name in every if vocabulary.is_called(sheet.prefix + name, step)]
        self.stated = step if step in named else next(iter(named), None)
        if self.stated and self.stated not in self.counters:
            self.counters[self.stated] = self._beside(sheet.numbers[self.stated])
        self.likeliest = self.counters.get(self.stated or next(iter(self.counters), ""))
        self.paired = _paired(sheet, self.ranked)
        self.listing = None if self._has_steps() else Listing(sheet)

    def _has_steps(self) -> bool:
        if self.sheet.own_step or self.stated or self.paired or self.step == ROW:
            return True
        return any(map(_moves_like_a_step, self.counters.values()))

    def _beside(self, column: Column) -> Array:
        """A column's value for each row. Where each row holds one number, that is the one logged at the same step."""
        if not self.sheet.own_step:
            return column.dense(self.sheet.length)
        steps = self.sheet.own_step[1]
        logged = dict(zip(steps[column.rows], column.values))
        return np.array([logged.get(step, np.nan) for step in steps])

    def all(self) -> Iterator[tuple[str, Series]]:
        """A counter is a metric too, unless it has served as an axis."""
        gaps = Gaps(self.sheet, np.arange(self.sheet.length) if self.likeliest is None else self.likeliest)
        served = {self.stated, *self.paired.values()}
        for name in [*(name for name in self.sheet.numbers if name not in self.ranked), *self.ranked]:
            column = gaps.logged(self.sheet.numbers[name])
            if name not in served and len(column.rows):
                for label, series in self._of(name, column.rows, column.values).items():
                    served.add(series.axis)
                    yield label + name, series.noting(*column.notes)

    def _of(self, name: str, rows: Array, values: Array) -> dict[str, Series]:
        """A column's curves, by what stands in front of its name."""
        curves = dict(self._by_label(name, rows, values))
        return curves | self._whole(self.listing, name, rows, values) if self.listing else curves

    def _whole(self, listing: Listing, name: str, rows: Array, values: Array) -> dict[str, Series]:
        """The table's own total, or else the mean of its examples. Nothing if it shows neither."""
        if (totals := listing.total_rows[rows]).any():
            curves = self._by_label(name, rows[totals], values[totals])  # each fold may have one
            note = f"its row {listing.total!r} counts for all; --step row reads the others too"
            return {label: counted(total.values).noting(note, *total.notes) for label, total in curves}
        if not listing.examples or len(values) < 2:
            return {}
        note = f"its rows are examples, to judge by {listing.examples}, and are averaged; --step row keeps them apart"
        return {"": counted(values.mean(keepdims=True)).noting(note)}

    def _by_label(self, name: str, rows: Array, values: Array) -> Iterator[tuple[str, Series]]:
        """Where a column such as `task` or `fold` tells apart the rows of a step: a curve for each, and their mean."""
        for column, cells in self._labels(name, rows):
            distinct, which = np.unique(cells, return_inverse=True)
            labels = list(distinct)
            parts = [self._series(name, rows[which == at], values[which == at]) for at in range(len(labels))]
            if any(part.notes or part.axis != parts[0].axis for part in parts):
                continue
            parts = [counted(part.values) if part.axis == ROW else part for part in parts]
            yield "", _overall(column, labels, parts)
            for label, part in zip(labels, parts):
                yield f"{column}={label if isinstance(label, str) else format(label, 'g')}/", part
            return
        yield "", self._series(name, rows, values)

    def _labels(self, name: str, rows: Array) -> Iterator[tuple[str, Array]]:
        """The columns whose few values may tell these rows apart. With no steps to go by, only their names can."""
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
        evaluation = (vocabulary.role(name) or self.role) == "evaluation"
        counters = self._counters_of(name)
        own = {other: steps[rows] for other, steps in counters.items() if np.isfinite(steps[rows]).any()}
        if self.stated and self.stated in own and (made := _over(own, [self.stated], values, True, evaluation)):
            return made
        if not own or self.step == ROW:
            return self._over_rows(rows, values)
        moving = [other for other, steps in own.items() if not self._stands_still(steps, rows)]
        if made := _over(own, moving, values, False, evaluation):
            return replace(made, episodic=evaluation and self._may_be_episodes(made, rows, counters[made.axis]))
        note = f"its rows are counted, since {next(iter(own))} does not rise like a step"
        return self._over_rows(rows, values).noting(note)

    def _stands_still(self, steps: Array, rows: Array) -> bool:
        """Whether most of these rows repeat a step although training went on between them."""
        if self.sheet.moments is None:
            return False
        repeats = (np.diff(steps) == 0) & (np.diff(self.sheet.moments[rows]) > 0)
        return bool(repeats.any() and 2 * np.count_nonzero(repeats) >= len(repeats))

    def _over_rows(self, rows: Array, values: Array) -> Series:
        if self.sheet.own_step:  # its rows are those of all its metrics, one after another
            return counted(values)
        return Series(rows.astype(float), values, ROW, span=self.sheet.length)

    def _may_be_episodes(self, made: Series, rows: Array, counter: Array) -> bool:
        """Its steps go 0, 1, 2, and either count episodes or start so after all of training has been logged."""
        if len(made.steps) < 2 or made.steps[0] > 1 or (np.diff(made.steps) != 1).any():
            return False
        end = self._end_of_training
        afterwards = rows[0] > end and counter[end] > made.steps[-1]
        return vocabulary.counts_episodes(made.axis) or bool(afterwards)

    @cached_property
    def _end_of_training(self) -> int:
        others = (column for name, column in self.sheet.numbers.items() if vocabulary.role(name) != "evaluation")
        return max((column.rows[-1] for column in others if len(column.rows)), default=self.sheet.length - 1)


def _over(
    counters: dict[str, Array], proposed: list[str], values: Array, stated: bool, evaluation: bool
) -> Series | None:
    """Rows without a step, such as a last one of totals, are left out. So are counters that other rows lack."""
    placed = np.any([np.isfinite(counters[name]) for name in (proposed if stated else counters)], axis=0)
    whole = {name: steps[placed] for name, steps in counters.items() if np.isfinite(steps[placed]).all()}
    made = axes.series(values[placed], whole, proposed, stated, evaluation)
    return made.noting("values in rows without a step are left out") if made and not placed.all() else made


def _overall(column: str, labels: list[object], parts: list[Series]) -> Series:
    if total := vocabulary.total_among(labels):
        return parts[labels.index(total)].noting(f"the rows of {column} {total!r} count for all")
    return _mean(parts).noting(f"it is the mean over {column} of the latest values; each is a metric too")


def _mean(parts: list[Series]) -> Series:
    """At each step, of the latest value of each part that has begun. So its last is the mean of their last."""
    steps = np.unique(np.concatenate([part.steps for part in parts]))
    sums, begun = np.zeros(len(steps)), np.zeros(len(steps))
    for part in parts:
        latest = np.searchsorted(part.steps, steps, "right") - 1
        sums += np.where(latest >= 0, part.values[latest], 0)
        begun += latest >= 0
    return replace(parts[0], steps=steps, values=sums / begun, span=parts[0].span and len(steps))
