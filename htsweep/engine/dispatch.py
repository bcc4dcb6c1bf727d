"""Sending batches so that a crash or a second command at any instant loses no run and queues none twice."""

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
from htsweep.units import plural
from htsweep.values import Key, Wanted


@dataclass(frozen=True)
class Order:
    """A batch that has no number yet."""

    runs: Sequence[Wanted]
    payload: Payload
    settings: Settings
    backend: str
    request: Request | None = None
    waits: bool = False
    numbers: Mapping[Key, int] = field(default_factory=dict)  # of new runs that were asked for by number, by key
    resumed: Mapping[Key, str] = field(default_factory=dict)  # the tarball that a run goes on from, once set aside
    search: object = None  # the record of one, for a batch that has no runs


@dataclass
class Sent:
    """The batches that were sent, or in a dry run would be, and the files rendered for each."""

    tracker: Tracker
    survey: Survey
    batches: list[Batch] = field(default_factory=list)
    files: list[dict[str, str]] = field(default_factory=list)
    asked: list[Wanted] = field(default_factory=list)  # also those that needed no sending
    refused: int = 0  # runs that were due, and whose inputs cannot be had
    searches: bool = False  # whether later runs are to follow from the results of these

    def __repr__(self) -> str:
        return f"<Sent: {plural(self.count, 'run')} of {self.survey.store.name}>"

    @property
    def count(self) -> int:
        return sum(len(batch.runs) for batch in self.batches)

    @property
    def finished(self) -> bool:
        return any(self.tracker.backend(batch.backend).foreground for batch in self.batches)


def write_files(batch: Batch, files: dict[str, str]) -> None:
    for name, text in files.items():
        (batch.folder / name).parent.mkdir(exist_ok=True)
        (batch.folder / name).write_text(text, encoding="utf-8")


def new_batch(order: Order, survey: Survey) -> Batch:
    store, token = survey.store, os.urandom(8).hex()
    runs = plan.number(order.runs, survey, order.numbers)
    return Batch(
        project=store.project,
        results=store.folder,
        number=survey.last + 1,
        token=token,
        stamp=token,
        backend=order.backend,
        created=time.time(),
        host=owner.host(),
        origin=os.path.realpath(store.folder),
        root=str(store.project.root),
        first_format=FORMAT,
        runs=tuple(runs),
        jobs=[()] if order.search else plan.jobs(runs, order.settings, survey, order.resumed),
        payload=order.payload,
        settings=order.settings,
        request=order.request,
        waits=order.waits,
        resumed={run.number: order.resumed[run.key] for run in runs if run.key in order.resumed},
    )


def dispatch(tracker: Tracker, survey: Survey, orders: Iterable[Order]) -> Sent:
    """The survey learns of each batch. A tracker that may not write makes it a dry run."""
    sent = Sent(tracker, survey)
    try:
        for whole in orders:
            for order in _parts(whole, survey, tracker.backend(whole.backend)):
                _dispatch_one(order, sent)
    except HtsweepError as problem:
        if sent.count and tracker.write:
            problem.hint += f"; {plural(sent.count, 'other run')} did go, and the same command sends only the rest"
        raise
    return sent


def _parts(order: Order, survey: Survey, backend: Backend) -> list[Order]:
    """The batches of an order. Its runs are numbered as if it were one, and they share its max_parallel."""
    project, limit = survey.store.project, order.settings.max_parallel
    if not (order.runs or order.search):
        return []
    order = replace(order, settings=backend.settled(project, order.settings))
    groups = [order.runs] if order.waits else backend.apart(project, order.settings, order.runs)
    if len(groups) == 1:
        return [order]
    order = replace(order, numbers={run.key: run.number for run in plan.number(order.runs, survey, order.numbers)})
    if 0 < limit < len(groups):
        log.warning(f"these runs need {len(groups)} batches, and each has a job at work whatever max_parallel says")
    shares = plan.shares(limit, [len(runs) for runs in groups])
    return [
        replace(order, runs=runs, settings=order.settings.but({"max_parallel": str(share)} if limit else {}))
        for runs, share in zip(groups, shares)
    ]


def _dispatch_one(order: Order, sent: Sent) -> None:
    tracker, survey, backend = sent.tracker, sent.survey, sent.tracker.backend(order.backend)
    while order.runs or order.search:
        batch = new_batch(order, survey)
        files = backend.render(batch)
        if tracker.write:
            if not survey.batches:
                preflight.report(backend.make_way(batch))
            if not survey.store.claim(batch, order.search):
                order = _less_those_taken(order, survey)
                continue
            _send(backend, survey, batch, files)
        _note(survey, batch)
        sent.batches.append(batch)
        sent.files.append(files)
        return


def _less_those_taken(order: Order, survey: Survey) -> Order:
    """Another command took the next number, and perhaps these runs."""
    theirs = [batch for batch in survey.store.batches() if batch.number > survey.last]
    for batch in theirs:
        _note(survey, batch)
    survey.last = survey.store.last
    taken = {run.key for batch in theirs for run in batch.runs}
    return replace(order, runs=[(command, seed) for command, seed in order.runs if (command.key, seed) not in taken])


def _note(survey: Survey, batch: Batch) -> None:
    survey.runs.update((run.key, RunStatus(run, "queued", batch=batch)) for run in batch.runs)
    survey.batches.append(batch)
    survey.last = batch.number
    if batch.is_search:
        survey.search, survey.searching = batch, True


def _send(backend: Backend, survey: Survey, batch: Batch, files: dict[str, str]) -> None:
    store = survey.store
    try:
        try:
            store.set_aside(batch, holders(survey.batches))
            write_files(batch, files)
            given = (
                file for file in (*batch.payload.files, *batch.payload.own.values()) if file.role in ("code", "inputs")
            )
            indexes.keep(store.project, store.records, given)
        except OSError:
            store.void(batch)
            raise
        if backend.foreground:
            log.info(f"running {plural(len(batch.runs), 'run')} of {batch.sweep}")
        try:
            receipt = backend.submit(batch)
        except NoAnswer as problem:
            problem.hint = "the batch may have been queued; submit again later, which sends only what is missing"
            raise
        except PartlyRefused:
            batch.mark_received(Receipt())
            raise
        except HtsweepError:
            if batch.anchor.exists():  # else the folder was deleted meanwhile, and what is there now is another's
                store.void(batch)
            raise
        batch.mark_received(receipt)
        _clear_merged(survey, batch)
    finally:
        if batch.anchor.exists():
            owner.release(batch.folder)


def _clear_merged(survey: Survey, batch: Batch) -> None:
    """What earlier attempts put in merged/ is no longer current. Should this be cut short, `collect` finishes it."""
    if repeated := [run.number for run in batch.runs if run.key in survey.runs]:
        from htsweep.store.merger import Merger

        with Ledger.changing(survey.store) as ledger:
            if stale := [run for run in repeated if run in ledger.entries and ledger.entries[run].batch < batch.number]:
                Merger(ledger).retire(stale)
