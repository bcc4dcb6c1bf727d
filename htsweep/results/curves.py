"""A metric's curve, and how stretches of one are put together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from htsweep.worker.metrics.vocabulary import ROW as ROW

Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]  # steps, which rise, and values

_STANDARD_ERRORS, _PLAIN_TREND = 2.5, 0.75  # the second is for values so few that none could pass the first
_NEAR_THE_START = 0.05  # of a stretch's span of steps
_LAST_POINTS = 10
_EVEN_REACH, _UNEVEN_REACH = 0.01, 0.1  # of a run's steps. Episodes are uneven, and the last is cut off.


@dataclass(frozen=True)
class Series:
    """A curve, with how it was read."""

    steps: Array
    values: Array
    axis: str
    notes: tuple[str, ...] = ()  # what was decided that the file does not say
    span: float | None = None  # if we counted the steps: where a file that goes on from this one would count from
    episodic: bool = False  # whether its points may be the episodes of one evaluation

    def noting(self, *notes: str) -> Series:
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))


def counted(values: Array) -> Series:
    return Series(np.arange(len(values), dtype=float), values, ROW, span=len(values))


def starts_again(earlier: Array, later: Array) -> bool:
    """Whether the later steps begin about where the earlier ones did. Those of episodes never match exactly."""
    first, landing = earlier[0], later[0]
    if earlier[-1] == first or (landing > first and landing in earlier):
        return False
    return bool(landing - first < _NEAR_THE_START * (earlier[-1] - first))


def reach(steps: Array) -> float:
    """The step before which a run with these steps may still have been going, since no further point was due."""
    gaps = np.diff(steps[-_LAST_POINTS:])
    if not len(gaps):
        return float(steps[-1])
    share = _UNEVEN_REACH if gaps.max() > 1.05 * gaps.min() else _EVEN_REACH
    return float(steps[-1] + min(gaps.max(), share * abs(steps[-1])))


def agree(one: Array, other: Array) -> bool:
    """Whether they are the same values, as far as single precision holds them."""
    return len(one) == len(other) and bool(np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True))


def has_a_trend(runs: Sequence[Array]) -> bool:
    """Whether these runs' values go one way more than a shuffle's would, by the mean of Spearman's correlation."""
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
    return bool(abs(np.average(correlations, weights=weights)) > min(by_chance, _PLAIN_TREND))


def retells(later: Curve, earlier: Curve) -> bool:
    """With all of it; or with most, as when a program goes back to its last save, if that is too varied for chance."""

    def same(count: int) -> bool:
        return all(np.array_equal(new[:count], old[:count], equal_nan=True) for new, old in zip(later, earlier))

    half = len(earlier[0]) // 2 + 1
    return same(len(earlier[0])) or (len(np.unique(earlier[1][:half])) > 2 and same(half))


def chained(stretches: Sequence[Curve], axis: str) -> Series:
    """One curve of stretches that were logged one after another, each with rising steps.

    A stretch that goes back replaces all that was logged from there on. One whose steps start again was either resumed
    with a new counter, or begun anew; the values at the first such place tell which is likelier.
    """
    done: list[Curve] = []  # from before the counter last started again
    leg, resumed, notes = stretches[0], None, []
    for stretch in stretches[1:]:
        again = starts_again(leg[0], stretch[0]) and not retells(stretch, leg)
        if again and resumed is None:
            resumed = _takes_up(leg[1], stretch[1])
            outcome = "are counted on, as after a resume" if resumed else "only the last stretch counts, as a new start"
            notes.append(f"its steps start again, and {outcome}")
        if again and resumed:
            done.append(leg)
        if again:
            leg = stretch
            continue
        kept = np.searchsorted(leg[0], stretch[0][0])
        if not retells(stretch, (leg[0][kept:], leg[1][kept:])):
            notes.append("steps were logged again, as after a restart, and the later values count")
        leg = np.concatenate([leg[0][:kept], stretch[0]]), np.concatenate([leg[1][:kept], stretch[1]])
    return Series(*_end_to_end([*done, leg]), axis).noting(*notes)


def _end_to_end(legs: list[Curve]) -> Curve:
    """Each counts on from the last step of the one before; or from a stride after that, if it starts at 0."""
    steps = [legs[0][0]]
    for own, _ in legs[1:]:
        before = steps[-1]
        steps.append(own + before[-1] + (0 if own[0] > 0 else before[-1] - before[-2] - own[0]))
    return np.concatenate(steps), np.concatenate([values for _, values in legs])


def _takes_up(earlier: Array, later: Array) -> bool:
    """Whether the later values begin nearer to where the earlier ones ended than to where those began."""
    few = max(1, len(earlier) // 10)
    began, ended, begins = earlier[:few].mean(), earlier[-few:].mean(), later[:few].mean()
    return bool(abs(begins - ended) <= abs(begins - began))
