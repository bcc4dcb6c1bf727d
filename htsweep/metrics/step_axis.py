"""Choose a metric's step axis. A name only makes a column a candidate; its numbers must behave like steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from htsweep.metrics.curve import Array, Series, join_segments
from htsweep.worker.metrics import name_heuristics

Counters = Mapping[str, Array]  # candidate step columns, the most likely first, on the rows that a metric has

_MANY_RESTARTS = 20
_FEW_STEPS = 2  # a restart logs at most this many steps twice; more repeated steps mean episodes
_LOGGED_TWICE_NOTE = "a step was logged twice, as after a restart or a last evaluation, and the later value is used"


def build_series(
    values: Array, counters: Counters, proposed: Iterable[str], named_by_user: bool, evaluation: bool
) -> Series | None:
    """Return a curve over the first proposed counter that is a valid axis. The checks are looser if `named_by_user`."""
    for name in filter(counters.__contains__, proposed):
        others = {other: steps for other, steps in counters.items() if other != name}
        steps = _accumulate_over_epochs(counters[name], others)
        if could_be_steps(steps) if named_by_user else _is_axis(steps, others, evaluation):
            return _series_along(name, steps, values, others)
    return None


def _rises(steps: Array) -> bool:
    return bool((np.diff(steps) > 0).all())


def _is_majority(flags: Array) -> bool:
    return bool(2 * np.count_nonzero(flags) > len(flags))


def _find_falls(steps: Array) -> Array:
    """Return the rows after which the steps decrease."""
    return np.flatnonzero(np.diff(steps) < 0)


def is_on_grid(steps: Array) -> bool:
    """Return whether all gaps between steps are multiples of the smallest gap."""
    strides = np.diff(np.unique(steps))
    multiples = strides / strides.min(initial=np.inf)
    return bool(np.allclose(multiples, np.round(multiples)))


def _accumulate_over_epochs(steps: Array, others: Counters) -> Array:
    """Make a counter cumulative if it restarts whenever another counter, such as the epoch, increases."""
    falls = np.diff(steps) < 0
    for outer in others.values() if falls.any() else ():
        if _rises(outer) or not _is_majority(falls[np.diff(outer) > 0]):
            continue
        epochs, epoch = np.unique(outer, return_inverse=True)
        lengths = np.zeros(len(epochs))
        np.maximum.at(lengths, epoch, steps)
        if steps.min() == 0:
            lengths += np.diff(np.unique(steps)).min()
        return steps + (np.cumsum(lengths) - lengths)[epoch]
    return steps


def _is_axis(steps: Array, others: Counters, evaluation: bool) -> bool:
    if _rises(steps):
        return True
    another_rises = any(map(_rises, others.values()))
    if len(_find_falls(steps)):
        return not another_rises and could_be_steps(steps)
    has_episodes = any(map(name_heuristics.counts_episodes, others))
    sizes = np.unique(steps, return_counts=True)[1]
    if len(sizes) == 1:  # one evaluation, a fixed episode length, or a step that was never set
        return evaluation and (has_episodes or not another_rises)
    mostly_rises = 2 * len(sizes) > len(steps)
    in_even_groups = sizes[0] > 1 and len(set(sizes[:-1])) == 1
    return mostly_rises or not another_rises or (has_episodes and (evaluation or in_even_groups))


def could_be_steps(steps: Array) -> bool:
    """Return whether numbers could be a step counter.

    A counter seldom falls, or falls back to earlier steps. Episode lengths fall about as often as they rise.
    """
    falls, rises = _find_falls(steps), np.count_nonzero(np.diff(steps) > 0)
    if not len(falls) or rises > 2 * len(falls) or _is_out_of_order(steps):
        return True
    goes_back = steps[falls[0] + 1] in steps[: falls[0]]
    return bool(goes_back and rises > len(falls) and is_on_grid(steps))


def _is_out_of_order(steps: Array) -> bool:
    return len(_find_falls(steps)) > 0 and (_is_locally_unordered(steps) or _is_shuffled(steps))


def _is_locally_unordered(steps: Array) -> bool:
    """Return whether steps are out of order as parallel workers log them: too often for restarts, and never far."""
    furthest_move = np.abs(np.argsort(steps, kind="stable") - np.arange(len(steps))).max()
    return len(_find_falls(steps)) > _MANY_RESTARTS and bool(furthest_move < len(steps) / _MANY_RESTARTS)


def _is_shuffled(steps: Array) -> bool:
    """Return whether steps are round numbers in any order, as in a list of checkpoints, and not a restart."""
    distinct = np.unique(steps)
    strides = np.diff(distinct)
    even = len(set(strides)) == 1
    multiples = strides.min() > 1 and not (distinct % strides.min()).any()
    return (even or multiples) and (len(distinct) == len(steps) or steps[0] > distinct[0])


def _series_along(name: str, steps: Array, values: Array, others: Counters) -> Series:
    """Build a curve from steps that may repeat, go back or be out of order."""
    if _rises(steps):
        return Series(steps, values, name)
    episodes = next((others[other] for other in others if name_heuristics.counts_episodes(other)), None)
    order, notes = _sort_rows(steps) if _is_out_of_order(steps) else (np.arange(len(steps)), [])
    segments = []
    for segment in np.split(order, _find_falls(steps[order]) + 1):
        episode_ids = np.zeros(len(segment)) if episodes is None else episodes[segment]
        rows = segment[_drop_repeats(steps[segment], episode_ids)]
        if _has_conflicts(steps[segment], episode_ids, values[segment]) and len(rows) < len(segment):
            notes.append(_LOGGED_TWICE_NOTE)
        if episodes is None and _has_conflicts(steps[rows], np.zeros(len(rows)), values[rows]):
            notes.append("several values at one step are averaged; --step row keeps them apart")
        segments.append(_average_by_step(steps[rows], values[rows]))
    return join_segments(segments, name).with_notes(*notes)


def _sort_rows(steps: Array) -> tuple[Array, list[str]]:
    """Return the row order that sorts the steps, and any notes. If a few steps recur, their last visit counts."""
    visits = np.cumsum(np.diff(steps, prepend=np.nan) != 0)
    distinct, step_index = np.unique(steps, return_inverse=True)
    last_visits = np.zeros(len(distinct), int)
    np.maximum.at(last_visits, step_index, visits)
    order, stale = np.argsort(steps, kind="stable"), visits < last_visits[step_index]
    if 0 < len(np.unique(steps[stale])) <= _FEW_STEPS:
        return order[~stale[order]], [_LOGGED_TWICE_NOTE]
    return order, []


def _drop_repeats(steps: Array, episodes: Array) -> Array:
    """Return a mask of the rows to keep: the last of each step and episode if only a few repeat, or else all."""
    order = np.lexsort([episodes, steps])
    repeats = (np.diff(steps[order]) == 0) & (np.diff(episodes[order]) == 0)
    stale = order[:-1][repeats]
    repeated_steps, kept = len(np.unique(steps[stale])), np.ones(len(steps), bool)
    if repeated_steps <= _FEW_STEPS and 2 * repeated_steps < len(np.unique(steps)):
        kept[stale] = False
    return kept


def _has_conflicts(steps: Array, episodes: Array, values: Array) -> bool:
    """Return whether any step and episode has two different values."""
    order = np.lexsort([episodes, steps])
    repeats = (np.diff(steps[order]) == 0) & (np.diff(episodes[order]) == 0)
    return not np.array_equal(values[order[:-1][repeats]], values[order[1:][repeats]], equal_nan=True)


def _average_by_step(steps: Array, values: Array) -> tuple[Array, Array]:
    """Average the values at each step. The steps must be sorted."""
    distinct, starts, sizes = np.unique(steps, return_index=True, return_counts=True)
    return distinct, np.add.reduceat(values, starts) / sizes
