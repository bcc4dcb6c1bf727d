"""The part of the status screen that shows the progress of running runs."""

from __future__ import annotations

import shlex
import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from htsweep import units
from htsweep.cli import screen
from htsweep.engine import pace
from htsweep.engine.status import Status
from htsweep.values import Command

MAX_WARNED_RUNS = 10
_MAX_HEADING_WIDTH = 18  # characters


def _progress_columns(status: Status, shown: Sequence[Hashable], keys: Mapping[Command, Hashable]) -> list[list[str]]:
    """Return the progress columns: a header, and a row for each configuration in `shown`.

    `keys` maps each command to its configuration.
    """
    metric_counts = Counter(report.latest["metric"] for report in status.progress.values() if report.latest)
    if not metric_counts:
        return [[] for _ in range(len(shown) + 1)]
    metric = max(metric_counts, key=metric_counts.__getitem__)
    groups: dict[Hashable, list[pace.RunProgress]] = {key: [] for key in shown}
    for run_status in status.runs:
        if (progress := status.progress.get(run_status.run.number)) and keys[run_status.run.command] in groups:
            groups[keys[run_status.run.command]].append(progress)
    rows = [
        ["step", screen.clip(metric, _MAX_HEADING_WIDTH), "left"],
        *(_progress_cells(reports, metric) for reports in groups.values()),
    ]
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def _progress_cells(reports: list[pace.RunProgress], metric: str) -> list[str]:
    """Return the mean step, the mean value of the metric, and the ETA of the slowest run."""
    points = [report.latest for report in reports if report.latest and report.latest["metric"] == metric]
    if not points:
        return ["", "", ""]
    step = _abbreviate_number(statistics.fmean(point["step"] for point in points))
    totals = {report.total for report in reports if report.latest}
    if len(totals) == 1 and (total := totals.pop()):
        step += f"/{_abbreviate_number(total)}"
    values = [point["value"] for point in points if point["value"] is not None]
    value = f"{statistics.fmean(values):.4g}" if len(values) == len(points) else "NaN"
    etas = [report.seconds_left for report in reports if report.seconds_left is not None]
    return [step, value, units.format_duration(max(*etas, 1)) if etas else ""]


def _abbreviate_number(number: float) -> str:
    """Format a number briefly, such as 1.5M."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.3g}{letter}"
    return f"{number:.0f}"


def _progress_warnings(status: Status) -> Iterator[str]:
    """Yield the warnings about running runs that look wrong."""
    for runs, problem in pace.find_warnings(status.runs, status.progress):
        first, numbers = runs[0], [str(run_status.run.number) for run_status in runs]
        text = f"warning: run {first.run.number} ({status.label(first)}) {problem}"
        if others := numbers[1:]:
            text += f"; the same for {'run' if len(others) == 1 else 'runs'} {', '.join(others[:MAX_WARNED_RUNS])}"
            text += (
                f" and {len(others) - MAX_WARNED_RUNS:,} more, which --json marks" if others[MAX_WARNED_RUNS:] else ""
            )
        yield ""
        yield from screen.wrap(text)
        yield f"  next: htsweep logs {shlex.quote(status.sweep)} {first.run.number}"
