"""One step of a search: make the decisions that are due, record them, and only then send their runs."""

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

READING = 3  # seconds that a wake spends on files that it has not seen. Sites allow a script only a few.


def step(tracker: Tracker, survey: Survey, reading: float = READING, first: Sequence[Wanted] = ()) -> Sent:
    """It is safe to repeat, to do from two commands at once, and to be killed in. `first` are sent besides.

    A scheduler's refusal is raised, and the next step tries again. Any other fault stops the search.
    """
    batch, sent = survey.search, Sent(tracker, survey)
    assert batch
    if any(map(owner.alive, _owners(batch))) and not first:
        return sent
    own = batch.folder / f"step-{os.urandom(8).hex()}"
    owner.claim(own)  # before the look at its end, so that `cancel` can wait for what we send
    try:
        if not batch.ending():
            sent = _step(tracker, survey, batch, reading, first)
    except SchedulerError:
        raise
    except HtsweepError as problem:
        batch.mark_ended(SearchEnd("stopped", str(problem), problem.hint))
    finally:
        shutil.rmtree(own, ignore_errors=True)
    survey.searching = not batch.ending()
    return sent


def _owners(batch: Batch) -> list[Path]:
    """The folders of whoever sends it, and of each command that is taking a step."""
    return [batch.folder, *batch.folder.glob("step-*")]


def _step(tracker: Tracker, survey: Survey, batch: Batch, reading: float, first: Sequence[Wanted]) -> Sent:
    mandate = books.mandate(batch)
    courses = _decided(survey, mandate.search, None if first else reading)
    if batch.ending():  # cancelled while we read
        return Sent(tracker, survey)
    due = {(run[0].key, run[1]): run for run in (*first, *(run for course in courses for run in course.due))}
    sent = dispatch(tracker, survey, _orders(batch, mandate, list(due.values())))
    problem = _problem(courses)
    if not sent.count and all(course.is_over or course.problem for course in courses):
        batch.mark_ended(SearchEnd("stopped", str(problem), problem.hint) if problem else SearchEnd("finished"))
    elif problem and not first:
        survey.notes.append(f"a part of the search has stopped: {problem}; {problem.hint}")
    return sent


def _decided(survey: Survey, search: Search, reading: float | None) -> list[Course]:
    """The courses, with every decision of theirs on record. Without `reading`, none is made that needs scores."""
    known = books.known(survey.store, survey.runs, survey.batches)
    if reading is not None and any(item.state == "done" for item in survey.runs.values()):
        from htsweep.engine.searches.scoring import Scorer  # NumPy

        known = replace(known, scores=Scorer(survey, search, reading))
    while True:
        courses = searches.follow(search, known)
        if all(_recorded(survey, course) for course in courses):
            return courses


def _recorded(survey: Survey, course: Course) -> bool:
    """If another command was first with one, the later ones rest on what is not the record."""
    for decision in course.new:
        if not books.record(survey.store, decision):
            return False
        log.info(" ".join(filter(None, [course.group.title, decision.reason])))
    return True


def _problem(courses: Sequence[Course]) -> HtsweepError | None:
    """One for all that have stopped."""
    stopped = [course for course in courses if course.problem]
    if not stopped or not (problem := stopped[0].problem):
        return None
    if len(stopped) == len(courses):
        return problem
    more = f" (and {len(stopped) - 1:,} more)" if stopped[1:] else ""
    return HtsweepError(f"for {stopped[0].group.title}{more}, {problem}", problem.hint)


def _orders(batch: Batch, mandate: Mandate, due: Sequence[Wanted]) -> Iterator[Order]:
    for variant in mandate.variants:
        runs = [(command, seed) for command, seed in due if command.variant == variant.labels]
        if not runs:
            continue
        settings = read_settings(stored.marked(variant.settings))
        for name in (name for run in runs for name in run_inputs.of(settings.inputs, *run)):
            if name not in variant.payload.own and "://" not in name:
                raise HtsweepError(f"the input {name} was not staged, as no setting needed it then", "submit again")
        payload = prepare.reused(replace(batch, payload=variant.payload), settings, mandate.backend)
        yield Order(runs, payload, settings, mandate.backend, batch.request)


def end(tracker: Tracker, batch: Batch, ending: SearchEnd) -> None:
    """Once this returns, nothing more is sent for it."""
    batch.mark_ended(ending)
    if tracker.backend(batch.backend).wakes:
        for folder in _owners(batch):
            owner.await_release(folder, patience=60)
    dismiss(tracker, batch)


def dismiss(tracker: Tracker, batch: Batch) -> None:
    """Of a search that has ended. Should this fail, its job goes by itself at the next wake."""
    if batch.copy_of:
        return
    with suppress(SchedulerError):
        tracker.backend(batch.backend).cancel(batch, [0], whole=True)
