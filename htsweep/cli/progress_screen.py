"""What the status screen says of running runs."""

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

LISTED = 10
_HEADING = 18  # characters


def columns(status: Status, shown: Sequence[Hashable], keys: Mapping[Command, Hashable]) -> list[list[str]]:
    """A row of headings, and one for each configuration. `keys` has each command's configuration, by its id."""
    names = Counter(one.latest["metric"] for one in status.progress.values() if one.latest)
    if not names:
        return [[] for _ in range(len(shown) + 1)]
    metric = max(names, key=names.__getitem__)
    groups: dict[Hashable, list[pace.Progress]] = {key: [] for key in shown}
    for item in status.runs:
        if (progress := status.progress.get(item.run.number)) and keys[item.run.command] in groups:
            groups[keys[item.run.command]].append(progress)
    rows = [["step", screen.clip(metric, _HEADING), "left"], *(_cells(some, metric) for some in groups.values())]
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def _cells(runs: list[pace.Progress], metric: str) -> list[str]:
    """The mean step, the mean value, and the time that the slowest still needs."""
    latest = [one.latest for one in runs if one.latest and one.latest["metric"] == metric]
    if not latest:
        return ["", "", ""]
    step = _short(statistics.fmean(one["step"] for one in latest))
    if len(totals := {one.total for one in runs if one.latest}) == 1 and (total := totals.pop()):
        step += f"/{_short(total)}"
    values = [one["value"] for one in latest if one["value"] is not None]
    left = [one.seconds_left for one in runs if one.seconds_left is not None]
    value = f"{statistics.fmean(values):.4g}" if len(values) == len(latest) else "NaN"
    return [step, value, units.show_time(max(*left, 1)) if left else ""]


def _short(number: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.3g}{letter}"
    return f"{number:.0f}"


def alarms(status: Status) -> Iterator[str]:
    for runs, what in pace.alarms(status.runs, status.progress):
        first, numbers = runs[0], [str(item.run.number) for item in runs]
        text = f"warning: run {first.run.number} ({status.label(first)}) {what}"
        if others := numbers[1:]:
            text += f"; likewise {'run' if len(others) == 1 else 'runs'} {', '.join(others[:LISTED])}"
            text += f" and {len(others) - LISTED:,} more, which --json marks" if others[LISTED:] else ""
        yield ""
        yield from screen.wrap(text)
        yield f"  next: htsweep logs {shlex.quote(status.sweep)} {first.run.number}"
