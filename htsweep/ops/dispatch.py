"""Sending batches so that a crash or a second command at any instant loses no run and queues none twice."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htsweep import backends
from htsweep.config import site
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.errors import HtsweepError, NoAnswer
from htsweep.files import write_record
from htsweep.ops import plan, preflight
from htsweep.ops.tracker import RunStatus, Survey, Tracker
from htsweep.progress import log
from htsweep.results.merge import Merger
from htsweep.staging.area import Area
from htsweep.store import owner
from htsweep.store.batch import Batch, Payload
from htsweep.store.merged import Ledger
from htsweep.units import plural


@dataclass(frozen=True)
class Order:
    """A batch that has no number yet."""

    runs: list[plan.Wanted]
    payload: Payload
    settings: Settings
    backend: str
    request: dict[str, Any] = field(default_factory=dict)
    purpose: str = "runs"
    numbers: Mapping[object, int] = field(default_factory=dict)  # of new runs that were asked for by number, by key


@dataclass
class Sent:
    """The batches that were sent, or in a dry run would be, and the files rendered for each."""

    tracker: Tracker
    survey: Survey
    batches: list[Batch] = field(default_factory=list)
    files: list[dict[str, str]] = field(default_factory=list)
    asked: list[plan.Wanted] = field(default_factory=list)  # also those that needed no sending
    refused: int = 0  # evaluations that were due, and have nothing to evaluate

    def __repr__(self) -> str:
        return f"<Sent: {plural(self.count, 'run')} of {self.survey.store.name}>"

    @property
    def count(self) -> int:
        return sum(len(batch.runs) for batch in self.batches)

    @property
    def finished(self) -> bool:
        return any(self.tracker.backend(batch.backend).foreground for batch in self.batches)


def choose_backend(given: str | None, settings: Settings) -> str:
    name = given or settings.backend or backends.default_name()
    if not (given or settings.backend) and backends.create(name).foreground:
        log.info("condor_submit is not on PATH, so this goes to the local backend: this machine, in the foreground")
    return name


def area_for(project: Project, settings: Settings, backend: str, scratch: Path | None = None) -> Area:
    return Area(project, scratch, site.load(project, settings) if backends.create(backend).uses_site else site.Site())


def reused(batch: Batch, settings: Settings, backend: str, dry_run: bool = False) -> Payload:
    """An earlier batch's payload with today's worker, since today's code writes the job files."""
    batch.require_files()
    with tempfile.TemporaryDirectory() as scratch:
        worker = area_for(batch.project, settings, backend, Path(scratch) if dry_run else None).worker()
    return replace(batch.payload, files=tuple(worker if one.role == "worker" else one for one in batch.payload.files))


def write_files(batch: Batch, files: dict[str, str]) -> None:
    for name, text in files.items():
        (batch.folder / name).parent.mkdir(exist_ok=True)
        (batch.folder / name).write_text(text, encoding="utf-8")


def new_batch(order: Order, survey: Survey, number: int) -> Batch:
    store, token = survey.store, os.urandom(8).hex()
    runs = plan.number(order.runs, survey, order.numbers)
    return Batch(
        project=store.project,
        results=store.folder,
        number=number,
        token=token,
        stamp=token,
        backend=order.backend,
        created=time.time(),
        host=owner.host(),
        origin=os.path.realpath(store.folder),
        runs=tuple(runs),
        jobs=plan.jobs(runs, order.settings, survey),
        payload=order.payload,
        settings=order.settings,
        request=order.request,
        purpose=order.purpose,
    )


def dispatch(tracker: Tracker, survey: Survey, orders: Iterable[Order], *, dry_run: bool = False) -> Sent:
    sent, store = Sent(tracker, survey), survey.store
    for order in (part for whole in orders for part in _parts(whole)):
        backend = tracker.backend(order.backend)
        while order.runs:
            batch = new_batch(order, survey, store.last + 1 + len(sent.batches) * dry_run)
            files = backend.render(batch)
            if not survey.batches and not dry_run:
                preflight.report(backend.strays(batch))
            if dry_run or store.claim(batch):
                if not dry_run:
                    _send(tracker, survey, batch, files)
                _note(survey, batch)
                sent.batches.append(batch)
                sent.files.append(files)
                break
            # Another command took this number, and perhaps these runs.
            theirs = [other for other in store.batches() if other.number >= batch.number]
            taken = {run.key for other in theirs for run in other.runs}
            for other in theirs:
                _note(survey, other)
            order = replace(order, runs=[(c, seed) for c, seed in order.runs if (c.key, seed) not in taken])
    return sent


def _parts(order: Order) -> list[Order]:
    """Schedulers place a run's nodes as one unit of their queue, so each such run is a batch."""
    if order.settings.nodes == 1 or order.purpose != "runs" or backends.create(order.backend).foreground:
        return [order]
    if order.settings.max_parallel and order.runs:
        log.warning("max_parallel does not apply to runs on several nodes; send fewer at a time with --limit")
    return [replace(order, runs=[run]) for run in order.runs]


def _note(survey: Survey, batch: Batch) -> None:
    survey.runs.update((run.key, RunStatus(run, "queued", batch=batch)) for run in batch.runs)
    survey.batches.append(batch)


def _send(tracker: Tracker, survey: Survey, batch: Batch, files: dict[str, str]) -> None:
    store, backend = survey.store, tracker.backend(batch.backend)
    try:
        try:
            store.set_aside(batch, {item.run.number: item.batch for item in survey.runs.values() if item.batch})
            write_files(batch, files)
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
        except HtsweepError:
            if batch.anchor.exists():  # else the folder was deleted meanwhile, and what is there now is another's
                store.void(batch)
            raise
        write_record(batch.folder / "receipt.json", receipt)
        _clear_merged(survey, batch)
    finally:
        if batch.anchor.exists():
            owner.release(batch.folder)


def _clear_merged(survey: Survey, batch: Batch) -> None:
    """What earlier attempts put in merged/ is no longer current. Should this be cut short, `collect` finishes it."""
    if repeated := [run.number for run in batch.runs if run.key in survey.runs]:
        with Ledger.changing(survey.store) as ledger:
            if stale := [run for run in repeated if run in ledger.entries and ledger.entries[run].batch < batch.number]:
                Merger(ledger).retire(stale)
