"""Driving a search one step: make the decisions that are due, record them, and only then submit their runs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from htsweep.config import stored
from htsweep.config.settings import read_settings
from htsweep.engine import prepare
from htsweep.engine.dispatch import Order, Sent, dispatch
from htsweep.engine.searches import books
from htsweep.engine.searches.books import Mandate
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.planners import searches
from htsweep.planners.search_values import Search
from htsweep.planners.searches.course import Course
from htsweep.progress import log
from htsweep.store import owner, run_inputs
from htsweep.store.batch import Batch, SearchEnd
from htsweep.values import Wanted

READING = 3  # how long a controller job reads new result files; sites allow a script only a few seconds


def step(tracker: Tracker, state: Survey, reading: float = READING, first: Sequence[Wanted] = ()) -> Sent:
    """Take the sweep's search one step further, and also submit `initial_runs`.

    It is safe to repeat this, to run it from two commands at once, and to kill it. If the scheduler refuses, the error
    is raised and the next step tries again. Any other error stops the search.
    """
    batch, sent = state.search, Sent(tracker, state)
    assert batch
    if any(map(owner.alive, _owners(batch))) and not first:
        return sent
    lease_folder = batch.folder / f"step-{os.urandom(8).hex()}"
    owner.claim(lease_folder)  # before checking for an ending, so that `cancel` can wait for what we submit
    try:
        if not batch.ending():
            sent = _step(tracker, state, batch, reading, first)
    except SchedulerError:
        raise
    except HtsweepError as error:
        batch.mark_ended(SearchEnd("stopped", str(error), error.hint))
    finally:
        shutil.rmtree(lease_folder, ignore_errors=True)
    state.searching = not batch.ending()
    return sent


def _owners(batch: Batch) -> list[Path]:
    """Return the lease folders of the command that submits the search, and of each command that is taking a step."""
    return [batch.folder, *batch.folder.glob("step-*")]


def _step(tracker: Tracker, state: Survey, batch: Batch, read_seconds: float, initial_runs: Sequence[Wanted]) -> Sent:
    spec = books.mandate(batch)
    groups = _decided(state, spec.search, None if initial_runs else read_seconds)
    if batch.ending():  # cancelled while we were reading scores
        return Sent(tracker, state)
    requests = [*initial_runs, *(run for progress in groups for run in progress.due)]
    due = {(command.key, seed): (command, seed) for command, seed in requests}
    sent = dispatch(tracker, state, _orders(batch, spec, list(due.values())))
    error = _problem(groups)
    if not sent.count and all(progress.is_over or progress.problem for progress in groups):
        batch.mark_ended(SearchEnd("stopped", str(error), error.hint) if error else SearchEnd("finished"))
    elif error and not initial_runs:
        state.notes.append(f"a part of the search has stopped: {error}; {error.hint}")
    return sent


def _decided(state: Survey, search: Search, read_seconds: float | None) -> list[Course]:
    """Replay the search and record its new decisions. If `read_seconds` is None, make none that needs scores."""
    context = books.known(state.store, state.runs, state.batches)
    if read_seconds is not None and any(status.state == "done" for status in state.runs.values()):
        from htsweep.engine.searches.scoring import Scorer  # loads NumPy

        context = replace(context, scores=Scorer(state, search, read_seconds))
    while True:
        groups = searches.follow(search, context)
        if all(_recorded(state, progress) for progress in groups):
            return groups


def _recorded(state: Survey, progress: Course) -> bool:
    """Record a group's new decisions. Return False if another command was first: the group must be replayed."""
    for decision in progress.new:
        if not books.record(state.store, decision):
            return False
        log.info(" ".join(filter(None, [progress.group.title, decision.reason])))
    return True


def _problem(groups: Sequence[Course]) -> HtsweepError | None:
    """Return one error that stands for all groups that have stopped, or None if none has."""
    stopped = [progress for progress in groups if progress.problem]
    if not stopped or not (error := stopped[0].problem):
        return None
    if len(stopped) == len(groups):
        return error
    more = f" (and {len(stopped) - 1:,} more)" if stopped[1:] else ""
    return HtsweepError(f"for {stopped[0].group.title}{more}, {error}", error.hint)


def _orders(batch: Batch, spec: Mandate, due: Sequence[Wanted]) -> Iterator[Order]:
    for variant in spec.variants:
        runs = [(command, seed) for command, seed in due if command.variant == variant.labels]
        if not runs:
            continue
        settings = read_settings(stored.marked(variant.settings))
        for name in (name for run in runs for name in run_inputs.of(settings.inputs, *run)):
            if name not in variant.payload.own and "://" not in name:
                raise HtsweepError(
                    f"the input {name} was not staged, as no configuration needed it then", "submit again"
                )
        payload = prepare.reused(replace(batch, payload=variant.payload), settings, spec.backend)
        yield Order(runs, payload, settings, spec.backend, batch.request)


def end(tracker: Tracker, batch: Batch, ending: SearchEnd) -> None:
    """End a search. Once this returns, no more runs are submitted for it."""
    batch.mark_ended(ending)
    if tracker.backend(batch.backend).wakes:
        for folder in _owners(batch):
            owner.await_release(folder, patience=60)
    dismiss(tracker, batch)


def dismiss(tracker: Tracker, batch: Batch) -> None:
    """Cancel the controller job of an ended search. If this fails, the job exits the next time that it runs."""
    if batch.copy_of:
        return
    with suppress(SchedulerError):
        tracker.backend(batch.backend).cancel(batch, [0], whole=True)
