"""The CPU hours and GPU hours that sweeps have used, by hardware."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from htsweep import backends
from htsweep.config.project import Project
from htsweep.engine.advance import catch_up
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.tracker import Survey, Tracker
from htsweep.results.table import Table
from htsweep.staging import written
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.store.folder import Store
from htsweep.units import plural
from htsweep.values import LIVE, Run
from htsweep.worker.spec import FullOutcome

UNKNOWN = "unknown"
_SLACK = 2  # seconds, since schedulers log whole ones


class Attempt(NamedTuple):
    machine: str
    cpu_model: str
    gpu_model: str
    has_failed: bool
    cpu_hours: float
    gpu_hours: float


def usage(sweeps: Sequence[str] = (), *, no_provenance: bool = False, project: Where = None) -> Table:
    """Return a row for each kind of hardware, over these sweeps or all. Every attempt that has ended counts."""
    named = {store.name: store for store in (resolve(project, sweep).submitted() for sweep in sweeps)}
    surveys = catch_up(Tracker(named.values() or Store.every(Project.find(project))), ask=False)
    attempts = [one for survey in surveys for batch in survey.batches for one in _attempts(survey.store, batch)]
    cpus = {one.machine: one.cpu_model for one in attempts if one.cpu_model}
    gpus = {one.machine: one.gpu_model for one in attempts if one.gpu_model}
    groups: dict[tuple[str, str | None], list[Attempt]] = {}
    for one in attempts:
        gpu = one.gpu_model or gpus.get(one.machine, UNKNOWN) if one.gpu_hours else None
        groups.setdefault((one.cpu_model or cpus.get(one.machine, UNKNOWN), gpu), []).append(one)
    rows = [[*hardware, *_totals(groups[hardware])] for hardware in sorted(groups, key=str)]
    if rows[1:]:
        rows.append(["total", None, *_totals(attempts)])
    title = ", ".join(named) or "all sweeps"
    caption = f"{title}: the time of every attempt, times the cores and GPUs that it asked for"
    table = Table(
        caption, ["cpu", "gpu"], ["attempts", "failed", "cpu_hours", "gpu_hours"], rows, _notes(surveys, attempts)
    )
    table.provenance = "" if no_provenance else written.provenance(Project.find(project), ["usage", *named], {}, ())
    return table


def _totals(attempts: list[Attempt]) -> list[float]:
    hours = (float(sum(one.cpu_hours for one in attempts)), float(sum(one.gpu_hours for one in attempts)))
    return [len(attempts), sum(one.has_failed for one in attempts), *hours]


def _notes(surveys: list[Survey], attempts: list[Attempt]) -> list[str]:
    runs = [item for survey in surveys for item in survey.runs.values()]
    notes = []
    if active := sum(item.state in LIVE for item in runs):
        notes.append(f"not counted yet: {plural(active, 'active run')}")
    if (lost := sum(item.attempts for item in runs if item.state not in LIVE) - len(attempts)) > 0:
        notes.append(f"not counted: {plural(lost, 'attempt')} that left no record of their time")
    return notes


def _attempts(store: Store, batch: Batch) -> Iterator[Attempt]:
    """Yield those that the worker recorded, and the starts that it could not, as after a kill for memory."""
    runs = {run.number: run for run in batch.runs}
    paths = [*batch.folder.glob("outcomes/*.json"), *store.folder.glob(f"attempts/run_*/batch_{batch.number}-*/*.json")]
    found = filter(None, (records.read_if_whole(path, FullOutcome) for path in paths))
    ours = sorted((one for one in found if one["run"] in runs), key=lambda one: one["ended"])
    outcomes = {(one["run"], one["started"]): one for one in ours}  # one that was stopped and went on is there twice
    spans: dict[int, list[tuple[float, float]]] = {}
    for (number, started), one in outcomes.items():
        spans.setdefault(number, []).append((started, one["ended"]))
        hardware = one["machine"], one.get("cpu_model", ""), one.get("gpu_model", "")
        yield Attempt(*hardware, bool(one["failure"]), *_hours(batch, runs[number], one["seconds"]))
    for job, machine, began, ended in () if batch.waits else backends.create(batch.backend).starts(batch):
        recorded = itertools.chain.from_iterable(spans.get(run.number, ()) for run in batch.jobs[job])
        if not any(first < ended + _SLACK and began < last for first, last in recorded):
            yield Attempt(machine, "", "", True, *_hours(batch, batch.jobs[job][0], ended - began))


def _hours(batch: Batch, run: Run, seconds: float) -> tuple[float, float]:
    hours, asked = seconds * batch.settings.nodes / 3600, run.command.resources
    return hours * asked.cpus, hours * asked.gpus
