"""The one rule that turns a metric's steps and values, as they were logged, into a curve whose steps rise."""

from __future__ import annotations

import bisect
import itertools
import operator
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from .name_heuristics import ROW

_NEAR_START = 0.05  # as a share of a segment's range of steps
_MANY_RESTARTS = 20
_FEW_STEPS = 2  # a restart logs at most this many steps twice; more repeated steps mean episodes


class Series(NamedTuple):
    """A curve, and how it was read."""

    axis: str
    steps: Any
    values: Any
    notes: tuple[str, ...] = ()
    span: int = 0  # if the axis is ROW: the row at which a following file would start
    location: str = ""  # what its file calls it, if that is not its name
    role: str = ""
    is_minor: bool = False  # whether it is a summary, or a part, of another curve
    window: int = 0  # how many of its last points make a score, if they are episodes of training

    def with_notes(self, *notes: str) -> Series:
        return self._replace(notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self


def series_over_rows(values: Sequence[float]) -> Series:
    return Series(ROW, range(len(values)), array("d", values), span=len(values))


def rises(steps: Sequence[float]) -> bool:
    return all(map(operator.lt, steps, itertools.islice(steps, 1, None)))


def find_falls(steps: Sequence[float]) -> list[int]:
    """Return the indexes of the steps that are lower than the one before."""
    return list(itertools.compress(itertools.count(1), map(operator.gt, steps, itertools.islice(steps, 1, None))))


def is_on_grid(steps: Sequence[float]) -> bool:
    """Return whether all gaps between steps are multiples of the smallest gap."""
    distinct = sorted(set(steps))
    gaps = set(map(operator.sub, distinct[1:], distinct))
    smallest = min(gaps, default=1)
    return all(abs((gap / smallest + 0.5) % 1 - 0.5) < 1e-6 for gap in gaps)


def is_out_of_order(steps: Sequence[float]) -> bool:
    """Return whether steps fall for another reason than a restart.

    Parallel workers log a little out of order, too often for restarts. A list of checkpoints has each round step once.
    """
    falls = find_falls(steps)
    if len(falls) > _MANY_RESTARTS:
        order = sorted(range(len(steps)), key=steps.__getitem__)
        if max(map(abs, map(operator.sub, order, itertools.count()))) < len(steps) / _MANY_RESTARTS:
            return True
    distinct = sorted(set(steps)) if falls else []
    gaps = set(map(operator.sub, distinct[1:], distinct))
    is_round = len(gaps) == 1 or (min(gaps, default=0) > 1 and is_on_grid([0, *distinct]))
    return is_round and (len(distinct) == len(steps) or steps[0] > distinct[0])


def make_curve(
    axis: str, steps: Sequence[float], values: Sequence[float], episodes: Sequence[float] = (), any_order: bool = False
) -> Series:
    """Return the curve of values whose steps may repeat, go back or be out of order. `episodes` may number them."""
    if is_out_of_order(steps) or (any_order and len(set(steps)) == len(steps)):
        order = sorted(range(len(steps)), key=steps.__getitem__)
        steps, values, episodes = (cells and [cells[index] for index in order] for cells in (steps, values, episodes))
    bounds = [0, *find_falls(steps), len(steps)]
    parts = [slice(*bound) for bound in zip(bounds, bounds[1:])]
    return join_segments([_merge_repeats(axis, steps[part], values[part], episodes[part]) for part in parts])


def _merge_repeats(axis: str, steps: Sequence[float], values: Sequence[float], episodes: Sequence[float]) -> Series:
    """Return one value for each step: the mean of its episodes, or the later value if it was logged twice."""
    starts = [0, *itertools.compress(itertools.count(1), map(operator.ne, steps, steps[1:]))]
    ends = [*starts[1:], len(steps)]
    repeated = sum(end - start > 1 for start, end in zip(starts, ends))
    keeps_last = not episodes and repeated <= _FEW_STEPS and 2 * repeated <= len(starts)
    merged, note = array("d"), ""
    for start, end in zip(starts, ends):
        logged = values[start:end]
        kept = list(dict(zip(episodes[start:end], logged)).values()) if episodes else logged[-keeps_last:]
        merged.append(sum(kept) / len(kept))
        if len(kept) < len(logged) and len(set(logged)) > len(set(kept)):
            note = "a step was logged twice, as after a restart or a last evaluation, and the later value is used"
        elif not episodes and len(set(kept)) > 1:
            note = "several values at one step are averaged; --step row keeps them apart"
    return Series(axis, array("d", map(steps.__getitem__, starts)), merged, (note,) if note else ())


def starts_again(earlier: Sequence[float], later: Sequence[float]) -> bool:
    """Return whether the later steps start near the first earlier step. The steps of episodes never match exactly."""
    first, restart = earlier[0], later[0]
    if earlier[-1] == first or restart - first >= _NEAR_START * (earlier[-1] - first):
        return False
    return restart <= first or earlier[bisect.bisect_left(earlier, restart)] != restart


def repeats_history(later: Series, earlier: Series, start: int = 0) -> bool:
    """Return whether a curve repeats an earlier one from `start` on, or most of it, as after a checkpoint."""

    def same(count: int) -> bool:
        pairs = zip(later[1:3], earlier[1:3])
        return all(
            bytes(array("d", new[:count])) == bytes(array("d", old[start : start + count])) for new, old in pairs
        )

    length = len(earlier.steps) - start
    half = length // 2 + 1
    if half > len(later.steps):
        return not length
    return same(length) or (same(half) and len(set(later.values[:half])) > 2)  # a constant is equal by chance


def join_segments(segments: Sequence[Series]) -> Series:
    """Join curves that were logged one after another.

    A segment that goes back replaces everything from its first step on. If the steps start again from the beginning,
    the run either resumed with a new counter or started over. The values at the first such restart decide which.
    """
    if len(segments) == 1:
        return segments[0]
    notes = [note for segment in segments for note in segment.notes]
    joined, current = (segments[0]._replace(steps=array("d"), values=array("d")) for _ in range(2))
    has_resumed = None
    for segment in segments:
        kept = bisect.bisect_left(current.steps, segment.steps[0])
        if current.steps and starts_again(current.steps, segment.steps) and not repeats_history(segment, current):
            if has_resumed is None:
                has_resumed = _values_continue(current.values, segment.values)
                outcome = "are added up, as after a resume" if has_resumed else "only the last segment is used"
                notes.append(f"the steps start again, and {outcome}")
            if has_resumed:
                _append_counting_on(joined, current)
            kept = 0
        elif not repeats_history(segment, current, kept):
            notes.append("steps were logged again, as after a restart, and the later values are used")
        current.steps[kept:], current.values[kept:] = array("d", segment.steps), array("d", segment.values)
    _append_counting_on(joined, current)
    return joined.with_notes(*notes)


def _append_counting_on(curve: Series, segment: Series) -> None:
    """Append a segment, counting on from the curve's last step, or from one interval later if it starts at 0."""
    steps, offset = curve.steps, 0
    if steps:
        offset = steps[-1] if segment.steps[0] > 0 else 2 * steps[-1] - steps[-2] - segment.steps[0]
    steps.extend(step + offset for step in segment.steps)
    curve.values.extend(segment.values)


def _values_continue(earlier: Sequence[float], later: Sequence[float]) -> bool:
    """Return whether the later values start nearer to the end of the earlier values than to their start."""
    size = max(1, len(earlier) // 10)
    start, end, restart = (sum(part) / len(part) for part in (earlier[:size], earlier[-size:], later[:size]))
    return abs(restart - end) <= abs(restart - start)


def average_curves(parts: Sequence[Series]) -> Series:
    """Average, at each step, the latest value of each curve that has started. So the last values are averaged too."""
    steps = sorted(set().union(*(part.steps for part in parts)))
    values = array("d")
    for step in steps:
        latest = [part.values[bisect.bisect_right(part.steps, step) - 1] for part in parts if part.steps[0] <= step]
        values.append(sum(latest) / len(latest))
    return Series(parts[0].axis, steps, values, span=parts[0].span and len(steps))
