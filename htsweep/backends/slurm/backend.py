"""Sending, watching and cancelling batches."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from htsweep.backends.base import Backend, View
from htsweep.backends.slurm import by_hand, terms, tools, waking
from htsweep.backends.slurm.sending import Sender
from htsweep.backends.slurm.standing import Standing, Waiting
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import NoRoom, Row
from htsweep.errors import Finding, HtsweepError, NoAnswer, SchedulerError
from htsweep.progress import log
from htsweep.store.batch import Batch, Receipt

CANCELLED_AT_ONCE = 1000


class Slurm(Backend):
    shares_disk = wakes = True
    time_setting = "slurm.time"

    def __init__(self) -> None:
        self._standings: dict[str, Standing] = {}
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
        """The job that wakes us goes first, while there is room for it."""
        if batch.waits:
            return Receipt(job=waking.start(batch))
        sender, unattended = Sender(batch, []), ""
        try:
            waking.start(batch)
        except NoAnswer:
            raise
        except SchedulerError as problem:
            unattended = str(problem)
        try:
            sender.send({job: Request.of(batch, job) for job in range(len(batch.jobs))})
        except SchedulerError as problem:
            if isinstance(problem, NoAnswer):
                raise
            if not sender.sent:
                self._dismiss(batch)
                raise
            self._refused = time.monotonic()
            log.info("the site limits your jobs in the queue, so the rest will be sent as these end")
        if unattended:
            loss = "the small job that wakes htsweep was refused, so only `status` sends jobs again"
            log.warning(f"{loss}: {unattended}; slurm.wake_options can mend that")
        return Receipt(job=",".join(sender.sent))

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        standings = list(map(self._standing, batches))
        for standing in standings:
            standing.read()
        queue, trouble = None, ""
        is_due = any(time.monotonic() - self._asked > batch.settings.follow_interval for batch in batches)
        if ask or is_due or any(standing.is_in_doubt for standing in standings):
            self._asked = time.monotonic()
            try:
                queue = tools.queue(max(batch.settings.scheduler_timeout for batch in batches))
            except SchedulerError as problem:
                trouble = f"{problem}; this is what the jobs' logs say"
        return [self._view(standing, queue, trouble) for standing in standings]

    def _view(self, standing: Standing, queue: list[Row] | None, trouble: str) -> View:
        batch = standing.batch
        if queue is not None and standing.misses_jobs(queue) and (trouble := _elsewhere(batch)):
            queue = None
        view = standing.view(queue)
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
            self._dismiss(batch)
        return view

    def send_more(self, batch: Batch, view: View) -> None:
        standing = self._standing(batch)
        if problem := _elsewhere(batch):
            raise SchedulerError(problem)
        try:
            Sender(batch, standing.arrays).send(standing.due)
        except SchedulerError as refusal:
            self._refused = time.monotonic()
            if not isinstance(refusal, NoRoom):
                raise

    def _dismiss(self, batch: Batch) -> None:
        with suppress(SchedulerError):  # then it ends by itself, when it is next due
            waking.stop(batch)

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """A running job reads of its cancelled runs itself, and so can give them more grace than scancel would."""
        self._scancel(batch, jobs, running=False)
        if whole:
            waking.stop(batch)
        return range(len(batch.jobs))

    def hurry(self, batch: Batch, jobs: Collection[int]) -> None:
        self._scancel(batch, jobs, running=True)

    def _scancel(self, batch: Batch, jobs: Collection[int], running: bool) -> None:
        standing, patience = self._standing(batch), batch.settings.scheduler_timeout
        standing.read()
        rows = [row for row in tools.queue(patience) if row.is_live and (row.state == "RUNNING") == running]
        for array in standing.arrays:
            own = [row for row in rows if array.owns(row) and row.task.isdigit()]
            chosen = [row for row in own if array.intent.jobs[int(row.task)] in jobs]
            for start in range(0, len(chosen), CANCELLED_AT_ONCE):
                some = ",".join(row.task for row in chosen[start : start + CANCELLED_AT_ONCE])
                tools.call(["scancel", f"{chosen[0].id}_[{some}]"], patience)

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        standing, names = self._standing(batch), {}
        standing.read()
        for array in (array for array in standing.arrays if array.id):
            names[array.id] = array.intent.jobs
            names |= {f"{array.id}_{index}": [job] for index, job in enumerate(array.intent.jobs)}
        return names

    def shell(self, batch: Batch) -> None:
        by_hand.shell(batch)

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return by_hand.examine(batch)


def _elsewhere(batch: Batch) -> str:
    """Clusters may share a disk, and one's queue says nothing of another's jobs."""
    try:
        ours, here = terms.read(batch).cluster, tools.cluster(batch.settings.scheduler_timeout).name
    except SchedulerError as problem:
        return str(problem)
    return "" if ours == here else f"batch {batch.number} is on the cluster {ours}, whose queue was not asked"
