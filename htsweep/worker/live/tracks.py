"""Turn the rows of one file into a downsampled curve for each metric."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..metrics import csv_lines, vocabulary
from ..metrics.vocabulary import ROW

if TYPE_CHECKING:
    from .rows import Row

DOWNSAMPLED_POINTS = 100  # a curve is downsampled to this many points
RECENT_POINTS = 100  # recent points that are also kept, so that the last evaluation has all its episodes
MAX_METRICS = 200
_MONITOR_STEP = "timesteps"


class LoggedPoint(NamedTuple):
    counters: dict[str, float]  # includes the row number
    value: float


class SampledCurve(NamedTuple):
    axis: str
    steps: list[float]
    values: list[float]


def downsample(positions: Sequence[float], count: int) -> list[int]:
    """Return the indexes of at most `count` evenly spread positions, including the first and the last."""
    if len(positions) <= count:
        return list(range(len(positions)))
    width = (positions[-1] - positions[0]) / (count - 1) or 1
    bins = {math.ceil((position - positions[0]) / width - 1e-9): index for index, position in enumerate(positions)}
    return list(bins.values())


class CurveCollector:
    """Collects the points of each metric in one file. `step` is the step column that the user named, if any."""

    def __init__(self, step: str) -> None:
        self.step = step
        self.points: dict[str, list[LoggedPoint]] = {}
        self.counted_steps = {ROW: 0.0, _MONITOR_STEP: 0.0}  # steps that are counted here, since no column holds them
        self.has_skipped_rows = False  # whether rows were skipped, which makes the counted steps estimates
        self._per_byte = dict(self.counted_steps)
        self._is_counter_cache: dict[str, bool] = {}  # whether each column is a counter

    def add(self, rows: Iterable[Row], size: int, skipped: int = 0) -> None:
        """Add rows that take `size` bytes of the file, and that follow `skipped` unread bytes."""
        self.has_skipped_rows |= bool(skipped)
        for name in self.counted_steps:
            self.counted_steps[name] += round(skipped * self._per_byte[name])
        before = dict(self.counted_steps)
        for row in rows:
            self._add_row(self._extract_numbers(row))
            self.counted_steps[ROW] += 1
        self._per_byte = {name: (self.counted_steps[name] - before[name]) / size for name in before}

    def _extract_numbers(self, row: Row) -> dict[str, float]:
        """Return a row's numbers, renamed by its text cells: a metric's name, or a role such as `val`."""
        numbers = {name: cell for name, cell in row.items() if isinstance(cell, (int, float))}
        if {"r", "l", "t"} <= numbers.keys():
            self.counted_steps[_MONITOR_STEP] += numbers["l"]
            episode = {f"monitor/{name}": numbers[short] for short, name in csv_lines.MONITOR_COLUMNS.items()}
            return {_MONITOR_STEP: self.counted_steps[_MONITOR_STEP], **episode}
        for column, word in row.items():
            if not isinstance(word, str):
                continue
            if vocabulary.is_metric_name_column(column) and "value" in numbers:
                numbers[word] = numbers.pop("value")
            elif len(vocabulary.split_words(word)) <= 2 and vocabulary.guess_role(word):
                numbers = {
                    name if self._is_counter(name) else f"{word}/{name}": number for name, number in numbers.items()
                }
        return numbers

    def _is_counter(self, name: str) -> bool:
        if name not in self._is_counter_cache:
            self._is_counter_cache[name] = bool(vocabulary.counter_rank(name)) or self._is_user_step(name)
        return self._is_counter_cache[name]

    def _is_user_step(self, name: str) -> bool:
        return bool(self.step) and vocabulary.name_matches(name, self.step)

    def _add_row(self, numbers: dict[str, float]) -> None:
        counters = {ROW: self.counted_steps[ROW]}
        for name, number in numbers.items():
            if self._is_counter(name):
                counters[name] = number
            elif name in self.points or len(self.points) < MAX_METRICS:
                points = self.points.setdefault(name, [])
                points.append(LoggedPoint(counters, number))
                if len(points) > 4 * DOWNSAMPLED_POINTS + RECENT_POINTS:
                    kept = downsample([point.counters[ROW] for point in points[:-RECENT_POINTS]], DOWNSAMPLED_POINTS)
                    points[:-RECENT_POINTS] = map(points.__getitem__, kept)

    def build_curves(self) -> dict[str, SampledCurve]:
        return {
            name: self._build_curve(points) for name, points in self.points.items() if name != csv_lines.INDEX_COLUMN
        }

    def _build_curve(self, points: list[LoggedPoint]) -> SampledCurve:
        names = points[len(points) // 2].counters
        ranked = sorted(names, key=lambda name: (not self._is_user_step(name), vocabulary.counter_rank(name) or (99,)))
        with_counter = {}
        for name in ranked:
            usable = [point for point in points if math.isfinite(point.counters.get(name, math.nan))]
            if usable:
                with_counter[name] = usable
        axis = _choose_axis({name: [point.counters[name] for point in usable] for name, usable in with_counter.items()})
        steps: list[float] = []
        values: list[float] = []
        for step, at_step in itertools.groupby(with_counter[axis], lambda point: point.counters[axis]):
            while steps and steps[-1] >= step:  # steps are logged again, as after a restart
                del steps[-1], values[-1]
            logged = [point.value for point in at_step]
            steps.append(step)
            values.append(sum(logged) / len(logged))
        return SampledCurve(axis, steps, values)


def _choose_axis(counters: dict[str, list[float]]) -> str:
    """Choose the most likely counter that never falls, or else one that seldom falls, or else the row number."""
    moves = {name: [new - old for old, new in zip(steps, steps[1:]) if new != old] for name, steps in counters.items()}
    falls = {name: sum(move < 0 for move in changes) for name, changes in moves.items()}
    moving = [name for name in counters if moves[name] and name != ROW]
    rising = [name for name in moving if not falls[name]]
    restarting = [name for name in moving if 3 * falls[name] <= len(moves[name])]
    return (rising or restarting or ([ROW] if moving else list(counters)))[0]
