"""One curve of what a program spread over several files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from htsweep.results import paths
from htsweep.results.curves import ROW, Series, agree, chained, counted, retells, starts_again
from htsweep.results.sheets import Column, Sheet
from htsweep.worker.metrics import vocabulary

T = TypeVar("T")
Curves = dict[str, Series]

_JOINED = "its numbered files are one curve, as each takes up the steps of the last"
_IN_TURN = "its monitors were not written side by side, and are joined as those of a resumed training"
_NOT_JOINED = "it is not joined to its like from beyond a checkpoint, as nothing shows that it goes on from there"


class Log(NamedTuple):
    paths: list[str]  # in the order of their writing
    curves: Curves


def _families(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    families: dict[Any, list[T]] = {}
    for item in items:
        families.setdefault(key(item), []).append(item)
    return list(families.values())


def interleave(monitors: dict[str, Sheet]) -> Iterable[tuple[list[str], Sheet]]:
    """Each environment of a vector lists its own episodes. In the order of their ends, their lengths count steps."""
    ordered = sorted(monitors, key=paths.as_written)
    episodes = {path: sheet.episodes for path, sheet in monitors.items() if sheet.episodes}
    for family in _families(ordered, lambda path: (paths.shape(path), episodes[path].environment)):
        sheets = [monitors[path] for path in family]
        lengths = np.concatenate([episodes[path].lengths for path in family])
        ends = np.concatenate([episodes[path].ends for path in family])
        order = np.argsort(ends, kind="stable")
        last_start = max(episodes[path].began for path in family)
        in_turn = any(episodes[path].ends[-1] < last_start for path in family if monitors[path].length)
        numbers = {}
        for name in (name for name in sheets[0].numbers if all(name in sheet.numbers for sheet in sheets)):
            values = np.concatenate([sheet.numbers[name].dense(sheet.length) for sheet in sheets])
            numbers[name] = Column.full(values[order])._replace(notes=(_IN_TURN,) if in_turn else ())
        steps = "timesteps", lengths[order].cumsum()
        yield family, Sheet(len(order), numbers, prefix=sheets[0].prefix, own_step=steps)


def rejoin(logs: list[Log], sequels: list[list[str]], resumed: list[list[str]]) -> list[Log]:
    """Files that differ only in a time or a version are one log. So are numbered ones whose steps go on.

    `sequels` are lists of files that the worker saw begun one after another, between checkpoints. Those that are
    `resumed` are one log whatever their steps, since each was begun where the last had been cut off.
    """
    begun = {path: index for listed in sequels for index, path in enumerate(listed)}

    def order(log: Log) -> tuple[Any, ...]:
        return begun.get(paths.original(log.paths[-1]), 0), paths.as_written(log.paths[-1])

    logs = sorted((log for log in logs if log.curves), key=order)
    joined = [_whole(family) for family in _families(logs, lambda log: paths.stem(log.paths[-1]))]
    whole = []
    for family in _families(joined, lambda log: paths.shape(log.paths[-1])):
        if [log.paths[-1] for log in family] in resumed:
            whole.append(_whole(family))
        else:
            whole += [_noted(_whole(family), _JOINED)] if _go_on(family) else family
    return [_noted(log, _NOT_JOINED) if _is_cut_off(log, sequels) else log for log in whole]


def without_twins(logs: list[Log]) -> list[Log]:
    """A logger may write the same curves in several formats, as progress.csv and progress.json. The first counts."""
    kept = []
    for family in _families(logs, lambda log: posixpath.splitext(paths.stem(log.paths[-1]))[0]):
        seen: Curves = {}
        for log in family:
            twins = {name for name in seen.keys() & log.curves if agree(seen[name].values, log.curves[name].values)}
            own = {name: series for name, series in log.curves.items() if name not in twins}
            seen = own | seen
            kept.append(Log(log.paths, own))
    return kept


def _is_cut_off(log: Log, sequels: list[list[str]]) -> bool:
    return any(log.paths[-1] in listed and not set(listed) <= set(log.paths) for listed in sequels)


def _noted(log: Log, note: str) -> Log:
    return Log(log.paths, {name: series.noting(note) for name, series in log.curves.items()})


def _is_placed(log: Log) -> bool:
    """The steps of a file with one row rise by chance too easily, unless they are the number in its name."""
    numbers = set(map(float, re.findall(r"[0-9]+", log.paths[-1])))
    return any(len(one.steps) > 1 or one.steps[0] in numbers for one in log.curves.values())


def _go_on(logs: list[Log]) -> bool:
    """Whether each file takes up the steps of the one before, and the last gets further than the first."""
    parts = [log.curves for log in logs]

    def pairs(earlier: Curves, later: Curves) -> list[tuple[Series, Series]]:
        return [(one, later[name]) for name, one in earlier.items() if name in later]

    def follows(earlier: Curves, later: Curves) -> bool:
        return _retold(earlier, later) or all(
            old.span is None and new.steps[0] > old.steps[0] and not starts_again(old.steps, new.steps)
            for old, new in pairs(earlier, later)
        )

    further = any(new.steps[-1] > old.steps[-1] for old, new in pairs(parts[0], parts[-1]))
    return further and any(map(_is_placed, logs)) and all(follows(*pair) for pair in zip(parts, parts[1:]))


def _retold(earlier: Curves, later: Curves) -> bool:
    """Whether the later file holds the earlier one's history too. A single number beside it may have changed."""
    histories = {name: one for name, one in earlier.items() if len(one.steps) > 1}
    histories = histories or {name: one for name, one in earlier.items() if one.span is None}
    return bool(histories) and all(
        name in later and retells((later[name].steps, later[name].values), (one.steps, one.values))
        for name, one in histories.items()
    )


def _whole(logs: list[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]
    parts = [log.curves for log in logs]
    parts = [*(part for part, later in zip(parts, parts[1:]) if not _retold(part, later)), parts[-1]]
    names = dict.fromkeys(name for part in parts for name in part)
    stretches = {name: [part[name] for part in parts if name in part] for name in names}
    whole = Log([path for log in logs for path in log.paths], {name: _joined(own) for name, own in stretches.items()})
    for name in filter(vocabulary.counter_rank, names):
        if _begins_anew(stretches[name]) and not whole.curves[name].notes:
            return _noted(whole, f"its {name} starts again in a later file, which may be of another training")
    return whole


def _begins_anew(counters: list[Series]) -> bool:
    return any(new.values[0] <= old.values[0] < old.values[-1] for old, new in zip(counters, counters[1:]))


def _joined(parts: list[Series]) -> Series:
    notes = [note for part in parts for note in part.notes]
    if len(parts) == 1:
        return parts[0]
    if len({part.axis for part in parts}) > 1:
        notes.append("its rows are counted, since its files have different step columns")
        parts = [counted(part.values) for part in parts]
    if parts[0].span is None:
        whole = chained([(part.steps, part.values) for part in parts], parts[0].axis)
        return replace(whole, episodic=parts[-1].episodic).noting(*notes)
    starts = np.cumsum([0, *(part.span or 0 for part in parts)])
    steps = np.concatenate([part.steps + start for part, start in zip(parts, starts)])
    return Series(steps, np.concatenate([part.values for part in parts]), ROW, span=starts[-1]).noting(*notes)
