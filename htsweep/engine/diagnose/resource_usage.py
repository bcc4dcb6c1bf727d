"""The memory, disk and time that runs used, compared with what they requested."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace
from typing import Literal

from htsweep.analysis.tables.table import Table
from htsweep.engine.state.status import Status
from htsweep.model import units
from htsweep.model.values import Command, Key, Resources
from htsweep.run_status import RunStatus

SizeName = Literal["memory_gb", "disk_gb"]
SIZES: tuple[SizeName, ...] = ("memory_gb", "disk_gb")


@dataclass
class ResourceUsage:
    """The resource use of one configuration."""

    command: Command
    runs: list[RunStatus]  # the done runs
    complete: bool  # false if other seeds ran out of memory or disk, so that the measured ones understate the need

    def peak(self, name: Literal["memory_gb", "disk_gb", "seconds"]) -> float:
        return max(item.outcome[name] for item in self.runs if item.outcome)

    @property
    def median_seconds(self) -> float:
        return statistics.median(item.outcome["seconds"] for item in self.runs if item.outcome)

    def recommended_request(self, headroom: float) -> Resources:
        """Return a request that covers the peak use plus the headroom, rounded up to an eighth of a GB."""
        sizes = {name: max(2, math.ceil(8 * self.peak(name) * (1 + headroom))) / 8 for name in SIZES}
        requested = self.command.resources
        if not self.complete:
            sizes = {name: max(size, getattr(requested, name)) for name, size in sizes.items()}
        return replace(requested, memory_gb=sizes["memory_gb"], disk_gb=sizes["disk_gb"])


def measure(status: Status) -> list[ResourceUsage]:
    """Return the usage of each configuration that has a done run."""
    grouped: dict[Key, list[RunStatus]] = {}
    for run_status in status.runs:
        grouped.setdefault(run_status.run.command.key, []).append(run_status)
    usages = []
    for runs in grouped.values():
        if done := [item for item in runs if item.state == "done"]:
            ran_out = any(item.state == "failed" and item.detail.startswith("out of ") for item in runs)
            usages.append(ResourceUsage(done[-1].run.command, done, complete=not ran_out))
    return usages


def make_table(status: Status, usages: list[ResourceUsage]) -> Table:
    rows = []
    for usage in usages:
        sizes = (f"{usage.peak(name):.2f}/{getattr(usage.command.resources, name):g}" for name in SIZES)
        parameters = status.params[usage.command]
        longest = units.format_duration(usage.peak("seconds"))
        rows.append([*map(parameters.get, status.varying), len(usage.runs), *sizes, longest])
    notes = [_describe_waste(usages, name) for name in SIZES] if usages else []
    if incomplete := sum(not usage.complete for usage in usages):
        count = units.plural(incomplete, "configuration")
        notes.append(f"other seeds of {count} ran out, so those requests are not lowered")
    caption = f"{status.sweep}: peak use of a successful run / request, in GB"
    return Table(caption, status.varying, ["runs", "memory", "disk", "time"], rows, notes)


def _describe_waste(usages: list[ResourceUsage], name: SizeName) -> str:
    requested = unused = 0.0
    for run_status in (item for usage in usages for item in usage.runs):
        assert run_status.outcome
        request, hours = getattr(run_status.run.command.resources, name), run_status.outcome["seconds"] / 3600
        requested += request * hours
        unused += max(request - run_status.outcome[name], 0) * hours
    return f"{unused / requested:.0%} of the {name.removesuffix('_gb')} asked for went unused ({unused:,.2f} GB-hours)"
