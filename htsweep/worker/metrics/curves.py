"""The one rule that turns a metric's steps and values, as they were logged, into a curve whose steps rise."""

from __future__ import annotations

import bisect
import itertools
import operator
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

_NEAR_START = 0.05  # as a share of the range of steps so far
_MANY_RESTARTS = 20
_FEW_STEPS = 2  # a restart logs at most this many steps twice; more repeated steps mean episodes
_LOGGED_AGAIN = "steps were logged again, as after a restart or a last evaluation, and the later values are used"


class Series(NamedTuple):
    """A curve, and how it was read."""

    axis: str
    steps: Any
    values: Any
    notes: tuple[str, ...] = ()
    location: str = ""  # what its file calls it, if that is not its name
    role: str = ""
    is_minor: bool = False  # whether it is a summary, or a part, of another curve
    window: int = 0  # how many of its last points make a score, if they are episodes of training

    def with_notes(self, *notes: str) -> Series:
        return self._replace(notes=tuple(dict.fromkeys(filter(None, (*self.notes, *notes))))) if notes else self


def rises(steps: Sequence[float]) -> bool:
    return all(map(operator.lt, steps, itertools.islice(steps, 1, None)))


def find_falls(steps: Sequence[float]) -> list[int]:
    """Return the indexes of the steps that are lower than the one before."""
    return list(itertools.compress(itertools.count(1), map(operator.gt, steps, itertools.islice(steps, 1, None))))


def starts_again(first: float, last: float, step: float) -> bool:
    """Return whether a step is back near the first one. The steps at which episodes end never match exactly."""
    return first < last and step - first < _NEAR_START * (last - first)


def is_out_of_order(steps: Sequence[float]) -> bool:
    """Return whether steps fall without a restart, as in a list of checkpoints or a log of parallel workers."""
    falls = find_falls(steps)
    if 3 * len(falls) >= len(steps) or len(falls) > _MANY_RESTARTS:
        return len(set(steps)) > 0.9 * len(steps) or steps[0] > min(steps)
    is_repeat = (steps.index(steps[at]) < at or starts_again(steps[0], steps[at - 1], steps[at]) for at in falls)
    return bool(falls) and not any(is_repeat)


def make_curve(axis: str, steps: Any, values: Any, episodes: Any = (), may_average: bool = True) -> Series:
    """Return the curve of values whose steps may repeat, go back or be out of order. `episodes` may number them."""
    if is_out_of_order(steps):
        order = sorted(range(len(steps)), key=steps.__getitem__)
        steps, values, episodes = (cells and [cells[index] for index in order] for cells in (steps, values, episodes))
    bounds = [0, *find_falls(steps), len(steps)]
    parts = map(slice, bounds, bounds[1:])
    return join_segments([_merge_repeats(axis, steps[at], values[at], episodes[at], may_average) for at in parts])


def _merge_repeats(axis: str, steps: Any, values: Any, episodes: Any, may_average: bool) -> Series:
    """Return one value for each step: the mean of its episodes, or the later value if it was logged again."""
    if rises(steps):
        return Series(axis, steps, values)
    starts = [0, *itertools.compress(itertools.count(1), map(operator.ne, steps, steps[1:]))]
    ends = [*starts[1:], len(steps)]
    repeated = sum(end - start > 1 for start, end in zip(starts, ends))
    keeps_last = not may_average or (repeated <= _FEW_STEPS and 2 * repeated <= len(starts))
    merged, note = array("d"), ""
    for start, end in zip(starts, ends):
        logged = values[start:end]
        kept = list(dict(zip(episodes[start:end], logged)).values()) if episodes else logged[-keeps_last:]
        merged.append(sum(kept) / len(kept))
        if len(set(kept)) < len(set(logged)):
            note = _LOGGED_AGAIN
        elif not episodes and len(set(kept)) > 1:
            note = "several values at one step are averaged; --step row keeps them apart"
    return Series(axis, array("d", map(steps.__getitem__, starts)), merged).with_notes(note)


def join_segments(segments: Sequence[Series]) -> Series:
    """Join curves that were logged one after another.

    A segment that goes back replaces everything from its first step on. If the steps start again from the beginning,
    the run either resumed with a new counter or started over. The values at the first such restart decide which.
    """
    steps, values, notes = array("d"), array("d"), [note for segment in segments for note in segment.notes]
    start, offset, has_resumed = 0, 0.0, None  # where the current counter began, and what is added to it
    for segment in segments:
        kept = bisect.bisect_left(steps, segment.steps[0] + offset)
        is_repeat = values[kept : kept + 2] == array("d", segment.values[: min(2, len(values) - kept)])
        is_known_step = start < kept < len(steps) and steps[kept] == segment.steps[0] + offset
        if not (is_repeat or is_known_step) and starts_again(steps[start], steps[-1], segment.steps[0] + offset):
            if has_resumed is None:
                has_resumed = _values_continue(values, segment.values)
                outcome = "are added up, as after a resume" if has_resumed else "only the last segment is used"
                notes.append(f"the steps start again, and {outcome}")
            if has_resumed:
                offset = steps[-1] if segment.steps[0] > 0 else 2 * steps[-1] - steps[-2] - segment.steps[0]
            kept = start = len(steps) if has_resumed else 0
        elif not is_repeat:
            notes.append(_LOGGED_AGAIN)
        start = min(start, kept)
        steps[kept:], values[kept:] = array("d", (step + offset for step in segment.steps)), array("d", segment.values)
    return segments[0]._replace(steps=steps, values=values).with_notes(*notes)


def _values_continue(earlier: Sequence[float], later: Sequence[float]) -> bool:
    """Return whether the later values start nearer to the end of the earlier values than to their start."""
    size = max(1, len(earlier) // 10)
    start, end, restart = (sum(part) / len(part) for part in (earlier[:size], earlier[-size:], later[:size]))
    return abs(restart - end) <= abs(restart - start)
