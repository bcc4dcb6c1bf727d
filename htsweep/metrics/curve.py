"""A metric's curve, and how segments of a curve are joined after restarts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from htsweep.worker.metrics.name_heuristics import ROW as ROW

Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]  # increasing steps, and values

_STANDARD_ERRORS, _CLEAR_TREND = 2.5, 0.75  # the second applies when there are too few values to pass the first
_NEAR_START = 0.05  # as a share of a segment's range of steps
_LAST_POINTS = 10
_EVEN_REACH, _UNEVEN_REACH = 0.01, 0.1  # shares of a run's steps; episodes are uneven, and the last is cut off


class CurveSource(NamedTuple):
    """Where one curve came from, and how it was read."""

    file: str  # with a star where the names of joined files differ
    column: str
    axis: str
    notes: tuple[str, ...]
    role: str  # "evaluation", "training", "other" (unmarked, in a file with both of those) or ""
    single: bool  # whether it has one value, or may be the episodes of one evaluation
    episodic: bool  # whether it may be the episodes of one evaluation
    in_file: bool  # whether it is from the file that the user named; true if none was named
    over_step: bool  # whether its axis is the step that the user named; true if none was named


@dataclass(frozen=True)
class Series:
    """A curve with the name of its step axis and notes on how it was read."""

    steps: Array
    values: Array
    axis: str
    notes: tuple[str, ...] = ()  # the guesses that were made
    span: float | None = None  # if the steps are row numbers: the number at which a following file would start
    episodic: bool = False  # whether its points may be the episodes of one evaluation

    def with_notes(self, *notes: str) -> Series:
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))


def series_over_rows(values: Array) -> Series:
    return Series(np.arange(len(values), dtype=float), values, ROW, span=len(values))


def steps_restart(earlier: Array, later: Array) -> bool:
    """Return whether the later steps start near the first earlier step. Episode steps never match exactly."""
    first, restart = earlier[0], later[0]
    if earlier[-1] == first or (restart > first and restart in earlier):
        return False
    return bool(restart - first < _NEAR_START * (earlier[-1] - first))


def estimate_last_step(steps: Array) -> float:
    """Return the step up to which a run may have continued without logging another point."""
    gaps = np.diff(steps[-_LAST_POINTS:])
    if not len(gaps):
        return float(steps[-1])
    share = _UNEVEN_REACH if gaps.max() > 1.05 * gaps.min() else _EVEN_REACH
    return float(steps[-1] + min(gaps.max(), share * abs(steps[-1])))


def values_agree(first: Array, second: Array) -> bool:
    """Return whether two arrays are equal to single precision."""
    return len(first) == len(second) and bool(np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True))


def has_trend(runs: Sequence[Array]) -> bool:
    """Return whether the runs' values rise or fall more than by chance, using the mean Spearman correlation."""
    correlations, weights = [], []
    for values in runs:
        distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > 1:
            ranks = (np.cumsum(counts) - counts / 2)[index]
            correlations.append(np.corrcoef(ranks, np.arange(len(values)))[0, 1])
            weights.append(len(values) - 1)
    if not weights:
        return False
    by_chance = _STANDARD_ERRORS / np.sqrt(sum(weights))
    return bool(abs(np.average(correlations, weights=weights)) > min(by_chance, _CLEAR_TREND))


def repeats_history(later: Curve, earlier: Curve) -> bool:
    """Return whether a later curve repeats all of an earlier one, or most of it.

    A program that resumes from its last checkpoint repeats most. That counts only if the values vary too much to be
    equal by chance.
    """

    def same(count: int) -> bool:
        return all(np.array_equal(new[:count], old[:count], equal_nan=True) for new, old in zip(later, earlier))

    half = len(earlier[0]) // 2 + 1
    return same(len(earlier[0])) or (len(np.unique(earlier[1][:half])) > 2 and same(half))


def join_segments(segments: Sequence[Curve], axis: str) -> Series:
    """Join segments that were logged one after another, each with increasing steps.

    A segment that goes back replaces everything from its first step on. If the steps restart from the beginning, the
    run either resumed with a new counter or started over. The values at the first restart decide which.
    """
    finished: list[Curve] = []  # the segments before the last restart of the counter
    current = segments[0]
    resumed = None
    notes = []
    for segment in segments[1:]:
        restarts = steps_restart(current[0], segment[0]) and not repeats_history(segment, current)
        if restarts and resumed is None:
            resumed = _values_continue(current[1], segment[1])
            outcome = "are added up, as after a resume" if resumed else "only the last segment is used, as a new start"
            notes.append(f"the steps start again, and {outcome}")
        if restarts and resumed:
            finished.append(current)
        if restarts:
            current = segment
            continue
        kept = np.searchsorted(current[0], segment[0][0])
        if not repeats_history(segment, (current[0][kept:], current[1][kept:])):
            notes.append("steps were logged again, as after a restart, and the later values are used")
        current = np.concatenate([current[0][:kept], segment[0]]), np.concatenate([current[1][:kept], segment[1]])
    return Series(*_concatenate([*finished, current]), axis).with_notes(*notes)


def _concatenate(segments: list[Curve]) -> Curve:
    """Concatenate segments. Each counts on from the previous last step, or one interval later if it starts at 0."""
    steps = [segments[0][0]]
    for segment_steps, _ in segments[1:]:
        previous = steps[-1]
        gap = 0 if segment_steps[0] > 0 else previous[-1] - previous[-2] - segment_steps[0]
        steps.append(segment_steps + previous[-1] + gap)
    return np.concatenate(steps), np.concatenate([values for _, values in segments])


def _values_continue(earlier: Array, later: Array) -> bool:
    """Return whether the later values start nearer to the end of the earlier values than to their start."""
    window = max(1, len(earlier) // 10)
    earlier_start, earlier_end, later_start = earlier[:window].mean(), earlier[-window:].mean(), later[:window].mean()
    return bool(abs(later_start - earlier_end) <= abs(later_start - earlier_start))
