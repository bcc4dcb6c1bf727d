"""From a sheet's columns to curves: which cells are values, and which rows belong to one curve."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from htsweep.results import axes, vocabulary
from htsweep.results.curves import ROW, Array, Series
from htsweep.results.sheets import MAX_COLUMNS, Column, Sheet

_NAME_COLUMNS = ("metric", "metric_name", "tag", "name", "key", "variable")
_MAX_PARTS = 100  # curves that one column of labels makes of a metric


def series_of(sheet: Sheet, path: str, step: str = "") -> dict[str, Series]:
    """A curve for each metric. It runs over `step`, if the sheet has such a column and that can be an axis."""
    return {
        part.prefix + name: series
        for part in _parts(sheet)
        for name, series in _Curves(part, vocabulary.role(f"{path.rpartition('/')[2]}/{part.prefix}"), step).all()
    }


def _parts(sheet: Sheet) -> Iterator[Sheet]:
    """Rows that say which metric they are of, or whether of training or evaluation, make sheets of their own."""
    is_long = any(column.lower() == "value" for column in sheet.numbers)
    for column, cells in sheet.texts.items():
        labels = list(dict.fromkeys(cells))
        names_metrics = is_long and column.lower() in _NAME_COLUMNS and len(labels) <= MAX_COLUMNS
        names_roles = 1 < len(labels) <= _MAX_PARTS and any(map(_is_evaluation, labels))
        if not (names_metrics or names_roles):
            continue
        rest = replace(sheet, texts={other: held for other, held in sheet.texts.items() if other != column})
        for label in labels:
            part = rest.within(cells == label)
            if names_metrics:
                part.numbers = _value_as(label, part.numbers)
            elif label:
                part.prefix += f"{label}/"
            yield from _parts(part)
        return
    yield sheet


def _is_evaluation(label: str) -> bool:
    return len(vocabulary.words(label)) <= 2 and vocabulary.role(label) == "evaluation"


def _value_as(label: str, numbers: dict[str, Column]) -> dict[str, Column]:
    """The column of values under the metric's own name, with those that say where each value belongs."""
    value = next(column for name, column in numbers.items() if name.lower() == "value")
    placing = (name for name in numbers if vocabulary.counter_rank(name) or vocabulary.numbers_things(name))
    return {name: numbers[name] for name in placing} | {label: value}


def is_called(name: str, wanted: str) -> bool:
    """`time/total_timesteps` is also called Total_Timesteps."""
    name, wanted = name.lower(), wanted.lower()
    return name == wanted or name.endswith((f"/{wanted}", f".{wanted}"))


class _Curves:
    """Of one sheet whose rows all have the same role."""

    def __init__(self, sheet: Sheet, role: str, step: str) -> None:
        self.sheet, self.role, self.step = sheet, role, step
        ranks = {name: rank for name in sheet.numbers if (rank := vocabulary.counter_rank(name))}
        self.ranked = sorted(ranks, key=ranks.__getitem__)
        if sheet.own_step:
            self.counters = dict([sheet.own_step])
        else:
            self.counters = {name: sheet.numbers[name].dense(sheet.length) for name in self.ranked}
        named = [name for name in (*self.counters, *sheet.numbers) if step and is_called(sheet.prefix + name, step)]
        self.stated = step if step in named else next(iter(named), None)
        if self.stated and self.stated not in self.counters:
            self.counters[self.stated] = self._beside(sheet.numbers[self.stated])

    def _beside(self, column: Column) -> Array:
        """A column's value for each row. Where each row holds one number, that is the one logged at the same step."""
        if not self.sheet.own_step:
            return column.dense(self.sheet.length)
        steps = self.sheet.own_step[1]
        logged = dict(zip(steps[column.rows], column.values))
        return np.array([logged.get(step, np.nan) for step in steps])

    def all(self) -> Iterator[tuple[str, Series]]:
        """A counter is a metric too, unless it has served as an axis."""
        served = set()
        for name in [*(name for name in self.sheet.numbers if name not in self.ranked), *self.ranked]:
            if name in served or name == self.stated:
                continue
            rows, values, notes = self._logged(name)
            if len(rows):
                for label, series in self._by_label(name, rows, values):
                    served.add(series.axis)
                    yield label + name, series.noting(*notes)

    def _logged(self, name: str) -> tuple[Array, Array, list[str]]:
        """NaN is no value before the first real one, or where it fills the rows between validations."""
        rows, values, blanks = self.sheet.numbers[name]
        real = np.flatnonzero(~np.isnan(values))
        if not len(real):
            return real, real, []
        gaps, trailing = np.diff(real, prepend=-1) - 1, len(values) - 1 - real[-1]
        if np.count_nonzero(gaps) > 1 and gaps[1:-1].all() and trailing <= gaps.max() and not len(blanks):
            return rows[real], values[real], ["NaN between all of its values is taken for no value"]
        rows, values = rows[real[0] :], values[real[0] :]
        diverged = self._blank_since_diverging(rows, blanks)
        return np.concatenate([rows, diverged]), np.concatenate([values, np.full(len(diverged), np.nan)]), []

    def _blank_since_diverging(self, rows: Array, blanks: Array) -> Array:
        """pandas writes NaN as a blank. A full column that stops, while nothing new starts, has diverged."""
        last = rows[-1]
        after = blanks[blanks > last]
        if not len(after) or not 0 < last < len(rows) or not self.counters:
            return after[:0]
        if any(
            len(other.rows) and other.rows[-1] > last and last not in other.rows
            for other in self.sheet.numbers.values()
        ):
            return after[:0]
        steps = next(iter(self.counters.values()))
        return after[steps[after] > steps[last]]

    def _by_label(self, name: str, rows: Array, values: Array) -> Iterator[tuple[str, Series]]:
        """Where a column such as `task` or `fold` tells apart the rows of a step: a curve for each, and their mean."""
        for column, cells in self._labels(name, rows):
            labels = list(dict.fromkeys(cells))
            parts = [self._series(name, rows[cells == label], values[cells == label]) for label in labels]
            if any(part.notes or part.axis == ROW for part in parts):
                continue
            yield "", _mean(parts).noting(f"it is the mean over {column}, each of which is a metric too")
            for label, part in zip(labels, parts):
                yield f"{column}={label if isinstance(label, str) else format(label, 'g')}/", part
            return
        yield "", self._series(name, rows, values)

    def _labels(self, name: str, rows: Array) -> Iterator[tuple[str, Array]]:
        """The columns whose values share steps with each other."""
        steps = self.counters[self.stated] if self.stated else next(iter(self.counters.values()), None)
        things = [other for other in self.sheet.numbers if other != name and vocabulary.numbers_things(other)]
        if steps is None or not (things or self.sheet.texts) or 3 * len(np.unique(steps[rows])) > 2 * len(rows):
            return
        numbered = {other: self.sheet.numbers[other].dense(self.sheet.length) for other in things}
        for column, cells in (self.sheet.texts | numbered).items():
            if 1 < len(set(cells[rows])) <= min(_MAX_PARTS, len(rows) / 2) and (cells[rows] == cells[rows]).all():
                yield column, cells[rows]

    def _series(self, name: str, rows: Array, values: Array) -> Series:
        evaluation = (vocabulary.role(name) or self.role) == "evaluation"
        own = {other: steps[rows] for other, steps in self.counters.items() if other != name or self.sheet.own_step}
        own = {other: steps for other, steps in own.items() if np.isfinite(steps).any()}
        if self.stated in own and (made := _over(own, self.stated, values, evaluation)):
            return made
        if not own or self.step == ROW:
            return self._counted(rows, values)
        if made := _over(own, None, values, evaluation):
            return axes.as_episodes(made) if evaluation else made
        return self._counted(rows, values).noting(
            f"its rows are counted, since {next(iter(own))} does not rise like a step"
        )

    def _counted(self, rows: Array, values: Array) -> Series:
        if self.sheet.own_step:  # its rows are those of all its metrics, one after another
            return Series(np.arange(len(rows), dtype=float), values, ROW, span=len(rows))
        return Series(rows.astype(float), values, ROW, span=self.sheet.length)


def _over(counters: dict[str, Array], stated: str | None, values: Array, evaluation: bool) -> Series | None:
    """Rows without a step, such as a last one of totals, are left out. So are counters that other rows lack."""
    placed = np.any([np.isfinite(counters[name]) for name in ([stated] if stated else counters)], axis=0)
    whole = {name: steps[placed] for name, steps in counters.items() if np.isfinite(steps[placed]).all()}
    made = axes.series(values[placed], whole, stated, evaluation)
    return made.noting("values in rows without a step are left out") if made and not placed.all() else made


def _mean(parts: list[Series]) -> Series:
    """At each step, of those that have it."""
    steps, index = np.unique(np.concatenate([part.steps for part in parts]), return_inverse=True)
    sums = np.bincount(index, np.concatenate([part.values for part in parts]))
    return Series(steps, sums / np.bincount(index), parts[0].axis)
