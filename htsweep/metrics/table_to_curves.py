"""Turn a raw table into curves: decide which rows form one curve, and which columns may be its steps.

In a table without steps, the rows may be examples, classes or folds. Its last row is then not the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from htsweep.metrics import step_axis
from htsweep.metrics.curve import ROW, Array, Series, series_over_rows
from htsweep.metrics.missing_values import MissingValues
from htsweep.metrics.raw_table import MAX_COLUMNS, NumberColumn, RawTable
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.name_heuristics import counter_rank, guess_role

MAX_PARTS = 100  # the most curves into which one label column splits a metric
_MAX_COUNTERS = 100


class _SteplessTable:
    """What the rows of a table without steps are.

    `examples` names the columns that show that the rows are examples. `total` is the label of its summary rows.
    """

    def __init__(self, table: RawTable) -> None:
        self.examples = _find_example_columns(table)
        self.total, self.total_rows = "", np.zeros(table.length, bool)
        for name, cells in table.texts.items():
            if self.examples and not name_heuristics.is_id_column(name):
                continue  # "all" may be the answer to a question
            if len(labels := set(cells)) > 1 and (total := name_heuristics.find_total_label(labels)):
                self.total, self.total_rows = total, cells == total
                break


def _has_row_per_item(table: RawTable) -> bool:
    """Return whether each row is a different example, or one of a few folds, tasks or the like."""
    few = table.length <= MAX_PARTS

    def names_items(name: str) -> bool:
        return name_heuristics.is_example_column(name) or (few and name_heuristics.is_group_or_task_column(name))

    return any(_find_key_columns(table, names_items))


def _find_key_columns(table: RawTable, fits: Callable[[str], bool]) -> Iterator[str]:
    """Yield the columns whose name `fits` and whose integer or text differs in every row, except checkpoints."""
    numbers = {name: column.values for name, column in table.numbers.items() if fits(name)}
    integers = {name: values for name, values in numbers.items() if not (values % 1).any()}
    for name, cells in (integers | table.texts).items():
        if fits(name) and 1 < table.length == len(set(cells)) and not name_heuristics.is_checkpoint_path(str(cells[0])):
            yield name


def _find_example_columns(table: RawTable) -> str:
    """Name the columns that show the rows to be examples: a unique key, or two of id, prediction and truth."""
    if key := next(_find_key_columns(table, name_heuristics.is_example_column), ""):
        return key
    signs = {name_heuristics.guess_example_field(name): name for name in (*table.numbers, *table.texts)}
    signs.pop("", None)
    return " and ".join(signs.values()) if len(signs) > 1 else ""


def extract_curves(table: RawTable, path: str, step: str = "") -> dict[str, Series]:
    """Return a curve for each metric. The column `step` is the axis if the table has it and it is a valid one."""
    curves: dict[str, Series] = {}
    for part in _split_table(replace(table, step_changes=_count_step_changes(table))):
        role = guess_role(f"{path.rpartition('/')[2]}/{part.prefix}")
        curves |= {part.prefix + name: series for name, series in _TableCurves(part, role, step).build()}
    return curves


def _find_counters(table: RawTable) -> list[str]:
    """Return the columns whose name and numbers could be a step's, the most likely first."""
    ranks, has_row_per_item = {}, _has_row_per_item(table)
    for name, column in table.numbers.items():
        if rank := counter_rank(name):
            numbers = column.values[np.isfinite(column.values)]
            if has_row_per_item and (name_heuristics.is_amount(name) or not step_axis.could_be_steps(numbers)):
                continue  # such as the number of epochs that each fold took
            if not name_heuristics.counts_steps(name) or not (numbers % 1).any() or step_axis.is_on_grid(numbers):
                ranks[name] = rank
    return sorted(ranks, key=ranks.__getitem__)[:_MAX_COUNTERS]


def _pair_counters(table: RawTable, counters: list[str]) -> dict[str, str]:
    """Map each metric that has its own step column to that column, unless the table has a shared counter."""
    proposed = name_heuristics.find_paired_counters(table.numbers)
    if table.own_step or any(name not in proposed for name in counters):
        return {}
    return {name: counter for name, counter in proposed.items() if _counts_up(table.numbers[counter].values)}


def _counts_up(numbers: Array) -> bool:
    return len(numbers) > 1 and not (numbers % 1).any() and bool((np.diff(numbers) > 0).all())


def _moves_like_step(steps: Array) -> bool:
    steps = steps[np.isfinite(steps)]
    return len(set(steps)) > 1 and step_axis.could_be_steps(steps)


def _count_step_changes(table: RawTable) -> Array | None:
    """Return, for each row, how often the most likely counter has changed before that row."""
    if table.own_step or not (counters := _find_counters(table)):
        return None
    column, changes = table.numbers[counters[0]], np.zeros(table.length, int)
    changes[column.rows[1:]] = np.diff(column.values) != 0
    return np.cumsum(changes)


def _split_table(table: RawTable) -> Iterator[RawTable]:
    """Split a table by any column that names each row's metric, or its role such as training or evaluation."""
    is_long = any(column.lower() == "value" for column in table.numbers)
    for column, cells in table.texts.items():
        labels = set(cells)
        has_metric_names = is_long and name_heuristics.is_metric_name_column(column) and len(labels) <= MAX_COLUMNS
        if not (has_metric_names or (len(labels) <= MAX_PARTS and name_heuristics.are_role_labels(labels))):
            continue
        rest = replace(table, texts={name: texts for name, texts in table.texts.items() if name != column})
        for label, part in rest.split(cells):
            if has_metric_names:
                part.numbers = _rename_value_column(label, part.numbers)
            elif label:
                part.prefix += f"{label}/"
            yield from _split_table(part)
        return
    yield table


def _rename_value_column(label: str, numbers: dict[str, NumberColumn]) -> dict[str, NumberColumn]:
    """Rename the column `value` to `label`, and keep only the step and group columns beside it."""
    value = next(column for name, column in numbers.items() if name.lower() == "value")
    kept = (name for name in numbers if counter_rank(name) or name_heuristics.is_group_column(name))
    return {name: numbers[name] for name in kept} | {label: value}


class _TableCurves:
    """Builds the curves of one table whose rows all have the same role."""

    def __init__(self, table: RawTable, role: str, step: str) -> None:
        self.table, self.role, self.step = table, role, step
        self.counter_names = _find_counters(table)
        self.group_columns = [name for name in table.numbers if name_heuristics.is_group_column(name)]
        if table.own_step:
            self.counters = dict([table.own_step])
        else:
            self.counters = {name: table.numbers[name].to_dense(table.length) for name in self.counter_names}
        candidates = (*self.counters, *table.numbers) if step else ()
        named = [name for name in candidates if name_heuristics.name_matches(table.prefix + name, step)]
        self.user_step = step if step in named else next(iter(named), None)
        if self.user_step and self.user_step not in self.counters:
            self.counters[self.user_step] = self._align_to_rows(table.numbers[self.user_step])
        self.main_steps = self.counters.get(self.user_step or next(iter(self.counters), ""))
        self.paired_counters = _pair_counters(table, self.counter_names)
        self.stepless = None if self._has_steps() else _SteplessTable(table)

    def _has_steps(self) -> bool:
        if self.table.own_step or self.user_step or self.paired_counters or self.step == ROW:
            return True
        return any(map(_moves_like_step, self.counters.values()))

    def _align_to_rows(self, column: NumberColumn) -> Array:
        """Return a column's value for every row. If the format has its own step, match the rows by that step."""
        if not self.table.own_step:
            return column.to_dense(self.table.length)
        steps = self.table.own_step[1]
        logged = dict(zip(steps[column.rows], column.values))
        return np.array([logged.get(step, np.nan) for step in steps])

    def build(self) -> Iterator[tuple[str, Series]]:
        """Yield each metric's name and curve. A counter is a metric too, unless it was used as an axis."""
        missing = MissingValues(
            self.table, np.arange(self.table.length) if self.main_steps is None else self.main_steps
        )
        used_as_axis = {self.user_step, *self.paired_counters.values()}
        for name in [*(name for name in self.table.numbers if name not in self.counter_names), *self.counter_names]:
            column = missing.clean(self.table.numbers[name])
            if name not in used_as_axis and len(column.rows):
                curves = dict(self._split_by_label(name, column.rows, column.values))
                if self.stepless:
                    curves |= self._summarize(self.stepless, name, column.rows, column.values)
                for prefix, series in curves.items():
                    used_as_axis.add(series.axis)
                    yield prefix + name, series.with_notes(*column.notes)

    def _summarize(self, stepless: _SteplessTable, name: str, rows: Array, values: Array) -> dict[str, Series]:
        """Return the table's summary row, or else the mean of its examples, or nothing if it has neither."""
        if (totals := stepless.total_rows[rows]).any():
            curves = self._split_by_label(name, rows[totals], values[totals])  # each fold may have one
            note = f"the row {stepless.total!r} is used as the total; --step row reads all rows"
            return {label: series_over_rows(total.values).with_notes(note, *total.notes) for label, total in curves}
        if not stepless.examples or len(values) < 2:
            return {}
        note = f"the rows look like examples ({stepless.examples}) and are averaged; --step row keeps them apart"
        return {"": series_over_rows(values.mean(keepdims=True)).with_notes(note)}

    def _split_by_label(self, name: str, rows: Array, values: Array) -> Iterator[tuple[str, Series]]:
        """Yield a column's curve. If a column such as `fold` splits its rows, yield their mean and each part."""
        for column, cells in self._find_label_columns(name, rows):
            distinct, label_index = np.unique(cells, return_inverse=True)
            labels = list(distinct)
            masks = (label_index == index for index in range(len(labels)))
            parts = [self._build_series(name, rows[mask], values[mask]) for mask in masks]
            if any(part.notes or part.axis != parts[0].axis for part in parts):
                continue
            parts = [series_over_rows(part.values) if part.axis == ROW else part for part in parts]
            yield "", _combine_parts(column, labels, parts)
            for label, part in zip(labels, parts):
                yield f"{column}={label if isinstance(label, str) else format(label, 'g')}/", part
            return
        yield "", self._build_series(name, rows, values)

    def _find_label_columns(self, name: str, rows: Array) -> Iterator[tuple[str, Array]]:
        """Yield the columns with few values that may split these rows. Without steps, only their names can tell."""
        if name in self.group_columns or self.step == ROW or not (self.group_columns or self.table.texts):
            return
        texts = list(filter(name_heuristics.is_group_or_task_column, self.table.texts))
        if self.main_steps is not None:
            if 3 * len(np.unique(self.main_steps[rows])) > 2 * len(rows):  # few rows share their step
                return
            texts += [column for column, cells in self.table.texts.items() if 2 * len(set(cells[rows])) <= len(rows)]
        columns = {column: self.table.texts[column][rows] for column in texts}
        for column in self.group_columns:
            if np.isfinite(numbers := self.table.numbers[column].to_dense(self.table.length)[rows]).all():
                columns[column] = numbers
        yield from ((column, cells) for column, cells in columns.items() if 1 < len(set(cells)) <= MAX_PARTS)

    def _counters_for(self, name: str) -> dict[str, Array]:
        shared = {other: steps for other, steps in self.counters.items() if other != name or self.table.own_step}
        if counter := self.paired_counters.get(name):
            return {counter: self.table.numbers[counter].to_dense(self.table.length), **shared}
        return shared

    def _build_series(self, name: str, rows: Array, values: Array) -> Series:
        """Return the curve of some rows over the best valid counter, or else over the row numbers."""
        evaluation = (guess_role(name) or self.role) == "evaluation"
        counters = self._counters_for(name)
        available = {other: steps[rows] for other, steps in counters.items() if np.isfinite(steps[rows]).any()}
        named = [self.user_step] if self.user_step and self.user_step in available else []
        if named and (curve := _series_over_counters(available, named, values, True, evaluation)):
            return curve
        if not available or self.step == ROW:
            return self._series_over_rows(rows, values)
        moving = [other for other, steps in available.items() if not self._stands_still(steps, rows)]
        if curve := _series_over_counters(available, moving, values, False, evaluation):
            return replace(curve, episodic=evaluation and self._may_be_episodes(curve, rows, counters[curve.axis]))
        note = f"row numbers are used as steps, since {next(iter(available))} does not rise like a step"
        return self._series_over_rows(rows, values).with_notes(note)

    def _stands_still(self, steps: Array, rows: Array) -> bool:
        """Return whether most of these rows repeat a step although training continued between them."""
        if self.table.step_changes is None:
            return False
        repeats = (np.diff(steps) == 0) & (np.diff(self.table.step_changes[rows]) > 0)
        return bool(repeats.any() and 2 * np.count_nonzero(repeats) >= len(repeats))

    def _series_over_rows(self, rows: Array, values: Array) -> Series:
        if self.table.own_step:  # such a table has a separate row for each value of each metric
            return series_over_rows(values)
        return Series(rows.astype(float), values, ROW, span=self.table.length)

    def _may_be_episodes(self, curve: Series, rows: Array, counter: Array) -> bool:
        """Return whether the steps go 0, 1, 2, and either count episodes or start after training has ended."""
        if len(curve.steps) < 2 or curve.steps[0] > 1 or (np.diff(curve.steps) != 1).any():
            return False
        end = self._end_of_training
        afterwards = rows[0] > end and counter[end] > curve.steps[-1]
        return name_heuristics.counts_episodes(curve.axis) or bool(afterwards)

    @cached_property
    def _end_of_training(self) -> int:
        others = (column for name, column in self.table.numbers.items() if guess_role(name) != "evaluation")
        return max((column.rows[-1] for column in others if len(column.rows)), default=self.table.length - 1)


def _series_over_counters(
    counters: dict[str, Array], proposed: list[str], values: Array, named_by_user: bool, evaluation: bool
) -> Series | None:
    """Return a curve over one of the proposed counters, or None.

    Rows without a step, such as a last row of totals, are dropped. So are counters that some remaining rows lack.
    """
    has_step = np.any([np.isfinite(counters[name]) for name in (proposed if named_by_user else counters)], axis=0)
    complete = {name: steps[has_step] for name, steps in counters.items() if np.isfinite(steps[has_step]).all()}
    curve = step_axis.build_series(values[has_step], complete, proposed, named_by_user, evaluation)
    return curve.with_notes("values in rows without a step are left out") if curve and not has_step.all() else curve


def _combine_parts(column: str, labels: list[object], parts: list[Series]) -> Series:
    """Return the part that is labelled as the total, or else the mean of the parts."""
    if total := name_heuristics.find_total_label(labels):
        return parts[labels.index(total)].with_notes(f"the rows of {column} {total!r} are used as the total")
    note = f"the metric is the mean over {column} of the latest values; each {column} is a metric too"
    return _average_parts(parts).with_notes(note)


def _average_parts(parts: list[Series]) -> Series:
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
