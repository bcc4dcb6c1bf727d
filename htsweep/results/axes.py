"""Which column is a metric's step. A name only proposes one: it is taken if its numbers behave like steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from htsweep.results import vocabulary
from htsweep.results.curves import Array, Series, chained

Counters = Mapping[str, Array]  # columns that may be the step, the likeliest first, on the rows that a metric has

_MANY_RESTARTS = 20
_ENOUGH_FOR_A_TREND, _TREND = 30, 0.5  # episodes, and their correlation with their numbers
_TWICE = "a step was logged twice, as after a restart, and the later value counts"
_FEW_STEPS = 2  # that a restart logs twice; where more steps have several values, those are episodes


def series(values: Array, counters: Counters, stated: str | None, evaluation: bool) -> Series | None:
    """A metric's values over the `stated` counter, or over the first that is an axis. None if there is no such."""
    for name in [stated] if stated else counters:
        others = {other: steps for other, steps in counters.items() if other != name}
        steps = _through_epochs(counters[name], others)
        if stated:
            return _along(name, steps, values, others) if _can_count(steps) else None
        if _is_axis(steps, others, evaluation):
            return _along(name, steps, values, others)
    return None


def _through_epochs(steps: Array, others: Counters) -> Array:
    """A counter that starts again whenever another moves on is counted through. Any other stays as it is."""
    falls = np.diff(steps) < 0
    for outer in others.values() if falls.any() else ():
        moves = np.diff(outer) > 0
        if moves.all() or 2 * (moves & falls).sum() <= moves.sum() or not moves.any():
            continue
        epochs, epoch = np.unique(outer, return_inverse=True)
        lengths = np.zeros(len(epochs))
        np.maximum.at(lengths, epoch, steps)
        if steps.min() == 0:
            lengths += np.diff(np.unique(steps)).min()
        return steps + (np.cumsum(lengths) - lengths)[epoch]
    return steps


def _is_axis(steps: Array, others: Counters, evaluation: bool) -> bool:
    moves = np.diff(steps)
    if (moves > 0).all():
        return True
    another_rises = any((np.diff(other) > 0).all() for other in others.values())
    if (moves < 0).any():
        return not another_rises and _can_count(steps)
    sizes = np.unique(steps, return_counts=True)[1]
    of_episodes = any(map(vocabulary.counts_episodes, others))
    if len(sizes) == 1:  # one evaluation; or the length that all episodes have, or a step that was never set
        return evaluation and (of_episodes or not another_rises)
    in_groups = evaluation or (len(set(sizes[:-1])) == 1 and sizes[0] > 1)
    return not another_rises or 2 * len(sizes) > len(steps) or (of_episodes and in_groups)


def _can_count(steps: Array) -> bool:
    """Episode lengths fall about as often as they rise. A counter falls seldom, or onto steps that it has been at."""
    moves = np.diff(steps)
    falls = np.flatnonzero(moves < 0)
    if not len(falls) or (moves > 0).sum() > 2 * len(falls) or _out_of_order(steps):
        return True
    return bool(steps[falls[0] + 1] in steps[: falls[0]] and (moves > 0).sum() > len(falls) and _on_a_grid(steps))


def _on_a_grid(steps: Array) -> bool:
    strides = np.diff(np.unique(steps))
    return bool(np.allclose(strides / strides.min(), np.round(strides / strides.min())))


def _out_of_order(steps: Array) -> bool:
    """Whether the rows were just not written in order: by workers that race, or from a listing of checkpoints."""
    falls = np.flatnonzero(np.diff(steps) < 0)
    if not len(falls):
        return False
    if len(falls) > _MANY_RESTARTS:
        furthest_move = np.abs(np.argsort(steps, kind="stable") - np.arange(len(steps))).max()
        if furthest_move < len(steps) / _MANY_RESTARTS:
            return True
    distinct = np.unique(steps)
    strides = np.diff(distinct)
    round_numbers = len(set(strides)) == 1 or (strides.min() > 1 and not (distinct % strides.min()).any())
    return round_numbers and (len(distinct) == len(steps) or steps[0] > distinct[0])


def _along(name: str, steps: Array, values: Array, others: Counters) -> Series:
    if (np.diff(steps) > 0).all():
        return Series(steps, values, name)
    episodes = next((others[other] for other in others if vocabulary.counts_episodes(other)), None)
    order, notes = _sorted(steps) if _out_of_order(steps) else (np.arange(len(steps)), [])
    parts = []
    for rows in np.split(order, np.flatnonzero(np.diff(steps[order]) < 0) + 1):
        parts.append(_one_a_step(name, steps[rows], values[rows], None if episodes is None else episodes[rows]))
        notes += parts[-1].notes
    return chained([(part.steps, part.values) for part in parts], name).noting(*notes)


def _sorted(steps: Array) -> tuple[Array, list[str]]:
    """The rows in the order of their steps. Where the file comes back to a step or two, its last visit counts."""
    visits = np.cumsum(np.diff(steps, prepend=np.nan) != 0)
    distinct, step = np.unique(steps, return_inverse=True)
    last_visits = np.zeros(len(distinct), int)
    np.maximum.at(last_visits, step, visits)
    order, stale = np.argsort(steps, kind="stable"), visits < last_visits[step]
    if 0 < len(np.unique(steps[stale])) <= _FEW_STEPS:
        return order[~stale[order]], [_TWICE]
    return order, []


def _one_a_step(name: str, steps: Array, values: Array, episodes: Array | None) -> Series:
    """Of steps that never fall. What a restart logged twice counts once; the episodes of a step are averaged."""
    distinct, notes = np.unique(steps), []
    rows = np.stack([steps, np.zeros(len(steps)) if episodes is None else episodes], axis=1)
    _, from_the_end, counts = np.unique(rows[::-1], axis=0, return_index=True, return_counts=True)
    latest = np.sort(len(steps) - 1 - from_the_end)
    twice = len(np.unique(steps[len(steps) - 1 - from_the_end[counts > 1]]))
    if twice <= _FEW_STEPS and 2 * twice < len(distinct):
        if len(np.unique(np.column_stack([rows, np.nan_to_num(values)]), axis=0)) > len(latest):
            notes.append(_TWICE)
        steps, values = steps[latest], values[latest]
    starts = np.searchsorted(steps, distinct)
    sizes = np.diff(starts, append=len(steps))
    last = values[starts + sizes - 1]
    differ = np.maximum.reduceat(values, starts) != np.minimum.reduceat(values, starts)
    if episodes is None and (differ & (sizes > 1)).any():
        notes.append("several values at one step are averaged")
    return Series(distinct, np.where(differ, np.add.reduceat(values, starts) / sizes, last), name, tuple(notes))


def as_episodes(made: Series) -> Series:
    """An evaluation whose rows are episodes, numbered one by one and with no trend, is no learning curve."""
    one_by_one = len(made.steps) > 1 and made.steps[0] <= 1 and (np.diff(made.steps) == 1).all()
    if not (one_by_one and vocabulary.counts_episodes(made.axis)):
        return made
    if len(made.steps) >= _ENOUGH_FOR_A_TREND and abs(np.corrcoef(made.steps, made.values)[0, 1]) > _TREND:
        return made
    note = f"its rows are taken for the episodes of one evaluation, and averaged; --step {made.axis} keeps them apart"
    return replace(made, episodic=True).noting(note)
