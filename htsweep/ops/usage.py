"""The CPU hours and GPU hours that sweeps have used, by hardware."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htsweep import backends
from htsweep.analysis.tables.table import Table
from htsweep.backends.capabilities import LogsJobStarts
from htsweep.config.project import Project
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import ProjectLike, resolve
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, Run
from htsweep.staging.output_provenance import format_provenance
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.store.sweep_folder import Store
from htsweep.worker.spec import FullOutcome

UNKNOWN = "unknown"
_TIME_TOLERANCE = 2  # seconds, because schedulers log times in whole seconds


class AttemptUsage(NamedTuple):
    """The hardware and the time that one attempt used."""

    machine: str
    cpu_model: str
    gpu_model: str
    has_failed: bool
    cpu_hours: float
    gpu_hours: float


def usage(sweeps: Sequence[str] = (), *, no_provenance: bool = False, project: ProjectLike = None) -> Table:
    """Return a table with a row for each kind of hardware, for these sweeps or all. Every ended attempt counts."""
    stores = {store.name: store for store in (resolve(project, sweep).require_submitted() for sweep in sweeps)}
    states = catch_up(Tracker(stores.values() or Store.all_sweeps(Project.find(project))), query_queue=False)
    attempts = [item for state in states for batch in state.batches for item in _read_attempts(state.store, batch)]
    cpus = {attempt.machine: attempt.cpu_model for attempt in attempts if attempt.cpu_model}
    gpus = {attempt.machine: attempt.gpu_model for attempt in attempts if attempt.gpu_model}
    groups: dict[tuple[str, str | None], list[AttemptUsage]] = {}
    for attempt in attempts:
        gpu = (attempt.gpu_model or gpus.get(attempt.machine, UNKNOWN)) if attempt.gpu_hours else None
        groups.setdefault((attempt.cpu_model or cpus.get(attempt.machine, UNKNOWN), gpu), []).append(attempt)
    rows = [[*hardware, *_sum_attempts(groups[hardware])] for hardware in sorted(groups, key=str)]
    if len(rows) > 1:
        rows.append(["total", None, *_sum_attempts(attempts)])
    title = ", ".join(stores) or "all sweeps"
    caption = f"{title}: the time of every attempt, times the cores and GPUs that it asked for"
    columns = ["attempts", "failed", "cpu_hours", "gpu_hours"]
    table = Table(caption, ["cpu", "gpu"], columns, rows, _uncounted_notes(states, attempts))
    table.provenance = "" if no_provenance else format_provenance(Project.find(project), ["usage", *stores], {}, ())
    return table


def _sum_attempts(attempts: list[AttemptUsage]) -> list[float]:
    cpu_hours = float(sum(attempt.cpu_hours for attempt in attempts))
    gpu_hours = float(sum(attempt.gpu_hours for attempt in attempts))
    return [len(attempts), sum(attempt.has_failed for attempt in attempts), cpu_hours, gpu_hours]


def _uncounted_notes(states: list[SweepState], attempts: list[AttemptUsage]) -> list[str]:
    runs = [run for state in states for run in state.runs.values()]
    notes = []
    if active := sum(run.state in ACTIVE_STATES for run in runs):
        notes.append(f"not counted yet: {plural(active, 'active run')}")
    lost = sum(run.attempts for run in runs if run.state not in ACTIVE_STATES) - len(attempts)
    if lost > 0:
        notes.append(f"not counted: {plural(lost, 'attempt')} with no recorded time")
    return notes


def _read_attempts(store: Store, batch: Batch) -> Iterator[AttemptUsage]:
    """Yield the attempts that the worker recorded, and those that only the scheduler saw, such as a memory kill."""
    runs = {run.number: run for run in batch.runs}
    paths = [*batch.folder.glob("outcomes/*.json"), *store.folder.glob(f"attempts/run_*/batch_{batch.number}-*/*.json")]
    readable = filter(None, (records.read_if_valid(path, FullOutcome) for path in paths))
    own_outcomes = sorted((item for item in readable if item["run"] in runs), key=lambda item: item["ended"])
    # An attempt that was stopped and continued has two outcomes. The later one wins.
    outcomes = {(outcome["run"], outcome["started"]): outcome for outcome in own_outcomes}
    spans: dict[int, list[tuple[float, float]]] = {}
    for (number, started), outcome in outcomes.items():
        spans.setdefault(number, []).append((started, outcome["ended"]))
        hardware = outcome["machine"], outcome.get("cpu_model", ""), outcome.get("gpu_model", "")
        hours = _resource_hours(batch, runs[number], outcome["seconds"])
        yield AttemptUsage(*hardware, bool(outcome["failure"]), *hours)
    backend = backends.create(batch.backend)
    if batch.waits or not isinstance(backend, LogsJobStarts):
        return
    for job, machine, began, ended in backend.job_starts(batch):
        recorded = itertools.chain.from_iterable(spans.get(run.number, ()) for run in batch.jobs[job])
        if not any(start < ended + _TIME_TOLERANCE and began < end for start, end in recorded):
            yield AttemptUsage(machine, "", "", True, *_resource_hours(batch, batch.jobs[job][0], ended - began))


def _resource_hours(batch: Batch, run: Run, seconds: float) -> tuple[float, float]:
    """Return the CPU hours and GPU hours of an attempt."""
    hours, resources = seconds * batch.settings.nodes / 3600, run.command.resources
    return hours * resources.cpus, hours * resources.gpus
