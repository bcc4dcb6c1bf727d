"""Turn the files of one run into its curves. A program that restarts often writes one curve to several files."""

from __future__ import annotations

import itertools
import math
import operator
import posixpath
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, List, NamedTuple, Optional, TypeVar

from . import curves, name_heuristics, paths
from .curves import Series
from .name_heuristics import ROW
from .readers.base import Reader
from .readers.csv_file import MonitorReader
from .table import Table
from .table_to_curves import TableCurves

T = TypeVar("T")
Round = List[Optional[Reader]]  # files that are read together; None stands for one without metrics
_TRACKER_ID = re.compile(r"run-\w+(?=\.wandb$)|[0-9a-f]{32}(?=/metrics$)")
_ID_IN_FOLDER = re.compile(r"(?<=\d{6})-\w+(?=/run-)")  # as in wandb/run-TIME-ID/run-ID.wandb
_JOINED = "the numbered files are one curve, since each continues the steps of the previous one"
_NOT_JOINED = "this file is not joined to the similar one across a checkpoint: nothing shows that they form one curve"


class MetricLog(NamedTuple):
    """The curves of one file, or of several files that were joined."""

    paths: list[str]  # in the order in which they were written
    curves: dict[str, Series]
    is_wanted: bool  # whether the `file` or `pattern` of the setting, if it has one, selects this log
    start_time: float = 0.0

    @property
    def file(self) -> str:
        """Its path, with a star where the paths of joined files differ."""
        return paths.common_pattern(map(paths.display_path, self.paths))

    def with_note(self, note: str) -> MetricLog:
        return self._replace(curves={name: series.with_notes(note) for name, series in self.curves.items()})


def _group_by(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def read_logs(rounds: Iterable[Round]) -> list[MetricLog]:
    """Return the curves of each file. Later rounds, such as printed output, are read until a log is wanted."""
    logs: list[MetricLog] = []
    for readers in rounds:
        groups = _group_by((reader for reader in readers if reader and reader.tables), _log_key)
        logs += (log for log in map(_read_log, groups) if log.curves)
        if any(log.is_wanted for log in logs):
            break
    return logs


def combine_logs(
    logs: list[MetricLog], successive: Sequence[list[str]] = (), resumed: Sequence[list[str]] = ()
) -> list[MetricLog]:
    """Return the curves of a run, whether it has ended or not.

    `successive` has lists of files that the worker saw start one after another, between checkpoints. Each list in
    `resumed` is one log whatever its steps, since each file was started where the previous one was cut off.
    """
    if logs[1:]:
        logs = _drop_summaries(_join_logs(logs, successive, resumed))
    return add_roles(_number_tracker_runs(logs))


def _log_key(reader: Reader) -> object:
    """Return a key that the files of one log share, such as the monitors of a vectorised environment."""
    if isinstance(reader, MonitorReader):
        return reader.is_wanted, paths.mask_numbers(reader.path), reader.environment
    return reader.path


def _read_log(files: list[Reader]) -> MetricLog:
    first, tables = files[0], [table for reader in files for table in reader.tables]
    step = first.options.step if first.is_wanted else ""
    found: dict[str, Series] = {}
    for table in [_merge_monitors(tables)] if isinstance(first, MonitorReader) else tables:
        found.update(TableCurves(table, step, first.errors).build())
    # In formats with a table for each metric, the user's step is another metric that was logged at the same steps.
    for name in [name for name in found if step and name_heuristics.name_matches(name, step)][:1]:
        axis = found.pop(name)
        steps = {old: new for old, new in zip(axis.steps, axis.values) if math.isfinite(new)}
        for metric, series in found.items():
            points = [(steps[old], value) for old, value in zip(series.steps, series.values) if old in steps]
            if series.axis == axis.axis != ROW and 2 * len(curves.find_falls(axis.values)) < len(points):
                new_steps, values = zip(*points)
                found[metric] = Series(*curves.make_curve(name, new_steps, values)[:4], *series[4:])
    names = sorted({reader.path for reader in files}, key=paths.write_order_key)
    return MetricLog(names, found, first.is_wanted, tables[0].start_time)


def _merge_monitors(monitors: list[Table]) -> Table:
    """Merge monitors into one table, with the episodes in the order of their ends, over the sum of their lengths."""
    monitors = [table for table in monitors if {"timesteps", "t"} <= table.numbers.keys()]
    names = [name for table in monitors[:1] for name in table.numbers if all(name in m.numbers for m in monitors)]
    cells: dict[str, list[float]] = {name: [] for name in ("timesteps", "t", *names)}
    for table in monitors:
        own = {name: table.numbers[name].at(table.numbers["timesteps"].rows) for name in names}
        own["timesteps"] = map(operator.sub, own["timesteps"], [0, *own["timesteps"]])
        own["t"] = (table.start_time + end for end in itertools.accumulate(own["t"], max))
        for name in names:
            cells[name] += own[name]
    order = sorted(range(len(cells["t"])), key=cells.pop("t").__getitem__)
    renamed = {"r": "return", "l": "length"}
    columns: dict[str, Iterable[float]] = {
        renamed.get(name, name): map(cells[name].__getitem__, order) for name in cells
    }
    merged = Table({**columns, "timesteps": itertools.accumulate(columns["timesteps"])} if order else {}, "timesteps")
    merged.prefix, merged.is_minor = "monitor/", True
    merged.window = 100  # as in Stable-Baselines3's own rollout/ep_rew_mean
    return merged


def _join_logs(logs: list[MetricLog], successive: Sequence[list[str]], resumed: Sequence[list[str]]) -> list[MetricLog]:
    """Join files whose paths differ only in a time or a version, and numbered files whose steps continue."""
    starts = {path: index for files in successive for index, path in enumerate(files)}
    logs.sort(key=lambda log: (starts.get(paths.original_path(log.paths[-1]), 0), paths.write_order_key(log.paths[-1])))
    versions = _group_by(logs, lambda log: (log.is_wanted, paths.strip_segment_parts(log.paths[-1])))
    joined = []
    for group in _group_by(map(_merge_logs, versions), lambda log: (log.is_wanted, paths.mask_numbers(log.paths[-1]))):
        files = [log.paths[-1] for log in group]
        is_restart = files in resumed or (files in successive and files[0].endswith(".wandb"))  # each start has an ID
        if len(group) == 1 or is_restart:
            joined.append(_merge_logs(group))
        elif all(map(_continues, group, group[1:])):
            joined.append(_merge_logs(group).with_note(_JOINED))
        else:
            joined += group
    return [log.with_note(_NOT_JOINED) if len(log.paths) == 1 and log.paths[0] in starts else log for log in joined]


def _continues(earlier: MetricLog, later: MetricLog) -> bool:
    """Return whether a numbered file goes on from the steps of the previous one."""
    pairs = [(series, later.curves[name]) for name, series in earlier.curves.items() if name in later.curves]
    numbers = set(map(float, re.findall(r"[0-9]+", later.paths[-1])))
    # Single steps too easily rise by chance, unless they are in the path too.
    is_sure = any(len(old.steps) + len(new.steps) > 2 or new.steps[0] in numbers for old, new in pairs)
    for old, new in pairs:
        starts_later = new.steps[0] > old.steps[0] + 0.05 * (old.steps[-1] - old.steps[0])
        if old.axis == ROW or not (starts_later or (len(new.values) > len(old.values) and _repeats(old, new))):
            return False
    return is_sure


def _repeats(old: Series, new: Series) -> bool:
    """Return whether a curve begins with all values of another, as the history in a later checkpoint does."""
    return len(new.values) > 1 and bytes(array("d", new.values)).startswith(bytes(array("d", old.values)))


def _merge_logs(logs: list[MetricLog]) -> MetricLog:
    if len(logs) == 1:
        return logs[0]
    names = dict.fromkeys(name for log in logs for name in log.curves)
    joined = {name: _join_series([log.curves[name] for log in logs if name in log.curves]) for name in names}
    return logs[0]._replace(paths=[path for log in logs for path in log.paths], curves=joined)


def _join_series(parts: list[Series]) -> Series:
    if all(part.axis == parts[0].axis != ROW for part in parts):
        return curves.join_segments(parts)
    kept = [old for old, new in zip(parts, parts[1:]) if not _repeats(old, new)]
    values = [value for part in (*kept, parts[-1]) for value in part.values]
    return parts[-1]._replace(axis=ROW, steps=range(len(values)), values=values)


def _drop_summaries(logs: list[MetricLog]) -> list[MetricLog]:
    """Drop what only repeats another log: its last value, as a tracker's summary does, or the log in another format."""
    seen: dict[str, tuple[str, Series]] = {}
    for log in sorted(logs, key=lambda log: log.paths[-1].endswith(".json")):
        stem = posixpath.splitext(paths.strip_segment_parts(log.paths[-1]))[0]
        is_summary = log.paths[-1].endswith(("wandb-summary.json", "metrics.json"))
        for name, series in list(log.curves.items()):
            other_stem, other = seen.setdefault(name.replace(".", "/"), (stem, series))
            is_tracked = is_summary and re.search(r"(^|/)(run-\w+|plots/metrics)$", other_stem)
            repeated = other.values[-1:] if is_tracked else other.values if stem == other_stem else ()
            if other is not series and list(series.values) == list(repeated):
                del log.curves[name]
    return [log for log in logs if log.curves]


def _number_tracker_runs(logs: list[MetricLog]) -> list[MetricLog]:
    """Replace the random ID in the path of each run of W&B or MLflow by its number, so that all seeds agree."""
    tracked = [log for log in logs if _TRACKER_ID.search(log.paths[0])]
    for number, log in enumerate(sorted(tracked, key=lambda log: (log.start_time, log.paths[0])), 1):
        log.paths[:] = [_TRACKER_ID.sub(f"run-{number}", _ID_IN_FOLDER.sub("", path)) for path in log.paths]
    return logs


def add_roles(logs: list[MetricLog]) -> list[MetricLog]:
    """Give each curve its role. A folder that holds all the logs gives none of them a role, even if it is `test`."""
    shared = len(paths.common_prefix([log.paths[-1].split("/")[:-1] for log in logs]))
    for log in logs:
        for name, role in name_heuristics.guess_roles(log.curves, "/".join(log.paths[-1].split("/")[shared:])).items():
            log.curves[name] = log.curves[name]._replace(role=log.curves[name].role or role)
    return logs
