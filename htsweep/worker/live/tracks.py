"""From the rows of one file to a thinned curve for each metric."""

from __future__ import annotations

import itertools
import math

from ..metrics import csv_lines, vocabulary
from ..metrics.vocabulary import ROW
from ..tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .rows import Row

POINTS = 100  # that a track is thinned to
LATEST = 100  # that it keeps besides, so that the episodes of the last evaluation are all there
MAX_TRACKS = 200
_MONITOR_STEP = "timesteps"


class Point(NamedTuple):
    counters: dict[str, float]  # with the row's number
    value: float


class Curve(NamedTuple):
    axis: str
    steps: list[float]
    values: list[float]


def thinned(places: Sequence[float], count: int) -> list[int]:
    """The indexes of at most so many of these rising places, evenly spread, with the first and the last."""
    if len(places) <= count:
        return list(range(len(places)))
    width = (places[-1] - places[0]) / (count - 1) or 1
    bins = {math.ceil((place - places[0]) / width - 1e-9): index for index, place in enumerate(places)}
    return list(bins.values())


class Tracks:
    """`step` is the column that the user has named as the step, if any."""

    def __init__(self, step: str) -> None:
        self.step = step
        self.points: dict[str, list[Point]] = {}
        self.counted = {ROW: 0.0, _MONITOR_STEP: 0.0}  # the steps that no column holds
        self.skipped = False  # then those are estimates
        self._per_byte = dict(self.counted)
        self._counts: dict[str, bool] = {}  # whether each column is a counter

    def add(self, rows: Iterable[Row], size: int, skipped: int = 0) -> None:
        """`size` is that of the rows in their file, and `skipped` that of those before them that were not read."""
        self.skipped |= bool(skipped)
        for name in self.counted:
            self.counted[name] += round(skipped * self._per_byte[name])
        before = dict(self.counted)
        for row in rows:
            self._add(self._plain(row))
            self.counted[ROW] += 1
        self._per_byte = {name: (self.counted[name] - before[name]) / size for name in before}

    def _plain(self, row: Row) -> dict[str, float]:
        """Its numbers, under the names that its words give them."""
        numbers = {name: cell for name, cell in row.items() if isinstance(cell, (int, float))}
        if {"r", "l", "t"} <= numbers.keys():
            self.counted[_MONITOR_STEP] += numbers["l"]
            episode = {f"monitor/{name}": numbers[short] for short, name in csv_lines.MONITOR_NAMES.items()}
            return {_MONITOR_STEP: self.counted[_MONITOR_STEP], **episode}
        for column, word in row.items():
            if not isinstance(word, str):
                continue
            if vocabulary.names_metrics(column) and "value" in numbers:
                numbers[word] = numbers.pop("value")
            elif len(vocabulary.words(word)) <= 2 and vocabulary.role(word):
                numbers = {name if self._is_counter(name) else f"{word}/{name}": one for name, one in numbers.items()}
        return numbers

    def _is_counter(self, name: str) -> bool:
        if name not in self._counts:
            self._counts[name] = bool(vocabulary.counter_rank(name)) or self._is_stated(name)
        return self._counts[name]

    def _is_stated(self, name: str) -> bool:
        return bool(self.step) and vocabulary.is_called(name, self.step)

    def _add(self, numbers: dict[str, float]) -> None:
        counters = {ROW: self.counted[ROW]}
        for name, number in numbers.items():
            if self._is_counter(name):
                counters[name] = number
            elif name in self.points or len(self.points) < MAX_TRACKS:
                points = self.points.setdefault(name, [])
                points.append(Point(counters, number))
                if len(points) > 4 * POINTS + LATEST:
                    kept = thinned([point.counters[ROW] for point in points[:-LATEST]], POINTS)
                    points[:-LATEST] = map(points.__getitem__, kept)

    def curves(self) -> dict[str, Curve]:
        return {name: self._curve(points) for name, points in self.points.items() if name != csv_lines.UNNAMED}

    def _curve(self, points: list[Point]) -> Curve:
        named = points[len(points) // 2].counters
        ranked = sorted(named, key=lambda name: (not self._is_stated(name), vocabulary.counter_rank(name) or (99,)))
        placed = {name: [one for one in points if math.isfinite(one.counters.get(name, math.nan))] for name in ranked}
        axis = _axis({name: [one.counters[name] for one in placed[name]] for name in ranked if placed[name]})
        steps: list[float] = []
        values: list[float] = []
        for step, alike in itertools.groupby(placed[axis], lambda point: point.counters[axis]):
            while steps and steps[-1] >= step:  # they are logged again, as after a restart
                del steps[-1], values[-1]
            found = [point.value for point in alike]
            steps.append(step)
            values.append(sum(found) / len(found))
        return Curve(axis, steps, values)


def _axis(counters: dict[str, list[float]]) -> str:
    """The likeliest that never falls; else one that seldom does; else the rows."""
    moves = {name: [new - old for old, new in zip(steps, steps[1:]) if new != old] for name, steps in counters.items()}
    falls = {name: sum(move < 0 for move in own) for name, own in moves.items()}
    moving = [name for name in counters if moves[name] and name != ROW]
    rising = [name for name in moving if not falls[name]]
    restarting = [name for name in moving if 3 * falls[name] <= len(moves[name])]
    return (rising or restarting or ([ROW] if moving else list(counters)))[0]
