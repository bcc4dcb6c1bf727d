"""Sending, watching and cancelling batches."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from htsweep.backends.base import Backend, Observation, View
from htsweep.backends.condor import by_hand, home, submit_file, tools, waiting
from htsweep.backends.condor.events import QUEUED, EventLog
from htsweep.config import site
from htsweep.errors import Finding, NoAnswer, SchedulerError
from htsweep.store import owner
from htsweep.store.batch import Batch
from htsweep.values import LIVE

Queue = dict[str, dict[int, str]]  # by token: each process's JobStatus, with -1 for the cluster itself
VANISHED = Observation("failed", "infrastructure", "the job left the queue without an event")
_STATES = {"1": "queued", "2": "running", "5": "held"}


def _ours(batch: Batch) -> str:
    """Cluster numbers start again when a scheduler is reinstalled, so jobs are always picked by token."""
    return f'HtsweepBatch =?= "{batch.token}"'


class Condor(Backend):
    uses_site = defers = True

    def __init__(self) -> None:
        self._logs: dict[str, EventLog] = {}
        self._lost: dict[str, set[int]] = {}  # processes that a query did not find; -1 for those not yet made

    def _log(self, batch: Batch) -> EventLog:
        name = waiting.EVENTS if batch.purpose == "wait" else submit_file.EVENTS
        log = self._logs.setdefault(batch.token, EventLog(batch.folder / name))
        log.catch_up()
        return log

    def render(self, batch: Batch) -> dict[str, str]:
        files = submit_file.render(batch)  # which finds a fault in the settings now, and not after the wait
        return waiting.render(batch) if batch.purpose == "wait" else files

    def submit(self, batch: Batch) -> dict[str, Any]:
        if batch.settings.stage_results_above:
            site.load(batch.project, batch.settings).area(batch.project).mkdir(exist_ok=True)
        if batch.purpose == "wait":
            command, folder = waiting.command(batch), batch.folder
        else:
            home.make(batch)
            file = os.path.relpath(batch.folder / submit_file.SUBMIT_FILE, batch.results)
            command, folder = ["condor_submit", "-terse", file], batch.results
        try:
            answer = tools.call(command, 3 * batch.settings.scheduler_timeout, cwd=folder, owning=batch.folder)
        except SchedulerError as problem:
            # Only a failure at the commit can leave jobs behind; the queue then knows which it was.
            if not isinstance(problem, NoAnswer) and "commit" in str(problem):
                try:
                    sent = batch.token in self._query([batch])
                except SchedulerError:
                    sent = True
                if sent:
                    raise NoAnswer(str(problem)) from None
            if not isinstance(problem, NoAnswer):
                home.remove(batch)
            raise
        cluster = re.search(r"(?:^|cluster )(\d+)\.", answer, re.M)
        return {"cluster": int(cluster[1]) if cluster else None}

    def strays(self, batch: Batch) -> Iterator[Finding]:
        alike = f'HtsweepBatch isnt undefined && JobBatchName == "{submit_file.queue_name(batch)}"'
        try:
            answer = tools.call(["condor_q", "-constraint", alike, "-af", "ClusterId", "Iwd"], _patience([batch]))
        except SchedulerError:  # the submission will meet the same trouble, and say so
            return
        yield from home.strays(batch, re.findall(r"^(\d+) (.*)$", answer, re.M))

    def _query(self, batches: Sequence[Batch]) -> Queue:
        """Clusters are listed only in a query for factories, and that query lists no other jobs."""
        factories = ["-factory:late_materialize"] if all(map(submit_file.is_factory, batches)) else []
        tokens = ",".join(batch.token for batch in batches)
        command = ["condor_q", *factories, "-constraint", f'stringListMember(HtsweepBatch, "{tokens}")']
        answer = tools.call([*command, "-af", "HtsweepBatch", "ProcId", "JobStatus"], _patience(batches))
        queue: Queue = {}
        for token, process, status in re.findall(r"^(\w+) (\w+) (\w+)$", answer, re.M):
            queue.setdefault(token, {})[int(process) if process.isdigit() else -1] = status
        return queue

    def observe(self, batches: Sequence[Batch], ask: bool, act: bool) -> list[View]:
        # A job has vanished only if the log shows it live both before and after a query that does not find it.
        before = {batch.token: dict(self._log(batch).jobs) if ask else self._log(batch).jobs for batch in batches}
        unfinished = [batch for batch in batches if ask and self._unfinished(batch)]
        asked = [batch for batch in unfinished if batch.host == owner.host()]
        sending = {batch for batch in asked if owner.alive(batch.folder)}  # these may arrive just after the query
        queue, trouble = None, ""
        try:
            queue = self._query(asked) if asked else None
        except SchedulerError as problem:
            trouble = f"{problem}; this is what the event log says"
        views = []
        for batch in batches:
            log, rows = self._log(batch), None
            if queue is not None and batch in asked:
                rows = queue.get(batch.token, {})
                lost = self._lost[batch.token] = set(before[batch.token]) - set(rows)
                complete = not submit_file.is_factory(batch) or all(map(submit_file.is_factory, asked))
                if complete and not rows and batch not in sending:
                    lost.add(-1)
            view = self._view(batch, log, rows)
            if batch in unfinished:
                view.notes += [trouble] if batch in asked and trouble else []
                view.unconfirmed = (
                    bool(trouble) and batch not in sending and log.cluster is None and not batch.receipt()
                )
                view.notes += _notes(batch, log)
            if act and not self._unfinished(batch):
                home.remove(batch)
            views.append(view)
        return views

    def _unfinished(self, batch: Batch) -> bool:
        log = self._logs[batch.token]
        unmade = len(log.jobs) < (1 if batch.purpose == "wait" else len(batch.jobs)) and not log.removed
        return unmade or any(job.state in LIVE for job in log.jobs.values())

    def _view(self, batch: Batch, log: EventLog, rows: dict[int, str] | None) -> View:
        lost = self._lost.get(batch.token, set())
        view = View(QUEUED, dict(log.jobs))
        if log.removed:
            view.others = Observation("failed", "infrastructure", "removed from the queue before it was started")
        elif -1 in lost:
            arrived = log.cluster is not None or batch.receipt() or (batch.folder / "outcomes").exists()
            view.others = VANISHED._replace(failure=None) if arrived else Observation("new")
        for process in lost - {-1}:
            if view.jobs[process].state in LIVE:
                view.jobs[process] = VANISHED._replace(failure=None, starts=view.jobs[process].starts)
        if log.damaged or _moved(batch):  # then the queue knows better than the log
            for process, status in (rows or {}).items():
                if process >= 0 and status in _STATES:
                    view.jobs[process] = view.jobs.get(process, QUEUED)._replace(state=_STATES[status])  # type: ignore[arg-type]
        if batch.purpose == "wait" and view.jobs:
            seen = view.jobs[0]
            ended = Observation(
                "failed", "infrastructure", seen.detail or f"its DAG failed; see {batch.folder}/release.err"
            )
            return View(Observation("queued", detail="waiting for its training run") if seen.state in LIVE else ended)
        return view

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        if batch.host != owner.host():
            raise SchedulerError(f"batch {batch.number} is in the queue of {batch.host}", "cancel it from there")
        ordered = [] if batch.purpose == "wait" else sorted(jobs)
        # A job that the scheduler has not made yet cannot be removed; its worker will skip the cancelled runs.
        chunks = [",".join(map(str, ordered[start : start + 5000])) for start in range(0, len(ordered), 5000)]
        for only in [""] if whole else [f" && member(ProcId, {{{chunk}}})" for chunk in chunks]:
            try:
                tools.call(["condor_rm", "-constraint", _ours(batch) + only], _patience([batch]))
            except SchedulerError as problem:
                if not re.search(r"Couldn't find/remove|no jobs", str(problem), re.I):
                    raise
        return jobs

    def shell(self, batch: Batch) -> None:
        by_hand.shell(batch)

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return by_hand.examine(batch)

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        which = ["-no-stdout", "-stderr"] if stream == "err" else []
        command = ["condor_tail", "-maxbytes", "65536", *which, f"{self._log(batch).cluster}.{job}"]
        return tools.call(command, _patience([batch]))


def _patience(batches: Sequence[Batch]) -> float:
    return max(batch.settings.scheduler_timeout for batch in batches)


def _moved(batch: Batch) -> bool:
    return os.path.realpath(batch.results) != batch.origin


def _notes(batch: Batch, log: EventLog) -> list[str]:
    notes = {
        f"was sent from {batch.host}, whose queue was not asked": batch.host != owner.host(),
        f"sends its results to {batch.origin}; move the folder back, or cancel and submit again": _moved(batch),
        f"is paused by the scheduler: {log.paused}": log.paused,
        "has a damaged event log; the queue and the outcomes filled the gaps": log.damaged,
    }
    return [f"batch {batch.number} {note}" for note, applies in notes.items() if applies]
