"""Which column is a metric's step. A name only proposes one: it is taken if its numbers behave like steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from htsweep.results.curves import Array, Series, chained
from htsweep.worker.metrics import vocabulary

Counters = Mapping[str, Array]  # columns that may be the step, the likeliest first, on the rows that a metric has

_MANY_RESTARTS = 20
_FEW_STEPS = 2  # that a restart logs twice; where more steps have several values, those are episodes
_TWICE = "a step was logged twice, as after a restart or a last evaluation, and the later value counts"


def series(values: Array, counters: Counters, proposed: Iterable[str], stated: bool, evaluation: bool) -> Series | None:
    """A metric's values over the first proposed counter that is an axis. Less is asked of a `stated` one."""
    for name in filter(counters.__contains__, proposed):
        others = {other: steps for other, steps in counters.items() if other != name}
        steps = _through_epochs(counters[name], others)
        if can_count(steps) if stated else _is_axis(steps, others, evaluation):
            return _along(name, steps, values, others)
    return None


def _rises(steps: Array) -> bool:
    return bool((np.diff(steps) > 0).all())


def _most(flags: Array) -> bool:
    return bool(2 * np.count_nonzero(flags) > len(flags))


def _falls(steps: Array) -> Array:
    """The rows after which they do."""
    return np.flatnonzero(np.diff(steps) < 0)


def on_a_grid(steps: Array) -> bool:
    strides = np.diff(np.unique(steps))
    shares = strides / strides.min(initial=np.inf)
    return bool(np.allclose(shares, np.round(shares)))


def _through_epochs(steps: Array, others: Counters) -> Array:
    """A counter that starts again whenever another moves on is counted through. Any other stays as it is."""
    falls = np.diff(steps) < 0
    for outer in others.values() if falls.any() else ():
        if _rises(outer) or not _most(falls[np.diff(outer) > 0]):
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
    if len(_falls(steps)):
        return not another_rises and can_count(steps)
    of_episodes = any(map(vocabulary.counts_episodes, others))
    sizes = np.unique(steps, return_counts=True)[1]
    if len(sizes) == 1:  # one evaluation; or the length that all episodes have, or a step that was never set
        return evaluation and (of_episodes or not another_rises)
    mostly_rises = 2 * len(sizes) > len(steps)
    in_even_groups = sizes[0] > 1 and len(set(sizes[:-1])) == 1
    return mostly_rises or not another_rises or (of_episodes and (evaluation or in_even_groups))


def can_count(steps: Array) -> bool:
    """Episode lengths fall about as often as they rise. A counter falls seldom, or onto steps that it has been at."""
    falls, rises = _falls(steps), np.count_nonzero(np.diff(steps) > 0)
    if not len(falls) or rises > 2 * len(falls) or _is_out_of_order(steps):
        return True
    goes_back = steps[falls[0] + 1] in steps[: falls[0]]
    return bool(goes_back and rises > len(falls) and on_a_grid(steps))


def _is_out_of_order(steps: Array) -> bool:
    return len(_falls(steps)) > 0 and (_is_jostled(steps) or _is_shuffled(steps))


def _is_jostled(steps: Array) -> bool:
    """As by workers that race: too often for restarts, and never far."""
    furthest_move = np.abs(np.argsort(steps, kind="stable") - np.arange(len(steps))).max()
    return len(_falls(steps)) > _MANY_RESTARTS and bool(furthest_move < len(steps) / _MANY_RESTARTS)


def _is_shuffled(steps: Array) -> bool:
    """As by a listing of checkpoints: round numbers, which do not begin with the first and then repeat."""
    distinct = np.unique(steps)
    strides = np.diff(distinct)
    even = len(set(strides)) == 1
    multiples = strides.min() > 1 and not (distinct % strides.min()).any()
    return (even or multiples) and (len(distinct) == len(steps) or steps[0] > distinct[0])


def _along(name: str, steps: Array, values: Array, others: Counters) -> Series:
    if _rises(steps):
        return Series(steps, values, name)
    episodes = next((others[other] for other in others if vocabulary.counts_episodes(other)), None)
    order, notes = _sorted(steps) if _is_out_of_order(steps) else (np.arange(len(steps)), [])
    stretches = []
    for stretch in np.split(order, _falls(steps[order]) + 1):
        numbers = np.zeros(len(stretch)) if episodes is None else episodes[stretch]
        rows = stretch[_once_each(steps[stretch], numbers)]
        if _differ(steps[stretch], numbers, values[stretch]) and len(rows) < len(stretch):
            notes.append(_TWICE)
        if episodes is None and _differ(steps[rows], np.zeros(len(rows)), values[rows]):
            notes.append("several values at one step are averaged; --step row keeps them apart")
        stretches.append(_averaged(steps[rows], values[rows]))
    return chained(stretches, name).noting(*notes)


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


def _once_each(steps: Array, episodes: Array) -> Array:
    """Which rows count: the last of each step and episode if just a few steps were logged twice, and else all."""
    order = np.lexsort([episodes, steps])
    again = (np.diff(steps[order]) == 0) & (np.diff(episodes[order]) == 0)
    stale = order[:-1][again]
    twice, kept = len(np.unique(steps[stale])), np.ones(len(steps), bool)
    if twice <= _FEW_STEPS and 2 * twice < len(np.unique(steps)):
        kept[stale] = False
    return kept


def _differ(steps: Array, episodes: Array, values: Array) -> bool:
    """Whether some step and episode has two values that are not the same."""
    order = np.lexsort([episodes, steps])
    again = (np.diff(steps[order]) == 0) & (np.diff(episodes[order]) == 0)
    return not np.array_equal(values[order[:-1][again]], values[order[1:][again]], equal_nan=True)


def _averaged(steps: Array, values: Array) -> tuple[Array, Array]:
    """Of steps that never fall."""
    distinct, starts, sizes = np.unique(steps, return_index=True, return_counts=True)
    return distinct, np.add.reduceat(values, starts) / sizes
