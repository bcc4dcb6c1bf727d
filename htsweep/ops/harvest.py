"""What runs really used, against what they asked for."""

from __future__ import annotations

import math
import shutil
import statistics
import time
from dataclasses import dataclass, replace

from htsweep import params, units
from htsweep.errors import HtsweepError
from htsweep.ops import analysis
from htsweep.ops.status import Status
from htsweep.ops.tracker import RunStatus
from htsweep.results.dataset import Dataset
from htsweep.results.tables import Table
from htsweep.store import harvest
from htsweep.sweeps import catalog, command_file
from htsweep.values import Command, Resources

TIME_HEADROOM, SHORTEST_BUDGET = 3, 600  # machines of one pool differ severalfold in speed


@dataclass
class Usage:
    command: Command
    runs: list[RunStatus]  # the done ones
    complete: bool  # false if other seeds ran out of memory or disk, so that the measured ones understate the need

    def most(self, name: str) -> float:
        return max(item.outcome[name] for item in self.runs if item.outcome)

    @property
    def seconds(self) -> float:
        return statistics.median(item.outcome["seconds"] for item in self.runs if item.outcome)

    def right_size(self, headroom: float) -> Resources:
        """The largest use and the headroom, rounded up to an eighth of a GB."""
        sizes = {name: max(2, math.ceil(8 * self.most(name) * (1 + headroom))) / 8 for name in ("memory_gb", "disk_gb")}
        asked = self.command.resources
        if not self.complete:
            sizes = {name: max(size, getattr(asked, name)) for name, size in sizes.items()}
        return replace(asked, memory_gb=sizes["memory_gb"], disk_gb=sizes["disk_gb"])


def measure(status: Status) -> list[Usage]:
    grouped: dict[object, list[RunStatus]] = {}
    for item in status.runs:
        grouped.setdefault(item.run.command.key, []).append(item)
    return [
        Usage(done[-1].run.command, done, not any(item.detail.startswith("out of ") for item in items))
        for items in grouped.values()
        if (done := [item for item in items if item.state == "done"])
    ]


def table(status: Status, usages: list[Usage]) -> Table:
    rows = []
    for usage in usages:
        sizes = (f"{usage.most(n):.2f}/{getattr(usage.command.resources, n):g}" for n in ("memory_gb", "disk_gb"))
        known = status.params[usage.command]
        rows.append([*map(known.get, status.varying), len(usage.runs), *sizes, units.show_time(usage.most("seconds"))])
    done = [(item.run.command.resources, item.outcome) for usage in usages for item in usage.runs if item.outcome]
    notes = []
    for name in ("memory_gb", "disk_gb") if done else ():
        asked = sum(getattr(resources, name) * outcome["seconds"] for resources, outcome in done) / 3600
        unused = sum(max(getattr(r, name) - outcome[name], 0) * outcome["seconds"] for r, outcome in done) / 3600
        notes.append(f"{unused / asked:.0%} of the {name[:-3]} asked for went unused ({unused:,.2f} GB-hours)")
    if short := [params.label(status.params[u.command], status.varying) for u in usages if not u.complete]:
        notes.append(
            f"other seeds of {units.plural(len(short), 'configuration')} ran out, so its request is not lowered"
        )
    caption = f"{status.sweep}: the most that a successful run used, and what was asked for, in GB"
    return Table(caption, status.varying, ["runs", "memory", "disk", "time"], rows, notes)


def write(status: Status, usages: list[Usage], headroom: float) -> list[str]:
    """Store budgets and baselines, and resize the sweep's command file if it has one. Returns the files changed."""
    if not usages:
        raise HtsweepError(f"no run of {status.sweep} is done yet", "`htsweep status` says how far they are")
    project, data = status.store.project, Dataset(status.sweep, analysis.records_of(status))
    scores = {record.run: value for record, value in data.scores.items()} if data.metric_names else {}
    entries, sizes = {}, {usage.command.argv: usage.right_size(headroom) for usage in usages}
    for usage in usages:
        right, own = usage.right_size(headroom), [scores[i.run.number] for i in usage.runs if i.run.number in scores]
        entries[usage.command] = {
            "memory_gb": right.memory_gb,
            "disk_gb": right.disk_gb,
            "seconds": round(usage.seconds, 2),
            "budget": math.ceil(max(TIME_HEADROOM * usage.most("seconds"), SHORTEST_BUDGET)),
            "baseline": {data.score_name: statistics.fmean(own)} if own else {},
        }
    harvest.update(project, entries)
    path = catalog.locate(project, status.request.get("file", status.sweep))
    if not path or path.suffix in catalog.YAML or len(sizes) < len(usages):  # sides share a line, but not their sizes
        return [harvest.FILE]
    backup = status.store.records / f"{path.stem}-{time.strftime('%Y%m%dT%H%M%S')}{path.suffix}"
    shutil.copyfile(path, backup)

    def resize(command: Command) -> Command:
        size = sizes.get(command.argv, command.resources)
        return replace(command, resources=replace(command.resources, memory_gb=size.memory_gb, disk_gb=size.disk_gb))

    command_file.rewrite(path, resize, project.settings.resources)
    return [harvest.FILE, f"{project.shown(path)} (the old one is {project.shown(backup)})"]
