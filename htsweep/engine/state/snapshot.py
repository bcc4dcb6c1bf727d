"""A read-only snapshot of a sweep's status, made of plain values.

It is the one form in which a status leaves a process: in a bundle, in the mirror of a host, and as the answer to an API
call on a host. With the sweep's records it gives a `Status` with the same runs, and so the same JSON rows and tables.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

from htsweep.config.settings import read_settings
from htsweep.config.stored_settings import mark_as_stored
from htsweep.engine.state.status import Lineage, Status
from htsweep.model.values import Failure, Input, JobState, Run, State, TuningInfo
from htsweep.run_status import RunStatus, with_base_values
from htsweep.store.sweep_folder import Store
from htsweep.worker.spec import Outcome


class RunSnapshot(NamedTuple):
    """A `RunStatus` with numbers in place of its run and batch. It is stored as a list, so new fields go at the end."""

    run: int
    batch: int
    job: int
    state: State
    failure: Optional[Failure]
    detail: str
    exit_code: Optional[int]
    attempts: int
    seen: JobState
    outcome: Optional[Outcome]
    outdated: bool
    stale: tuple[str, ...] = ()
    superseded: bool = False


_COPIED_FIELDS = RunSnapshot._fields[2:]


@dataclass(frozen=True)
class SweepSnapshot:
    """A `Status` as plain values. Bundles store it as htsweep-bundle.json, so a new field needs a default."""

    sweep: str
    runs: list[RunSnapshot]  # the submitted runs
    # These four are the `Lineage`.
    roles: dict[int, str] = field(default_factory=dict)
    tuned: list[str] = field(default_factory=list)
    failed_sources: list[Input] = field(default_factory=list)
    source_versions: dict[str, str] = field(default_factory=dict)
    new_runs: list[Run] = field(default_factory=list)  # the runs that are not submitted yet
    settings: dict[str, Any] = field(default_factory=dict)  # of the new runs, as the user wrote them
    unplanned: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    searching: bool = False


def take_snapshot(status: Status) -> SweepSnapshot:
    runs = [
        RunSnapshot(item.run.number, item.batch.number, *(getattr(item, name) for name in _COPIED_FIELDS))
        for item in status.runs
        if item.batch
    ]
    return SweepSnapshot(
        status.sweep,
        runs,
        roles=status.tuning.roles,
        tuned=status.tuning.tuned,
        failed_sources=status.failed_sources,
        source_versions=status.source_versions,
        new_runs=[item.run for item in status.runs if not item.batch],
        settings=status.settings.raw,
        unplanned=sorted(status.unplanned),
        notes=status.notes,
        searching=status.searching,
    )


def restore_status(snapshot: SweepSnapshot, store: Store) -> Status:
    """Return the status that a snapshot was taken of. Raise KeyError if `store` lacks one of its batches."""
    stored = {(batch.number, run.number): (batch, run) for batch in store.batches() for run in batch.runs}
    runs = []
    for item in snapshot.runs:
        batch, run = stored[item.batch, item.run]
        runs.append(RunStatus(run, batch=batch, **{name: getattr(item, name) for name in _COPIED_FIELDS}))
    if any(item.base_config for item in runs):
        runs = with_base_values(runs)
    return Status(
        store,
        sorted([*runs, *map(RunStatus, snapshot.new_runs)], key=lambda item: item.run.number),
        list(snapshot.notes),
        settings=read_settings(mark_as_stored(snapshot.settings)),
        unplanned=frozenset(snapshot.unplanned),
        searching=snapshot.searching,
        may_write=False,
        lineage=Lineage(TuningInfo(snapshot.roles, snapshot.tuned), snapshot.failed_sources, snapshot.source_versions),
    )
