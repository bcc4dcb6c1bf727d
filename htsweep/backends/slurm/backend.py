"""Sending, watching and cancelling batches."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from htsweep.backends.base import HELD_FOR_ROOM, Backend, View
from htsweep.backends.slurm import by_hand, terms, tools, waking
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.sending import Sender
from htsweep.backends.slurm.standing import Standing, Waiting
from htsweep.backends.slurm.tasks import read_log
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import NoRoom, Refused
from htsweep.backends.slurm.watching import Answer
from htsweep.errors import Finding, HtsweepError, NoAnswer, PartlyRefused, SchedulerError
from htsweep.progress import log
from htsweep.store.batch import Batch, Receipt

TASKS_AT_ONCE = 1000


class Slurm(Backend):
    shares_disk = wakes = holds = True
    time_setting = "slurm.time"

    def __init__(self) -> None:
        self._standings: dict[str, Standing] = {}
        self._cluster = ""  # this one's name, once that has been needed
        self._asked = time.monotonic()
        self._refused = -math.inf

    def _standing(self, batch: Batch) -> Standing:
        if batch.token not in self._standings:
            self._standings[batch.token] = Waiting(batch) if batch.waits else Standing(batch)
        return self._standings[batch.token]

    def render(self, batch: Batch) -> dict[str, str]:
        for finding in by_hand.obstacles(batch):
            raise HtsweepError(finding.text, finding.fix)
        return terms.render(batch)

    def submit(self, batch: Batch) -> Receipt:
        if batch.waits:
            return Receipt(job=waking.start(batch))
        unattended, sender = _start_waking(batch), Sender(batch)  # first, while there is room for it
        try:
            sender.send({job: Request.of(batch, job) for job in range(len(batch.jobs))})
        except NoAnswer:
            raise
        except SchedulerError as problem:
            if not sender.sent:
                _stop_waking(batch)
                raise
            self._refused = time.monotonic()
            if isinstance(problem, NoRoom):
                log.info("the site limits your jobs in the queue, so the rest will be sent as these end")
            else:
                log.warning(f"some jobs will be sent later, since {problem}")
        if unattended:
            log.warning(unattended)
        for refusal in sender.refusals:
            raise PartlyRefused(f"some runs are queued, and others have failed, since {refusal}", refusal.hint)
        return Receipt(job=",".join(sender.sent))

    def is_here(self, batch: Batch) -> bool:
        """A cluster's login nodes share one queue. Clusters may share a disk."""
        return super().is_here(batch) or not self._elsewhere(batch)

    def _elsewhere(self, batch: Batch) -> str:
        try:
            self._cluster = self._cluster or tools.cluster(batch.settings.scheduler_timeout).name
        except SchedulerError as problem:
            return str(problem)
        own = terms.read(batch).cluster
        return (
            "" if own == self._cluster else f"batch {batch.number} is on the cluster {own}, whose queue was not asked"
        )

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        standings = list(map(self._standing, batches))
        for standing in standings:
            standing.read_records()
        answer, trouble = None, ""
        is_due = any(time.monotonic() - self._asked > batch.settings.follow_interval for batch in batches)
        if ask or is_due or any(standing.is_in_doubt for standing in standings):
            self._asked = time.monotonic()
            ids = [id for standing in standings for id in standing.live_ids]
            try:
                answer = Answer(ids, max(batch.settings.scheduler_timeout for batch in batches))
            except SchedulerError as problem:
                trouble = f"{problem}; this is what the jobs' logs say"
        return [self._view(standing, answer, trouble) for standing in standings]

    def _view(self, standing: Standing, answer: Answer | None, trouble: str) -> View:
        batch = standing.batch
        if answer and standing.misses_jobs(answer.queue):
            trouble = self._elsewhere(batch)
        view = standing.view(None if trouble else answer)
        if trouble and view.live(batch):
            view.notes.append(trouble)
            view.unconfirmed = standing.is_in_doubt
        if trouble or time.monotonic() - self._refused < batch.settings.follow_interval:
            view.unsent = False
        return view

    def fetch(self, batch: Batch, view: View) -> View:
        """The jobs have written their files in place."""
        with suppress(OSError):  # a full disk must not stop a command that only looks
            self._standing(batch).record(view)
        if not view.live(batch):
            _stop_waking(batch)
        return view

    def send_more(self, batch: Batch, view: View) -> None:
        if problem := self._elsewhere(batch):
            raise SchedulerError(problem)
        standing = self._standing(batch)
        try:
            Sender(batch, standing.next_number, standing.live_ids).send(standing.due)
        except SchedulerError as refusal:
            self._refused = time.monotonic()
            if not isinstance(refusal, NoRoom):
                raise

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """A running job reads of its cancelled runs itself, and so can give them more grace than scancel would."""
        for _, tasks in _tasks(batch, jobs, running=False):
            _call(batch, "scancel", tasks)
        if whole:
            waking.stop(batch)
        return range(len(batch.jobs))

    def hurry(self, batch: Batch, jobs: Collection[int]) -> None:
        for _, tasks in _tasks(batch, jobs, running=True):
            _call(batch, "scancel", tasks)

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        """A hold has no reason in Slurm, so the comment tells these jobs from those that the user holds."""
        for array, tasks in _tasks(batch, jobs, running=False):
            with suppress(Refused):  # the user must then release them
                _call(batch, "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag} {HELD_FOR_ROOM}")
            _call(batch, "scontrol", "uhold", tasks)

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        for array, tasks in _tasks(batch, jobs, running=False):
            _call(batch, "scontrol", "release", tasks)
            _call(batch, "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag}")

    def starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        """Only a task's last start is known. If that was killed, Slurm's note of it is the last change of its log."""
        for array in Array.every(batch):
            for path in array.folder.glob("[0-9]*.log"):
                found = read_log(path.read_text("utf-8", "replace"))
                if found.until or found.cause:
                    yield array.jobs[int(path.stem)], found.machine, found.since, found.until or path.stat().st_mtime

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        names: dict[str, list[int]] = {}
        for array in Array.every(batch):
            if id := array.id():
                names |= {id: array.jobs} | {f"{id}_{index}": [job] for index, job in enumerate(array.jobs)}
        return names

    def shell(self, batch: Batch) -> None:
        by_hand.shell(batch)

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return by_hand.examine(batch)


def _start_waking(batch: Batch) -> str:
    """Returns a warning if that is refused. The batch can do without."""
    try:
        waking.start(batch)
    except NoAnswer:
        raise
    except SchedulerError as problem:
        loss = "the small job that wakes htsweep was refused, so only `status` sends jobs again"
        return f"{loss}: {problem}; slurm.wake_options can mend that"
    return ""


def _stop_waking(batch: Batch) -> None:
    with suppress(SchedulerError):  # then it ends by itself, when it is next due
        waking.stop(batch)


def _call(batch: Batch, *command: str) -> None:
    tools.call(list(command), batch.settings.scheduler_timeout)


def _tasks(batch: Batch, jobs: Collection[int], running: bool) -> Iterator[tuple[Array, str]]:
    """Yield the ids of these jobs, some at a time. Only what the queue shows to be ours is among them."""
    patience = batch.settings.scheduler_timeout
    queue = [row for row in tools.queue(patience) if row.is_live and (row.state == "RUNNING") == running]
    for array in Array.every(batch):
        rows = [
            row for row in array.rows(queue, array.id()) if row.task.isdigit() and array.jobs[int(row.task)] in jobs
        ]
        for start in range(0, len(rows), TASKS_AT_ONCE):
            some = ",".join(row.task for row in rows[start : start + TASKS_AT_ONCE])
            yield array, f"{rows[0].id}_[{some}]"
