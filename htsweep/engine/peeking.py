"""Asking running jobs for their digests, one by one, where they cannot send them."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from htsweep.engine.advance import catch_up
from htsweep.engine.tracker import Survey, Tracker
from htsweep.errors import SchedulerError
from htsweep.store import digests
from htsweep.store.batch import Batch
from htsweep.units import plural

AT_MOST, AT_ONCE = 40, 8  # jobs that one command asks, those that have waited longest first
TIME_TO_REPORT = 3  # seconds that a job is given to speak for itself

Job = tuple[Batch, int]


def looked_into(tracker: Tracker, survey: Survey) -> Survey:
    """The survey, with what silent jobs say when they are asked, and one note if that was needed."""
    silent = _silent(tracker, survey)
    if not (silent and tracker.write):
        return survey
    due = sorted((job for job in silent if _is_due(*job)), key=lambda job: _last_asked(*job))[:AT_MOST]
    refusals = _ask(tracker, due) if due else []
    heard = [job for job, since in silent.items() if (digest := digests.current(*job, since)) and digest.peeked]
    if heard:
        notes, (survey,) = survey.notes, catch_up(tracker, ask=False)  # a packed job may be further than was known
        tool = tracker.backend(heard[0][0].backend).peeks
        note = f"{plural(len(heard), 'job')} cannot report, as Chirp is off or out of reach on the machine"
        survey.notes = [*notes, f"{note}; {tool} asks instead, up to {AT_MOST} jobs at a time"]
    elif refusal := next((text for text in refusals if "ENABLE_PEEK_JOB" in text), ""):
        survey.notes.append(f"this pool does not let running jobs report, nor be asked: {refusal}")
    return survey


def _silent(tracker: Tracker, survey: Survey) -> dict[Job, float]:
    """The running jobs that have sent no digest, each with the time of its start."""
    running = {(item.batch, item.job): item.seen.since for item in survey.runs.values() if item.state == "running"}
    silent, now = {}, time.time()
    for (batch, job), since in running.items():
        should_speak = batch and batch.settings.live_interval and now - since > TIME_TO_REPORT
        if (
            batch
            and should_speak
            and tracker.backend(batch.backend).peeks
            and _time_of(digests.path(batch, job)) < since - 1
        ):
            silent[batch, job] = since
    return silent


def _time_of(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0


def _last_asked(batch: Batch, job: int) -> float:
    return _time_of(digests.path(batch, job) + digests.PEEKED)


def _is_due(batch: Batch, job: int) -> bool:
    return time.time() - _last_asked(batch, job) >= min(batch.settings.live_interval, 10)


def _ask(tracker: Tracker, jobs: list[Job]) -> list[str]:
    """Returns the refusals. A job that is starting or ending refuses too."""
    from concurrent.futures import ThreadPoolExecutor

    def ask(batch: Batch, job: int) -> str:
        try:
            digests.keep_peeked(batch, job, tracker.backend(batch.backend).peek(batch, job))
        except SchedulerError as problem:
            digests.keep_peeked(batch, job, b"")
            return str(problem)
        return ""

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(filter(None, pool.map(ask, *zip(*jobs))))
