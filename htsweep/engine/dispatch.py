"""Submitting batches so that neither a crash nor a concurrent command loses a run or queues it twice."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from htsweep.backends.base import Backend
from htsweep.config.settings import Settings
from htsweep.engine import plan, preflight
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError, NoAnswer, PartlyRefused
from htsweep.files import FORMAT
from htsweep.progress import log
from htsweep.staging import indexes
from htsweep.states import RunStatus
from htsweep.store import owner
from htsweep.store.batch import Batch, Payload, Receipt, Request, holders
from htsweep.store.merged import Ledger
from htsweep.store.merger import Merger
from htsweep.units import plural
from htsweep.values import Key, Wanted


@dataclass(frozen=True)
class Order:
    """A batch to submit, which has no number yet."""

    runs: Sequence[Wanted]
    payload: Payload
    settings: Settings
    backend: str
    request: Request | None = None
    waits: bool = False
    numbers: Mapping[Key, int] = field(default_factory=dict)  # the numbers of new runs that were selected by number
    resumed: Mapping[Key, str] = field(default_factory=dict)  # the tarball that each run resumes from, in attempts/
    search: object = None  # the `SearchSpec`, for a search's batch, which has no runs


@dataclass
class Sent:
    """The result of `submit` or `retry`: the batches that were submitted, or in a dry run would be.

    `files` has the files that the backend rendered for each batch.
    """

    tracker: Tracker
    survey: Survey
    batches: list[Batch] = field(default_factory=list)
    files: list[dict[str, str]] = field(default_factory=list)
    asked: list[Wanted] = field(default_factory=list)  # all requested runs, including those already done or active
    refused: int = 0  # the number of runs not submitted because their inputs are unavailable
    searches: bool = False  # whether later runs depend on the results of these

    def __repr__(self) -> str:
        return f"<Sent: {plural(self.count, 'run')} of {self.survey.store.name}>"

    @property
    def count(self) -> int:
        """The number of runs that were submitted, or in a dry run would be."""
        return sum(len(batch.runs) for batch in self.batches)

    @property
    def finished(self) -> bool:
        """Whether the runs ran on this machine, in the foreground, and so have already finished."""
        return any(self.tracker.backend(batch.backend).foreground for batch in self.batches)


def write_files(batch: Batch, files: dict[str, str]) -> None:
    for name, text in files.items():
        (batch.folder / name).parent.mkdir(exist_ok=True)
        (batch.folder / name).write_text(text, encoding="utf-8")


def new_batch(spec: Order, state: Survey) -> Batch:
    """Number the runs, pack them into jobs, and return the batch. Nothing is written."""
    store, token = state.store, os.urandom(8).hex()
    runs = plan.number(spec.runs, state, spec.numbers)
    return Batch(
        project=store.project,
        results=store.folder,
        number=state.last + 1,
        token=token,
        stamp=token,
        backend=spec.backend,
        created=time.time(),
        host=owner.host(),
        origin=os.path.realpath(store.folder),
        root=str(store.project.root),
        first_format=FORMAT,
        runs=tuple(runs),
        jobs=[()] if spec.search else plan.jobs(runs, spec.settings, state, spec.resumed),
        payload=spec.payload,
        settings=spec.settings,
        request=spec.request,
        waits=spec.waits,
        resumed={run.number: spec.resumed[run.key] for run in runs if run.key in spec.resumed},
    )


def dispatch(tracker: Tracker, state: Survey, specs: Iterable[Order]) -> Sent:
    """Submit batches, and add them to `state`. With a read-only tracker, this is a dry run."""
    sent = Sent(tracker, state)
    try:
        for spec in specs:
            for part in _parts(spec, state, tracker.backend(spec.backend)):
                _dispatch_one(part, sent)
    except HtsweepError as error:
        if sent.count and tracker.write:
            error.hint += f"; submitted {plural(sent.count, 'other run')}, so the same command submits only the rest"
        raise
    return sent


def _parts(spec: Order, state: Survey, backend: Backend) -> list[Order]:
    """Split a batch as the backend requires. The parts are numbered as one batch, and share its `max_parallel`."""
    project, limit = state.store.project, spec.settings.max_parallel
    if not (spec.runs or spec.search):
        return []
    spec = replace(spec, settings=backend.settled(project, spec.settings))
    groups = [spec.runs] if spec.waits else backend.apart(project, spec.settings, spec.runs)
    if len(groups) == 1:
        return [spec]
    spec = replace(spec, numbers={run.key: run.number for run in plan.number(spec.runs, state, spec.numbers)})
    if 0 < limit < len(groups):
        log.warning(
            f"these runs need {len(groups)} batches, and each runs at least one job, which exceeds max_parallel"
        )
    shares = plan.shares(limit, [len(runs) for runs in groups])
    return [
        replace(spec, runs=runs, settings=spec.settings.but({"max_parallel": str(share)} if limit else {}))
        for runs, share in zip(groups, shares)
    ]


def _dispatch_one(spec: Order, sent: Sent) -> None:
    tracker, state, backend = sent.tracker, sent.survey, sent.tracker.backend(spec.backend)
    while spec.runs or spec.search:
        batch = new_batch(spec, state)
        files = backend.render(batch)
        if tracker.write:
            if not state.batches:
                preflight.report(backend.make_way(batch))
            if not state.store.claim(batch, spec.search):
                spec = _less_those_taken(spec, state)
                continue
            _send(backend, state, batch, files)
        _note(state, batch)
        sent.batches.append(batch)
        sent.files.append(files)
        return


def _less_those_taken(spec: Order, state: Survey) -> Order:
    """Catch up with another command that took the next batch number, and drop the runs that it submitted."""
    new_batches = [batch for batch in state.store.batches() if batch.number > state.last]
    for batch in new_batches:
        _note(state, batch)
    state.last = state.store.last
    taken = {run.key for batch in new_batches for run in batch.runs}
    return replace(spec, runs=[(command, seed) for command, seed in spec.runs if (command.key, seed) not in taken])


def _note(state: Survey, batch: Batch) -> None:
    state.runs.update((run.key, RunStatus(run, "queued", batch=batch)) for run in batch.runs)
    state.batches.append(batch)
    state.last = batch.number
    if batch.is_search:
        state.search, state.searching = batch, True


def _send(backend: Backend, state: Survey, batch: Batch, files: dict[str, str]) -> None:
    """Write a claimed batch's files, submit it, and record the receipt. A batch that was refused is made void."""
    store = state.store
    try:
        try:
            store.set_aside(batch, holders(state.batches))
            write_files(batch, files)
            staged = (*batch.payload.files, *batch.payload.own.values())
            indexes.keep(store.project, store.records, (file for file in staged if file.role in ("code", "inputs")))
        except OSError:
            store.void(batch)
            raise
        if backend.foreground:
            log.info(f"running {plural(len(batch.runs), 'run')} of {batch.sweep}")
        try:
            receipt = backend.submit(batch)
        except NoAnswer as error:
            error.hint = "the batch may have been queued; submit again later, which queues only the missing runs"
            raise
        except PartlyRefused:
            batch.mark_received(Receipt())
            raise
        except HtsweepError:
            if batch.anchor.exists():  # otherwise the folder was deleted, and any new one belongs to another batch
                store.void(batch)
            raise
        batch.mark_received(receipt)
        _clear_merged(state, batch)
    finally:
        if batch.anchor.exists():
            owner.release(batch.folder)


def _clear_merged(state: Survey, batch: Batch) -> None:
    """Remove earlier attempts of these runs from merged/. If this is interrupted, `collect` finishes it."""
    if repeated := [run.number for run in batch.runs if run.key in state.runs]:
        with Ledger.changing(state.store) as ledger:
            if stale := [run for run in repeated if run in ledger.entries and ledger.entries[run].batch < batch.number]:
                Merger(ledger).retire(stale)
