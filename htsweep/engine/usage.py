"""What runs really used, against what they asked for."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from typing import Literal

from htsweep import units
from htsweep.engine.status import Status
from htsweep.results.table import Table
from htsweep.states import RunStatus
from htsweep.values import Command, Key, Resources

Size = Literal["memory_gb", "disk_gb"]
SIZES: tuple[Size, ...] = ("memory_gb", "disk_gb")


@dataclass
class Usage:
    command: Command
    runs: list[RunStatus]  # the done ones
    complete: bool  # false if other seeds ran out of memory or disk, so that the measured ones understate the need

    def most(self, name: Literal["memory_gb", "disk_gb", "seconds"]) -> float:
        return max(item.outcome[name] for item in self.runs if item.outcome)

    @property
    def seconds(self) -> float:
        return statistics.median(item.outcome["seconds"] for item in self.runs if item.outcome)

    def right_size(self, headroom: float) -> Resources:
        """The largest use and the headroom, rounded up to an eighth of a GB."""
        sizes = {name: max(2, math.ceil(8 * self.most(name) * (1 + headroom))) / 8 for name in SIZES}
        asked = self.command.resources
        if not self.complete:
            sizes = {name: max(size, getattr(asked, name)) for name, size in sizes.items()}
        return replace(asked, memory_gb=sizes["memory_gb"], disk_gb=sizes["disk_gb"])


def measure(status: Status) -> list[Usage]:
    grouped: dict[Key, list[RunStatus]] = {}
    for item in status.runs:
        grouped.setdefault(item.run.command.key, []).append(item)
    usages = []
    for items in grouped.values():
        if done := [item for item in items if item.state == "done"]:
            ran_out = any(item.state == "failed" and item.detail.startswith("out of ") for item in items)
            usages.append(Usage(done[-1].run.command, done, complete=not ran_out))
    return usages


def table(status: Status, usages: list[Usage]) -> Table:
    rows = []
    for usage in usages:
        sizes = (f"{usage.most(name):.2f}/{getattr(usage.command.resources, name):g}" for name in SIZES)
        known = status.params[usage.command]
        rows.append([*map(known.get, status.varying), len(usage.runs), *sizes, units.show_time(usage.most("seconds"))])
    notes = [_waste(usages, name) for name in SIZES] if usages else []
    if short := sum(not usage.complete for usage in usages):
        notes.append(f"other seeds of {units.plural(short, 'configuration')} ran out, so its request is not lowered")
    caption = f"{status.sweep}: the most that a successful run used, and what was asked for, in GB"
    return Table(caption, status.varying, ["runs", "memory", "disk", "time"], rows, notes)


def _waste(usages: list[Usage], name: Size) -> str:
    asked = unused = 0.0
    for item in (item for usage in usages for item in usage.runs):
        assert item.outcome
        request, hours = getattr(item.run.command.resources, name), item.outcome["seconds"] / 3600
        asked += request * hours
        unused += max(request - item.outcome[name], 0) * hours
    return f"{unused / asked:.0%} of the {name.removesuffix('_gb')} asked for went unused ({unused:,.2f} GB-hours)"
