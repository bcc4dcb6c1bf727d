"""Submitting batches so that neither a crash nor a concurrent command loses a run or queues it twice."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from htsweep.backends.base import Backend
from htsweep.config.settings import Settings
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit import preflight, select_runs
from htsweep.model.errors import BatchPartlyRefused, HtsweepError, SchedulerNoAnswer
from htsweep.model.units import plural
from htsweep.model.values import Key, RunRequest
from htsweep.run_status import RunStatus
from htsweep.staging import file_hashes
from htsweep.store import lease
from htsweep.store.batch import Batch, Payload, Receipt, SubmitRequest, current_batch_by_run
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.merger import Merger
from htsweep.store.sweep_folder import Store
from htsweep.util import whoami
from htsweep.util.console import log
from htsweep.util.files import FORMAT


@dataclass(frozen=True)
class BatchSpec:
    """A batch to submit, which has no number yet."""

    runs: Sequence[RunRequest]
    payload: Payload
    settings: Settings
    backend: str
    request: SubmitRequest | None = None
    waits: bool = False
    numbers: Mapping[Key, int] = field(default_factory=dict)  # the numbers of new runs that were selected by number
    resumed: Mapping[Key, str] = field(default_factory=dict)  # the tarball that each run resumes from, in attempts/
    search: object = None  # the `SearchSpec`, for a search's batch, which has no runs
    stage: object = None  # the `DeferredStage`, if the runs are placeholders


@dataclass
class Sent:
    """The result of `submit` or `retry`.

    Attributes:
        batches: The batches that were submitted, or in a dry run would be.
        count: The number of their runs.
        finished: Whether the runs ran on this machine, in the foreground, and so have already finished.
    """

    store: Store
    batches: list[Batch] = field(default_factory=list)
    count: int = 0
    finished: bool = False
    files: list[dict[str, str]] = field(default_factory=list)  # the files that the backend rendered for each batch
    requested: list[RunRequest] = field(default_factory=list)  # including the runs that are already done or active
    refused: int = 0  # the number of runs not submitted because their inputs are unavailable
    notes: list[str] = field(default_factory=list)  # on the sweep as a whole
    has_search: bool = False  # whether later runs depend on the results of these
    search_is_active: bool = False  # whether that search is still active
    is_deferred: bool = False  # whether the runs are placeholders, until the search of an earlier stage ends
    earlier: list[Sent] = field(default_factory=list)  # what was submitted for the earlier stages of its pipeline
    later: list[Sent] = field(default_factory=list)  # the runs of later stages that had been waiting for a retry
    needs_login: bool = False  # there is no controller job, so later runs are submitted by `status`

    def __repr__(self) -> str:
        return f"<Sent: {plural(self.count, 'run')} of {self.store.name}>"

    def add(self, other: Sent) -> None:
        self.batches += other.batches
        self.files += other.files
        self.count += other.count
        self.finished |= other.finished

    def remove(self, batch: Batch) -> None:
        del self.files[self.batches.index(batch)]
        self.batches.remove(batch)
        self.count -= len(batch.runs)

    def with_state(self, state: SweepState) -> Sent:
        """Return the result with the notes and the search of the sweep as it is now."""
        return replace(self, notes=state.notes, search_is_active=state.searching)


def write_files(batch: Batch, files: dict[str, str]) -> None:
    for name, text in files.items():
        (batch.folder / name).parent.mkdir(exist_ok=True)
        (batch.folder / name).write_text(text, encoding="utf-8")


def new_batch(spec: BatchSpec, state: SweepState) -> Batch:
    """Number the runs, pack them into jobs, and return the batch. Nothing is written."""
    store, token = state.store, os.urandom(8).hex()
    runs = select_runs.number_runs(spec.runs, state, spec.numbers)
    return Batch(
        project=store.project,
        results=store.folder,
        number=state.last_batch_number + 1,
        token=token,
        stamp=token,
        backend=spec.backend,
        created=time.time(),
        host=whoami.host(),
        origin=os.path.realpath(store.folder),
        root=str(store.project.root),
        first_format=FORMAT,
        runs=tuple(runs),
        jobs=[()] if spec.search else select_runs.pack_jobs(runs, spec.settings, state, spec.resumed),
        payload=spec.payload,
        settings=spec.settings,
        request=spec.request,
        waits=spec.waits,
        resumed={run.number: spec.resumed[run.key] for run in runs if run.key in spec.resumed},
    )


def dispatch(tracker: Tracker, state: SweepState, specs: Iterable[BatchSpec]) -> Sent:
    """Submit batches, and add them to `state`. With a read-only tracker, this is a dry run."""
    sent = Sent(state.store)
    try:
        for spec in specs:
            for part in _split_for_backend(spec, state, tracker.backend(spec.backend)):
                sent.add(_dispatch_one(tracker, state, part))
    except HtsweepError as error:
        if sent.count and tracker.may_write:
            error.hint += f"; submitted {plural(sent.count, 'other run')}, so the same command submits only the rest"
        raise
    return sent.with_state(state)


def _split_for_backend(spec: BatchSpec, state: SweepState, backend: Backend) -> list[BatchSpec]:
    """Split a batch as the backend requires. The parts are numbered as one batch, and share its `max_parallel`."""
    project, limit = state.store.project, spec.settings.max_parallel
    if not (spec.runs or spec.search):
        return []
    spec = replace(spec, settings=backend.resolve_settings(project, spec.settings))
    groups = [spec.runs] if spec.waits else backend.split_runs(project, spec.settings, spec.runs)
    if len(groups) == 1:
        return [spec]
    numbered = select_runs.number_runs(spec.runs, state, spec.numbers)
    spec = replace(spec, numbers={run.key: run.number for run in numbered})
    if 0 < limit < len(groups):
        problem = f"these runs need {len(groups)} batches, and each runs at least one job"
        log.warning(f"{problem}, which exceeds max_parallel")
    shares = select_runs.split_limit(limit, [len(runs) for runs in groups])
    return [
        replace(spec, runs=runs, settings=spec.settings.with_overrides({"max_parallel": str(share)} if limit else {}))
        for runs, share in zip(groups, shares)
    ]


def _dispatch_one(tracker: Tracker, state: SweepState, spec: BatchSpec) -> Sent:
    """Submit one batch, without the runs that another command submits first."""
    backend = tracker.backend(spec.backend)
    while spec.runs or spec.search:
        batch = new_batch(spec, state)
        files = backend.render(batch)
        if tracker.may_write:
            if not state.batches:
                preflight.report(backend.handle_orphaned_jobs(batch))
            if not state.store.claim(batch, spec.search, spec.stage):
                spec = _without_taken_runs(spec, state)
                continue
            _submit_claimed(backend, state, batch, files)
        _add_to_state(state, batch)
        return Sent(state.store, [batch], len(batch.runs), backend.runs_in_foreground, [files])
    return Sent(state.store)


def _without_taken_runs(spec: BatchSpec, state: SweepState) -> BatchSpec:
    """Catch up with another command that took the next batch number, and drop the runs that it submitted."""
    new_batches = [batch for batch in state.store.batches() if batch.number > state.last_batch_number]
    for batch in new_batches:
        _add_to_state(state, batch)
    state.last_batch_number = state.store.last_batch_number
    taken = {run.key for batch in new_batches for run in batch.runs}
    return replace(spec, runs=[(command, seed) for command, seed in spec.runs if (command.key, seed) not in taken])


def _add_to_state(state: SweepState, batch: Batch) -> None:
    state.runs.update((run.key, RunStatus(run, "queued", batch=batch)) for run in batch.runs)
    state.batches.append(batch)
    state.last_batch_number = batch.number
    if batch.is_search:
        state.search, state.searching = batch, True


def _submit_claimed(backend: Backend, state: SweepState, batch: Batch, files: dict[str, str]) -> None:
    """Write a claimed batch's files, submit it, and record the receipt. A batch that was refused is made void."""
    store = state.store
    try:
        try:
            store.move_to_attempts(batch, current_batch_by_run(state.batches))
            store.link_group_inputs(batch)
            write_files(batch, files)
            staged = (*batch.payload.files, *batch.payload.own.values())
            indexed = (file for file in staged if file.role in ("code", "inputs"))
            file_hashes.copy_indexes(store.project, store.records, indexed)
        except OSError:
            store.mark_void(batch)
            raise
        if backend.runs_in_foreground:
            log.info(f"running {plural(len(batch.runs), 'run')} of {batch.sweep}")
        try:
            receipt = backend.submit(batch)
        except SchedulerNoAnswer as error:
            error.hint = "the batch may have been queued; submit again later, which queues only the missing runs"
            raise
        except BatchPartlyRefused:
            batch.write_receipt(Receipt())
            raise
        except HtsweepError:
            if batch.token_folder.exists():  # if the folder was deleted, a new one belongs to another batch
                store.mark_void(batch)
            raise
        batch.write_receipt(receipt)
        _clear_merged(state, batch)
    finally:
        if batch.token_folder.exists():
            lease.release(batch.folder)


def _clear_merged(state: SweepState, batch: Batch) -> None:
    """Remove earlier attempts of these runs from merged/. If this is interrupted, `collect` finishes it."""
    if repeated := [run.number for run in batch.runs if run.key in state.runs]:
        with MergeLedger.locked(state.store) as ledger:
            if stale := [run for run in repeated if run in ledger.entries and ledger.entries[run].batch < batch.number]:
                Merger(ledger).remove_old_attempts(stale)
