"""Evaluation stages: a run for each training run, sent once that has finished.

DAGs in a queue run `python -m htsweep.ops.stages ROOT SWEEP BATCH`, so that name and those arguments must stay.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.ops import leftovers
from htsweep.ops.dispatch import Order, dispatch, reused
from htsweep.ops.plan import Wanted
from htsweep.ops.tracker import RunStatus, Tracker
from htsweep.progress import log
from htsweep.results import tarball
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.units import plural
from htsweep.values import LIVE, Command, Run
from htsweep.worker import EXIT_NOT_YET
from htsweep.worker.checkpoints import newest, within

ASK_EVERY = 3600  # seconds between looks at the queue, for training jobs that vanished without an event


def _training(project: Project, runs: Iterable[Wanted], ask: bool, write: bool = True) -> dict[Command, RunStatus]:
    """Each evaluation's training run. One that is no longer known counts as failed."""
    trained = {command: command.source for command, _ in runs if command.source}
    stores = [Store.of(project, name) for name in {source.sweep for source in trained.values()}]
    surveys = Tracker(stores, write).surveys(ask)
    known = {(one.store.name, item.run.number): item for one in surveys for item in one.runs.values()}
    return {
        command: known.get((source.sweep, source.run)) or RunStatus(Run(source.run, command, source.seed), "failed")
        for command, source in trained.items()
    }


def _live(training: dict[Command, RunStatus]) -> int:
    return sum(item.state in LIVE for item in training.values())


def _ready(runs: list[Wanted], training: dict[Command, RunStatus], settings: Settings, write: bool) -> list[Wanted]:
    """The evaluations whose training is done and can be fetched, from merged/ if its tarball has been deleted."""
    ledgers: dict[Path, Ledger] = {}
    ready, packed = [], []
    for command, seed in runs:
        item = training[command]
        if item.state != "done":
            continue
        assert item.batch and command.source
        ledger = ledgers.setdefault(item.batch.results, Ledger(Store(item.batch.project, item.batch.results)))
        if lack := _lack_of_checkpoint(item, ledger, settings.checkpoint):
            hint = "if the evaluation needs only another file, set `checkpoint` to its name"
            log.warning(f"not evaluated: {command.source.name}, whose {lack}; {hint}")
            continue
        repacked = ledger.store.repacked(item.run.number)
        if write and not item.only_merged:
            repacked.unlink(missing_ok=True)  # the run's own tarball is back
        elif write and not repacked.exists():
            packed.append(ledger.repack(item.run.number))
        ready.append((command, seed))
    _warn_of_checkpoints_left(ready, training, settings.checkpoint)
    if packed:
        log.info(f"packed {plural(len(packed), 'run')} from merged/; delete {packed[0].parent} once they are evaluated")
    return ready


def _warn_of_checkpoints_left(runs: list[Wanted], training: dict[Command, RunStatus], patterns: Sequence[str]) -> None:
    """Of files that `outputs` did not name, no time is known. Any of them may be newer than what came home."""
    doubts = []
    for command, _ in runs:
        assert command.source
        if other := newest(dict.fromkeys(leftovers.unheeded(training[command]), 0.0), patterns):
            doubts.append(f"{command.source.name} left behind {other}")
    if doubts:
        more = f" (and {plural(len(doubts) - 1, 'more run')} likewise)" if doubts[1:] else ""
        log.warning(f"{doubts[0]}{more}, which may be its last checkpoint; the newest that came home is evaluated")


def _lack_of_checkpoint(item: RunStatus, ledger: Ledger, patterns: Sequence[str]) -> str | None:
    """What is missing of the run's last checkpoint. The job would take an older one for it."""
    number, lost = item.run.number, (item.outcome or {}).get("lost", {})
    absent = dict.fromkeys(lost, "was too large to come home without `outputs`")
    if item.only_merged:
        absent |= {file.name: "has been deleted" for file in ledger.missing(number)}
    if not newest(dict.fromkeys(absent, 0.0), patterns):
        return None
    collected = item.batch and ledger.holds(number, item.batch.number)
    try:
        times = ledger.times(number) if collected else tarball.times(ledger.store.tarball(number))
    except tarball.Unreadable as problem:
        return f"files cannot be read, as {problem}"
    chosen = newest(times | lost, patterns) or ""
    return next((f"{name} {why}" for name, why in absent.items() if within(name, chosen)), None)


def when_ready(project: Project, tracker: Tracker, orders: Iterable[Order], dry_run: bool) -> Iterator[Order]:
    """Orders in which evaluations of live training runs wait: on the scheduler if it can, else here."""
    for order in orders:
        if not order.runs[0][0].source:
            yield order
            continue
        backend = tracker.backend(order.backend)
        training = _training(project, order.runs, ask=False, write=not dry_run)
        if not dry_run and not backend.defers and _live(training):
            log.info(f"waiting for {plural(_live(training), 'training run')}")
            while _live(training := _training(project, order.runs, ask=False)):
                time.sleep(1 if backend.foreground else order.settings.follow_interval)
        for state, count in Counter(item.state for item in training.values()).items():
            if state != "done" and state not in LIVE:
                log.warning(f"not evaluated: {plural(count, state + ' training run')}")
        yield replace(order, runs=_ready(order.runs, training, order.settings, write=not dry_run))
        waiting = [run for run in order.runs if training[run[0]].state in LIVE]
        yield replace(order, runs=waiting, purpose="wait" if backend.defers else "runs")


def release(root: str, sweep: str, number: str) -> int:
    """What the scheduler calls for a waiting batch, until its training has ended. It is safe to repeat."""
    project = Project(Path(root))
    tracker = Tracker([Store.of(project, sweep)])
    survey = tracker.survey(ask=False)
    batch = next(batch for batch in survey.batches if batch.number == int(number))
    mine = [item.run for item in survey.runs.values() if item.batch is batch and item.state in LIVE]
    asked = batch.folder / "asked"
    ask = not asked.exists() or time.time() - asked.stat().st_mtime > ASK_EVERY
    if ask:
        asked.touch()
    wanted = [(run.command, run.seed) for run in mine]
    training = _training(project, wanted, ask)
    if _live(training):
        return EXIT_NOT_YET
    ready = _ready(wanted, training, batch.settings, write=True)
    load = reused(batch, batch.settings, batch.backend)
    dispatch(tracker, survey, [Order(ready, load, batch.settings, batch.backend, batch.request)])
    sent = {command for command, _ in ready}
    batch.mark_cancelled(batch.cancelled() | {run.number for run in mine if run.command not in sent})
    return 0


if __name__ == "__main__":
    from htsweep.errors import SchedulerError

    try:
        sys.exit(release(*sys.argv[1:]))
    except SchedulerError as problem:  # it may be busy, or the queue full
        print(problem, file=sys.stderr)
        sys.exit(EXIT_NOT_YET)
