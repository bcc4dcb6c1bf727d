"""A metric's curve, its steps and values, and how one is made of what a program logged."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]
Curves = dict[str, Curve]
Row = Mapping[str, Any]
Point = tuple[float, float]  # a step and a value

MAX_BYTES = 256 * 1024**2
STEPS = (
    "timesteps", "total_timesteps", "num_timesteps", "timestep", "global_step", "env_steps", "env_step", "total_steps",
    "frames", "step", "steps", "iteration", "iterations", "iter", "update", "epoch", "epochs", "episode", "episode_ix",
)  # fmt: skip
_NAME_COLUMNS = ("metric", "tag", "name", "key")


class Counted(tuple[Array, Array]):
    """A curve whose steps we counted, since the file has none. A file that went on would count on from `span`."""

    span: float

    def __new__(cls, curve: Curve, span: float) -> Counted:
        made = super().__new__(cls, curve)
        made.span = span
        return made


def step_name(names: Iterable[str]) -> str | None:
    """The one of these names that is likeliest to be the step's."""
    by_plain_name = {_plain(name): name for name in names}
    for step in STEPS:
        if step in by_plain_name:
            return by_plain_name[step]
    return None


def _plain(name: str) -> str:
    """`time/Total Timesteps` is total_timesteps."""
    last_part = re.split(r"[/.]", name)[-1]
    return re.sub(r"[\s-]+", "_", last_part.strip(" _").lower())


def ordered(steps: Any, values: Any) -> Curve:
    """In order of step. Of a step that was logged twice, as after a restart, the later value counts."""
    steps = np.asarray(steps, float)[::-1]
    values = np.asarray(values, float)[::-1]
    steps, last = np.unique(steps, return_index=True)
    finite = np.isfinite(steps)
    return steps[finite], values[last][finite]


def joined(first: Curve, second: Curve) -> Curve:
    return ordered(*map(np.concatenate, zip(first, second)))


def of_rows(rows: Iterable[Row]) -> Curves:
    """A table whose cells may be absent. One with a name column and a value column holds a metric for each name."""
    rows = list(rows)
    columns = {name.lower(): name for name in dict.fromkeys(name for row in rows for name in row)}
    step = step_name(columns.values())
    tag = _name_column(columns)
    if tag:
        points = _points(rows, step, ({str(row.get(tag)): row.get(columns["value"])} for row in rows))
    else:
        points = _points(rows, step, rows)
    if step and not tag:
        for name, pairs in points.items():
            pairs += _after_diverging(rows, step, name, pairs)
    curves = {name: ordered(*zip(*pairs)) for name, pairs in points.items()}
    if step:
        return curves
    return {name: Counted(curve, len(rows)) for name, curve in curves.items()}


def _name_column(columns: Mapping[str, str]) -> str | None:
    """In a table with a row for each value, the column that says which metric the value is of."""
    if "value" in columns:
        for name in _NAME_COLUMNS:
            if name in columns:
                return columns[name]
    return None


def _points(rows: list[Row], step: str | None, logged: Iterable[Row]) -> dict[str, list[Point]]:
    """`logged` has the values of each row, by metric. Without a step column, the rows are counted."""
    points: dict[str, list[Point]] = {}
    for index, (row, values) in enumerate(zip(rows, logged)):
        at = row.get(step) if step else index
        if not isinstance(at, (int, float)):
            continue
        for name, value in values.items():
            if name != step and isinstance(value, (int, float)):
                points.setdefault(name, []).append((at, value))
    return points


def _after_diverging(rows: list[Row], step: str, name: str, points: list[Point]) -> list[Point]:
    """pandas writes NaN as a blank. A column that is full until it stops, while nothing new starts, has diverged."""
    full, rest = rows[: len(points)], rows[len(points) :]
    if len(full) < 2 or not rest:
        return []
    if any(row.get(name) is None for row in full):
        return []
    before = _filled(full[-1])
    if any(_filled(row) - before for row in rest):
        return []
    last_step = points[-1][0]
    return [(row[step], np.nan) for row in rest if name in row and _later(row.get(step), last_step)]


def _filled(row: Row) -> set[str]:
    return {name for name, value in row.items() if value is not None}


def _later(step: Any, than: float) -> bool:
    return isinstance(step, (int, float)) and step > than
