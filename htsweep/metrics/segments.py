"""Join a curve that a program wrote to several files, as it does after a restart."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from htsweep.metrics import naming
from htsweep.metrics.curve import (
    ROW,
    Series,
    join_segments,
    repeats_history,
    series_over_rows,
    steps_restart,
    values_agree,
)
from htsweep.metrics.raw_table import NumberColumn, RawTable
from htsweep.worker.metrics import name_heuristics

T = TypeVar("T")
Curves = dict[str, Series]

_JOINED_NOTE = "the numbered files are one curve, since each continues the steps of the previous one"
_SEQUENTIAL_NOTE = "the monitor files were written one after another, and are joined as one resumed training"
_NOT_JOINED_NOTE = (
    "this file is not joined to the similar one across a checkpoint: nothing shows that they form one curve"
)


class MetricLog(NamedTuple):
    """The curves of one file, or of several files that were joined."""

    paths: list[str]  # in the order in which they were written
    curves: Curves


def _group_by(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def merge_monitors(monitors: dict[str, RawTable]) -> Iterable[tuple[list[str], RawTable]]:
    """Merge the monitor files of each vectorised environment into one table.

    Episodes are sorted by their end time, and the step is the sum of their lengths.
    """
    ordered = sorted(monitors, key=naming.write_order_key)
    episodes = {path: table.episodes for path, table in monitors.items() if table.episodes}
    for group in _group_by(ordered, lambda path: (naming.mask_numbers(path), episodes[path].environment)):
        tables = [monitors[path] for path in group]
        lengths = np.concatenate([episodes[path].lengths for path in group])
        ends = np.concatenate([episodes[path].ends for path in group])
        order = np.argsort(ends, kind="stable")
        last_start = max(episodes[path].start_time for path in group)
        is_sequential = any(episodes[path].ends[-1] < last_start for path in group if monitors[path].length)
        notes = [_SEQUENTIAL_NOTE] if is_sequential else []
        numbers = {}
        for name in (name for name in tables[0].numbers if all(name in table.numbers for table in tables)):
            values = np.concatenate([table.numbers[name].to_dense(table.length) for table in tables])
            numbers[name] = NumberColumn.from_values(values[order], *notes)
        steps = "timesteps", lengths[order].cumsum()
        yield group, RawTable(len(order), numbers, prefix=tables[0].prefix, own_step=steps)


def join_logs(logs: list[MetricLog], successive: list[list[str]], resumed: list[list[str]]) -> list[MetricLog]:
    """Join files whose paths differ only in a time or a version, and numbered files whose steps continue.

    `successive` has lists of files that the worker saw start one after another, between checkpoints. Each list in
    `resumed` is one log whatever its steps, since each file was started where the previous one was cut off.
    """
    start_order = {path: index for files in successive for index, path in enumerate(files)}

    def order(log: MetricLog) -> tuple[Any, ...]:
        return start_order.get(naming.original_path(log.paths[-1]), 0), naming.write_order_key(log.paths[-1])

    logs = sorted((log for log in logs if log.curves), key=order)
    joined = [_merge_logs(group) for group in _group_by(logs, lambda log: naming.strip_segment_parts(log.paths[-1]))]
    result = []
    for group in _group_by(joined, lambda log: naming.mask_numbers(log.paths[-1])):
        if [log.paths[-1] for log in group] in resumed:
            result.append(_merge_logs(group))
        else:
            result += [_add_note(_merge_logs(group), _JOINED_NOTE)] if _steps_continue(group) else group
    return [_add_note(log, _NOT_JOINED_NOTE) if _is_cut_off(log, successive) else log for log in result]


def drop_duplicate_formats(logs: list[MetricLog]) -> list[MetricLog]:
    """Drop curves that a logger also wrote in another format, such as progress.csv and progress.json."""
    kept = []
    for group in _group_by(logs, lambda log: posixpath.splitext(naming.strip_segment_parts(log.paths[-1]))[0]):
        seen: Curves = {}
        for log in group:
            unique = {
                name: series
                for name, series in log.curves.items()
                if not (name in seen and values_agree(seen[name].values, series.values))
            }
            seen = unique | seen
            kept.append(MetricLog(log.paths, unique))
    return kept


def _is_cut_off(log: MetricLog, successive: list[list[str]]) -> bool:
    """Return whether a log was not joined to all the files that the worker saw before or after it."""
    return any(log.paths[-1] in files and not set(files) <= set(log.paths) for files in successive)


def _add_note(log: MetricLog, note: str) -> MetricLog:
    return MetricLog(log.paths, {name: series.with_notes(note) for name, series in log.curves.items()})


def _has_reliable_steps(log: MetricLog) -> bool:
    """Return whether a log's steps can be trusted to order it.

    The steps of one-row files too easily rise by chance, unless the step is also the number in the file's name.
    """
    numbers = set(map(float, re.findall(r"[0-9]+", log.paths[-1])))
    return any(len(series.steps) > 1 or series.steps[0] in numbers for series in log.curves.values())


def _steps_continue(logs: list[MetricLog]) -> bool:
    """Return whether each file continues the steps of the previous one, and the last gets further than the first."""
    parts = [log.curves for log in logs]

    def pairs(earlier: Curves, later: Curves) -> list[tuple[Series, Series]]:
        return [(series, later[name]) for name, series in earlier.items() if name in later]

    def follows(earlier: Curves, later: Curves) -> bool:
        return _is_repeated(earlier, later) or all(
            old.span is None and new.steps[0] > old.steps[0] and not steps_restart(old.steps, new.steps)
            for old, new in pairs(earlier, later)
        )

    further = any(new.steps[-1] > old.steps[-1] for old, new in pairs(parts[0], parts[-1]))
    return further and any(map(_has_reliable_steps, logs)) and all(follows(*pair) for pair in zip(parts, parts[1:]))


def _is_repeated(earlier: Curves, later: Curves) -> bool:
    """Return whether the later file repeats the earlier file's curves. Single values may have changed."""
    histories = {name: series for name, series in earlier.items() if len(series.steps) > 1}
    histories = histories or {name: series for name, series in earlier.items() if series.span is None}
    return bool(histories) and all(
        name in later and repeats_history((later[name].steps, later[name].values), (series.steps, series.values))
        for name, series in histories.items()
    )


def _merge_logs(logs: list[MetricLog]) -> MetricLog:
    """Join logs into one. A file that the next one repeats is left out."""
    if len(logs) == 1:
        return logs[0]
    parts = [log.curves for log in logs]
    parts = [*(part for part, later in zip(parts, parts[1:]) if not _is_repeated(part, later)), parts[-1]]
    names = dict.fromkeys(name for part in parts for name in part)
    segments = {name: [part[name] for part in parts if name in part] for name in names}
    paths = [path for log in logs for path in log.paths]
    joined = MetricLog(paths, {name: _join_series(series) for name, series in segments.items()})
    for name in filter(name_heuristics.counter_rank, names):
        if _counter_restarts(segments[name]) and not joined.curves[name].notes:
            return _add_note(joined, f"{name} starts again in a later file, which may be from another training")
    return joined


def _counter_restarts(counters: list[Series]) -> bool:
    return any(new.values[0] <= old.values[0] < old.values[-1] for old, new in zip(counters, counters[1:]))


def _join_series(parts: list[Series]) -> Series:
    notes = [note for part in parts for note in part.notes]
    if len(parts) == 1:
        return parts[0]
    if len({part.axis for part in parts}) > 1:
        notes.append("row numbers are used as steps, since the files have different step columns")
        parts = [series_over_rows(part.values) for part in parts]
    if parts[0].span is None:
        joined = join_segments([(part.steps, part.values) for part in parts], parts[0].axis)
        return replace(joined, episodic=parts[-1].episodic).with_notes(*notes)
    starts = np.cumsum([0, *(part.span or 0 for part in parts)])
    steps = np.concatenate([part.steps + start for part, start in zip(parts, starts)])
    return Series(steps, np.concatenate([part.values for part in parts]), ROW, span=starts[-1]).with_notes(*notes)
