"""Evaluation stages: a run for each training run, sent once that has finished.

DAGs in a queue run `python -m htsweep.ops.stages ROOT SWEEP BATCH`, so that name and those arguments must stay.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from htsweep.config.project import Project
from htsweep.ops.dispatch import Order, dispatch, reused
from htsweep.ops.tracker import Survey, Tracker
from htsweep.progress import log
from htsweep.results.merge import Merger
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.units import plural
from htsweep.values import LIVE, Command, State
from htsweep.worker import EXIT_NOT_YET

ASK_EVERY = 3600  # seconds between looks at the queue, for training jobs that vanished without an event


def _states(project: Project, commands: Iterable[Command], ask: bool, write: bool = True) -> dict[Command, State]:
    """The state of each evaluation's training run. With `write`, those that are done have their tarballs afterwards."""
    trained = {command: command.source for command in commands if command.source}
    stores = [Store.of(project, name) for name in {source.sweep for source in trained.values()}]
    surveys = Tracker(stores, write).surveys(ask)
    for survey in surveys if write else ():
        _repack(survey, {source.run for source in trained.values() if source.sweep == survey.store.name})
    known = {(one.store.name, item.run.number): item.state for one in surveys for item in one.runs.values()}
    return {command: known.get((source.sweep, source.run), "failed") for command, source in trained.items()}


def _repack(survey: Survey, runs: set[int]) -> None:
    if gone := [item.run.number for item in survey.runs.values() if item.only_merged and item.run.number in runs]:
        log.info(f"packing {plural(len(gone), 'run')} of {survey.store.name} again from merged/, for the jobs to fetch")
        merger = Merger(Ledger(survey.store))
        for run in gone:
            merger.repack(run)


def when_ready(project: Project, tracker: Tracker, orders: Iterable[Order], dry_run: bool) -> Iterator[Order]:
    """Orders in which evaluations of live training runs wait: on the scheduler if it can, else here."""
    for order in orders:
        commands = [command for command, _ in order.runs]
        states = _states(project, commands, ask=False, write=not dry_run) if commands[0].source else {}
        if not dry_run and not tracker.backend(order.backend).defers and not LIVE.isdisjoint(states.values()):
            log.info(f"waiting for {plural(sum(state in LIVE for state in states.values()), 'training run')}")
            while not LIVE.isdisjoint((states := _states(project, commands, ask=False)).values()):
                time.sleep(1 if tracker.backend(order.backend).foreground else order.settings.follow_interval)
        for state, count in Counter(states.values()).items():
            if state != "done" and state not in LIVE:
                log.warning(f"not evaluated: {plural(count, state + ' training run')}")
        yield replace(order, runs=[run for run in order.runs if states.get(run[0], "done") == "done"])
        waiting = [run for run in order.runs if states.get(run[0]) in LIVE]
        yield replace(order, runs=waiting, purpose="wait" if tracker.backend(order.backend).defers else "runs")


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
    states = _states(project, [run.command for run in mine], ask)
    if not LIVE.isdisjoint(states.values()):
        return EXIT_NOT_YET
    ready = [(run.command, run.seed) for run in mine if states[run.command] == "done"]
    load = reused(batch, batch.settings, batch.backend)
    dispatch(tracker, survey, [Order(ready, load, batch.settings, batch.backend, batch.request)])
    batch.mark_cancelled(batch.cancelled() | {run.number for run in mine if states[run.command] != "done"})
    return 0


if __name__ == "__main__":
    from htsweep.errors import SchedulerError

    try:
        sys.exit(release(*sys.argv[1:]))
    except SchedulerError as problem:  # it may be busy, or the queue full
        print(problem, file=sys.stderr)
        sys.exit(EXIT_NOT_YET)
