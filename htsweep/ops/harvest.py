"""Storing the resource use and scores of finished runs, for later sweeps."""

from __future__ import annotations

import math
import shutil
import statistics
import time
from dataclasses import replace

from htsweep.analysis.tables.table import Table
from htsweep.datasets import sweep_runs
from htsweep.engine.diagnose import resource_usage
from htsweep.engine.diagnose.resource_usage import ResourceUsage
from htsweep.engine.read_status import read_stored_status
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.status import Status
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CHOOSING
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command
from htsweep.store import harvest
from htsweep.sweeps import command_file, loader

TIME_HEADROOM = 3  # machines of one pool differ severalfold in speed
SHORTEST_BUDGET = 600  # seconds


def measure_sweep(sweep: str) -> tuple[Status, list[ResourceUsage], Table]:
    """Return a sweep's status, and what each configuration used, also as a table."""
    status = read_stored_status(resolve(None, sweep).store)
    usages = resource_usage.measure(status)
    return status, usages, resource_usage.make_table(status, usages)


def save_measurements(status: Status, usages: list[ResourceUsage], headroom: float) -> list[str]:
    """Store time budgets and baselines, and resize the sweep's command file. Return the files that changed."""
    if not usages:
        raise HtsweepError(f"no run of {status.sweep} is done yet", "`htsweep status` shows the runs' progress")
    data = sweep_runs.dataset_from_status(status)
    scored = data.scores if data.is_scored else {}
    scores = {run.number: value for run, value in scored.items() if run.role == ROLE_CHOOSING}
    entries: dict[Command, harvest.HarvestEntry] = {}
    for usage in usages:
        resources = usage.recommended_request(headroom)
        own_scores = [scores[item.run.number] for item in usage.runs if item.run.number in scores]
        entries[usage.command] = {
            "memory_gb": resources.memory_gb,
            "disk_gb": resources.disk_gb,
            "seconds": round(usage.median_seconds, 2),
            "budget": math.ceil(max(TIME_HEADROOM * usage.peak("seconds"), SHORTEST_BUDGET)),
            "baseline": {data.score_name: statistics.fmean(own_scores)} if own_scores else {},
        }
    harvest.update(status.store.project, entries)
    return [harvest.FILE, *_resize_command_file(status, usages, headroom)]


def _resize_command_file(status: Status, usages: list[ResourceUsage], headroom: float) -> list[str]:
    """Rewrite the memory and disk requests in the sweep's command file, if it has one, and keep a backup."""
    project = status.store.project
    sizes = {parameters.unordered_key(usage.command.line): usage.recommended_request(headroom) for usage in usages}
    path = loader.find_sweep_file(project, status.request.file)
    # Configurations that share a line may need different sizes.
    if not path or path.suffix in loader.YAML_SUFFIXES or len(sizes) < len(usages):
        return []
    backup = status.store.records / f"{path.stem}-{time.strftime('%Y%m%dT%H%M%S')}{path.suffix}"
    shutil.copy(path, backup)

    def resize(command: Command) -> Command:
        size = sizes.get(parameters.unordered_key(command.line), command.resources)
        return replace(command, resources=replace(command.resources, memory_gb=size.memory_gb, disk_gb=size.disk_gb))

    command_file.rewrite_commands(path, resize, project.settings.resources)
    return [f"{project.display_path(path)} (the old one is {project.display_path(backup)})"]
