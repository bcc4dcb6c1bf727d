"""Turn the files of one run into its curves. A program that restarts often writes one curve to several files."""

from __future__ import annotations

import itertools
import math
import operator
import posixpath
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from . import curves, name_heuristics, paths
from .curves import Series
from .file_formats import matches_file_setting
from .name_heuristics import ROW
from .readers.base import Reader, ReadOptions
from .readers.csv_file import MonitorReader
from .readers.printed import PatternReader
from .table import Table
from .table_to_curves import extract_curves

if TYPE_CHECKING:
    Curves = dict[str, Series]

T = TypeVar("T")
_TRACKER_ID = re.compile(r"(?<=run-)\w+(?=\.wandb$)|[0-9a-f]{32}(?=/metrics$)")
_JOINED_NOTE = "the numbered files are one curve, since each continues the steps of the previous one"
_SEQUENTIAL_NOTE = "the monitor files were written one after another, and are joined as one resumed training"
_NOT_JOINED_NOTE = (
    "this file is not joined to the similar one across a checkpoint: nothing shows that they form one curve"
)


class MetricLog(NamedTuple):
    """The curves of one file, or of several files that were joined."""

    paths: list[str]  # in the order in which they were written
    curves: Curves
    is_wanted: bool = True  # whether the `file` or `pattern` of the setting, if it has one, selects this log

    @property
    def file(self) -> str:
        """Its path, with a star where the paths of joined files differ."""
        return paths.common_pattern(map(paths.display_path, self.paths))


def _group_by(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def build_logs(
    readers: Sequence[Reader], successive: Sequence[list[str]] = (), resumed: Sequence[list[str]] = ()
) -> list[MetricLog]:
    """Return the curves of a run's files, whether the run has ended or not.

    `successive` has lists of files that the worker saw start one after another, between checkpoints. Each list in
    `resumed` is one log whatever its steps, since each file was started where the previous one was cut off.
    """
    readers = [reader for reader in readers if reader.tables]
    _drop_summaries(readers)
    ordinals, logs = _number_tracker_runs(readers), []
    for group in _group_by(readers, _is_wanted):  # files that the user named are not joined to other files
        is_wanted, found = _is_wanted(group[0]), []
        step = group[0].options.step if is_wanted else ""
        for files in _group_by(group, _log_key):
            names = sorted({ordinals.get(reader.path, reader.path) for reader in files}, key=paths.write_order_key)
            found.append(MetricLog(names, _read_curves(files, step), is_wanted))
        logs += _join_logs([log for log in found if log.curves], successive, resumed) if len(found) > 1 else found
    return add_roles(_drop_copies(logs) if len(logs) > 1 else logs)


def _drop_summaries(readers: Sequence[Reader]) -> None:
    """Remove from a tracker's summary the metrics whose whole curve is known. A summary may nest `a/b` as `a.b`."""
    logged = {
        (reader.summary_path, name.replace("/", "."))
        for reader in readers
        for table in (reader.tables if reader.summary_path and not reader.options.file else ())
        for name in table.numbers
    }
    for reader in readers if logged else ():
        for table in reader.tables:
            table.numbers = {n: c for n, c in table.numbers.items() if (reader.path, n.replace("/", ".")) not in logged}


def _is_wanted(reader: Reader) -> bool:
    options: ReadOptions = reader.options
    if options.pattern:
        return isinstance(reader, PatternReader)
    return not options.file or matches_file_setting(paths.original_path(reader.path), options.file)


def _log_key(reader: Reader) -> object:
    """Return a key that the files of one log share, such as the monitors of a vectorised environment."""
    return (paths.mask_numbers(reader.path), reader.environment) if isinstance(reader, MonitorReader) else reader.path


def _number_tracker_runs(readers: Sequence[Reader]) -> dict[str, str]:
    """Replace the random ID in the path of each run of W&B or MLflow by its number, so that all seeds agree."""
    tracked = [reader for reader in readers if _TRACKER_ID.search(reader.path)]
    numbers: dict[str, int] = {}
    renamed = {}
    for reader in sorted(tracked, key=lambda reader: (reader.tables[0].start_time, paths.write_order_key(reader.path))):
        (run,) = _TRACKER_ID.findall(reader.path)
        number = numbers.setdefault(run, len(numbers) + 1)
        renamed[reader.path] = re.sub(rf"(run-)?{run}", f"run-{number}", reader.path.replace(f"-{run}/", "/"))
    return renamed


def _read_curves(files: list[Reader], step: str) -> Curves:
    tables = [table for reader in files for table in reader.tables]
    notes: list[str] = []
    if isinstance(files[0], MonitorReader):
        tables, notes = _merge_monitors(tables)
    found: Curves = {}
    for table in tables:
        found.update(extract_curves(table, step, files[0].errors))
    # In formats with a table for each metric, the user's step is another metric that was logged at the same steps.
    named = [name for name in found if step and name_heuristics.name_matches(name, step)]
    if named and found[named[0]].axis != ROW:
        axis = found.pop(named[0])
        found = {name: _change_axis(series, named[0], axis) for name, series in found.items()}
    return {name: series.with_notes(*notes) for name, series in found.items()}


def _change_axis(series: Series, name: str, axis: Series) -> Series:
    steps = dict(zip(axis.steps, axis.values)) if series.axis == axis.axis != ROW else {}
    points = [(steps[step], value) for step, value in zip(series.steps, series.values) if step in steps]
    points = [point for point in points if math.isfinite(point[0])]
    if not points or 2 * len(curves.find_falls([step for step, _ in points])) >= len(points):
        return series
    curve = curves.make_curve(name, [step for step, _ in points], [value for _, value in points])
    return series._replace(axis=name, steps=curve.steps, values=curve.values).with_notes(*curve.notes)


def _merge_monitors(monitors: list[Table]) -> tuple[list[Table], list[str]]:
    """Merge monitors into one table, with the episodes in the order of their ends, over the sum of their lengths."""
    started = [table for table in monitors if {"timesteps", "t"} <= table.numbers.keys()]
    names = [name for table in started[:1] for name in table.numbers if all(name in t.numbers for t in started)]
    cells: dict[str, list[float]] = {name: [] for name in ("timesteps", "t", *names)}
    first_end = math.inf
    for table in started:
        steps = table.numbers["timesteps"]
        for name in set(names) - {"timesteps", "t"}:
            cells[name] += table.numbers[name].at(steps.rows)
        cells["timesteps"] += map(operator.sub, steps.values, [0, *steps.values])
        cells["t"] += (
            table.start_time + end for end in itertools.accumulate(table.numbers["t"].at(steps.rows, 0), max)
        )
        first_end = min(first_end, cells["t"][-1])
    order = sorted(range(len(cells["t"])), key=cells.pop("t").__getitem__)
    columns: dict[str, Iterable[float]] = {name: map(values.__getitem__, order) for name, values in cells.items()}
    merged = Table({**columns, "timesteps": itertools.accumulate(columns["timesteps"])} if order else {}, "timesteps")
    merged.prefix, merged.is_minor = "monitor/", True
    merged.window = 100  # as in Stable-Baselines3's own rollout/ep_rew_mean
    return [merged], [_SEQUENTIAL_NOTE] if first_end < max(table.start_time for table in monitors) else []


def _join_logs(logs: list[MetricLog], successive: Sequence[list[str]], resumed: Sequence[list[str]]) -> list[MetricLog]:
    """Join files whose paths differ only in a time or a version, and numbered files whose steps continue."""
    start_order = {path: index for files in successive for index, path in enumerate(files)}

    def order(log: MetricLog) -> tuple[Any, ...]:
        return start_order.get(paths.original_path(log.paths[-1]), 0), paths.write_order_key(log.paths[-1])

    versions = _group_by(sorted(logs, key=order), lambda log: paths.strip_segment_parts(log.paths[-1]))
    joined = []
    for group in _group_by(map(_merge_logs, versions), lambda log: paths.mask_numbers(log.paths[-1])):
        if [log.paths[-1] for log in group] in resumed:
            joined.append(_merge_logs(group))
        else:
            joined += [_add_note(_merge_logs(group), _JOINED_NOTE)] if _steps_continue(group) else group
    for index, log in enumerate(joined):
        if any(log.paths[-1] in files and not set(files) <= set(log.paths) for files in successive):
            joined[index] = _add_note(log, _NOT_JOINED_NOTE)
    return joined


def _add_note(log: MetricLog, note: str) -> MetricLog:
    return log._replace(curves={name: series.with_notes(note) for name, series in log.curves.items()})


def _steps_continue(logs: list[MetricLog]) -> bool:
    """Return whether each file continues the steps of the previous one, and the last gets further than the first."""

    def pairs(earlier: MetricLog, later: MetricLog) -> Iterator[tuple[Series, Series]]:
        return ((series, later.curves[name]) for name, series in earlier.curves.items() if name in later.curves)

    def follows(earlier: MetricLog, later: MetricLog) -> bool:
        return _is_repeated(earlier.curves, later.curves) or all(
            old.axis != ROW and new.steps[0] > old.steps[0] and not curves.starts_again(old.steps, new.steps)
            for old, new in pairs(earlier, later)
        )

    def has_reliable_steps(log: MetricLog) -> bool:  # single steps too easily rise by chance, unless a path has them
        numbers = set(map(float, re.findall(r"[0-9]+", log.paths[-1])))
        return any(len(series.steps) > 1 or series.steps[0] in numbers for series in log.curves.values())

    further = any(new.steps[-1] > old.steps[-1] for old, new in pairs(logs[0], logs[-1]))
    return further and any(map(has_reliable_steps, logs)) and all(map(follows, logs, logs[1:]))


def _is_repeated(earlier: Curves, later: Curves) -> bool:
    """Return whether the later file repeats the earlier file's curves. Single values may have changed."""
    histories = [name for name, series in earlier.items() if len(series.steps) > 1]
    histories = histories or [name for name, series in earlier.items() if series.axis != ROW]
    repeated = (name in later and curves.repeats_history(later[name], earlier[name]) for name in histories)
    return bool(histories) and all(repeated)


def _merge_logs(logs: list[MetricLog]) -> MetricLog:
    """Join logs into one. A file that the next one repeats is left out."""
    if len(logs) == 1:
        return logs[0]
    parts = [log.curves for log in logs]
    parts = [*(part for part, later in zip(parts, parts[1:]) if not _is_repeated(part, later)), parts[-1]]
    names = dict.fromkeys(name for part in parts for name in part)
    joined = {name: _join_series([part[name] for part in parts if name in part]) for name in names}
    return logs[0]._replace(paths=[path for log in logs for path in log.paths], curves=joined)


def _join_series(parts: list[Series]) -> Series:
    axes = {part.axis for part in parts}
    if len(axes) == 1 and ROW not in axes:
        return curves.join_segments(parts)
    joined = parts[0].with_notes(*(note for part in parts for note in part.notes))
    if len(axes) > 1:
        joined = joined.with_notes("row numbers are used, since the files have different step columns")
        parts = [curves.series_over_rows(part.values) for part in parts]
    starts = list(itertools.accumulate([0, *(part.span for part in parts)]))
    steps = array("d", (row + start for part, start in zip(parts, starts) for row in part.steps))
    values = array("d", itertools.chain(*(part.values for part in parts)))
    return joined._replace(axis=ROW, steps=steps, values=values, span=starts[-1])


def values_agree(first: Sequence[float], second: Sequence[float]) -> bool:
    """Return whether two curves have the same values, to single precision."""
    agree = (
        math.isclose(one, other, rel_tol=1e-6) or (one != one and other != other) for one, other in zip(first, second)
    )
    return len(first) == len(second) and all(agree)


def _drop_copies(logs: list[MetricLog]) -> list[MetricLog]:
    """Drop the curves that a logger also wrote in another format, as in progress.csv and progress.json."""
    kept = []
    for group in _group_by(logs, lambda log: posixpath.splitext(paths.strip_segment_parts(log.paths[-1]))[0]):
        seen: Curves = {}
        for log in group:
            copies = [
                name for name in seen if name in log.curves and values_agree(seen[name].values, log.curves[name].values)
            ]
            kept.append(log._replace(curves={name: log.curves[name] for name in log.curves if name not in copies}))
            seen = {**log.curves, **seen}
    return kept


def add_roles(logs: list[MetricLog]) -> list[MetricLog]:
    """Give each curve its role. A folder that holds all the logs gives none of them a role, even if it is `test`."""
    logs = [log for log in logs if log.curves]
    shared = len(paths.common_prefix([log.paths[-1].split("/")[:-1] for log in logs]))
    for log in logs:
        path = "/".join(log.paths[-1].split("/")[shared:])
        for name, role in name_heuristics.guess_roles(log.curves, path).items():
            log.curves[name] = log.curves[name]._replace(role=log.curves[name].role or role)
    return logs
