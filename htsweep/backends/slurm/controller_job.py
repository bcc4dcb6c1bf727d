"""The controller job: a small job that runs htsweep for a batch when there is something to decide.

Slurm has no policy that can give a job more memory and nothing like DAGMan, and nothing may run on the login node.

Whoever is about to submit jobs first reserves the next controller job, with a late start. That keeps its place ahead of
those jobs and within the user's limit, and it runs if that command is killed. Afterwards the command schedules it: it
gives the job a dependency on the event that needs a decision. Without a controller job, `status` does its work.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from htsweep.backends.base import controller_command
from htsweep.backends.slurm import options
from htsweep.backends.slurm.commands import JobLimitReached, QueueRow, RequestRefused, batch_folder, log_path
from htsweep.backends.slurm.controller_request import FIX_REQUEST
from htsweep.backends.slurm.sbatch_plan import CONTROLLER_SCRIPT, SbatchPlan
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.util.console import log
from htsweep.util.files import write_text

NAME_PREFIX = "htsweep-wake-"
LOG_FILE, RECORD_FILE, REQUEUE_FILE = "wake.log", "wake.json", "wake.requeue"
MAX_READ_SECONDS = 180  # how long a search may spend reading new results
RESERVATION_INTERVALS = 10  # a reserved job starts after this many follow intervals, unless it is scheduled
MAX_DOUBLINGS, MAX_TIMERS = 6, 24  # of the delay of jobs that have no event to wait for, and of such jobs in a row
REFUSAL_SECONDS = 7 * 86400  # for how long a project remembers that nodes may not submit jobs


@dataclass
class ControllerRecord:
    """The record wake.json. It exists for as long as the batch needs a controller job, even if it has none."""

    job: str = ""  # Slurm's id of the next controller job
    starts: int = 0  # how many controller jobs had started when that one was queued
    timers: int = 0  # how many have started in a row without an event


@dataclass
class NodeRefusal:
    """The record that a controller job could not submit a job from its node. All batches of a project share it."""

    problem: str
    until: float  # the Unix time until which no controller job is started
    is_reported: bool = False


def read_record(batch: Batch) -> ControllerRecord | None:
    return records.read_if_valid(batch.folder / RECORD_FILE, ControllerRecord)


def is_controller(row: QueueRow) -> bool:
    return row.name.startswith(NAME_PREFIX)


def select_rows(batch: Batch, queue: Iterable[QueueRow]) -> list[QueueRow]:
    name = NAME_PREFIX + batch.token
    return [row for row in queue if row.name == name]


def was_cancelled(batch: Batch, record: ControllerRecord, rows: list[QueueRow]) -> bool:
    """Return whether someone else has cancelled the job in `record`, which was read before the queue was."""
    if not record.job or record != read_record(batch):
        return False
    states = [row.state for row in rows if row.id == record.job]
    return states == ["CANCELLED"] if states else len(_read_starts(batch)) == record.starts


def _read_starts(batch: Batch) -> list[str]:
    """Return what each controller job has logged."""
    path = batch.folder / LOG_FILE
    return path.read_text("utf-8", "replace").split("htsweep began")[1:] if path.exists() else []


class Controller:
    """What one command does to the controller jobs of one batch."""

    def __init__(self, batch: Batch, plan: SbatchPlan) -> None:
        self.batch, self.request, self.slurm = batch, plan.controller, plan.connect(batch)
        self.is_running_here = False  # this command is the controller job
        self.is_reserved = False  # `schedule` is due
        self.was_replaced = False  # this command has already replaced a missing controller job
        self._job = ""
        self._interval = max(round(batch.settings.follow_interval), 1)
        self._problem: CheckResult | None = None
        digest = hashlib.sha256(json.dumps([plan.cluster, self.request and self.request.options]).encode())
        self._refusal_path = batch.project.staging / f"slurm-refusal-{digest.hexdigest()[:8]}.json"

    @property
    def is_on(self) -> bool:
        """Whether to queue controller jobs. Those of a batch without a request, of format 3, queue themselves."""
        return bool(self.request) and not self.find_problem()

    def find_problem(self) -> CheckResult | None:
        """Return why the batch has no controller job, if that is so."""
        if self.request and self.request.problem:
            return CheckResult("warning", self.request.problem, self.request.fix)
        refusal = records.read_if_valid(self._refusal_path, NodeRefusal)
        if refusal and time.time() < refusal.until and not (self.request and self.request.is_forced):
            return CheckResult("warning", refusal.problem, "`slurm.controller: false` stops htsweep from trying")
        return self._problem

    def mark_needed(self) -> None:
        self._write(ControllerRecord())

    def begin(self) -> None:
        """Note that this command is the controller job, and reserve the next in case it is killed."""
        self.is_running_here = True
        if not self.is_on:
            return
        record = read_record(self.batch) or ControllerRecord()
        self._write(ControllerRecord(timers=record.timers + 1))
        if not shutil.which("sbatch"):
            self.give_up("compute nodes have no sbatch", REFUSAL_SECONDS)
        elif record.timers >= MAX_TIMERS:
            self.give_up(f"{MAX_TIMERS} of them in a row could do nothing; see {self.batch.folder / LOG_FILE}")
        else:
            self.reserve(self.slurm.query_queue())

    def reserve(self, queue: Iterable[QueueRow]) -> None:
        """Make sure that a controller job is pending, if Slurm has room for one. `queue` must be recent."""
        if self.is_on and not self.is_reserved:
            self._find_pending(queue)
            self.is_reserved = True
            after = f"afterany:{os.environ['SLURM_JOB_ID']}" if self.is_running_here else ""
            if not self._job:
                with suppress(SchedulerError):  # `schedule` tries again
                    self._submit(after, self._delay() if after else RESERVATION_INTERVALS * self._interval)

    def schedule(self, dependency: str, queue: Iterable[QueueRow], never_give_up: bool = False) -> None:
        """Let the next controller job start once `dependency` holds, or without one after a delay that grows."""
        self.is_reserved = False
        self._find_pending(queue)
        record = read_record(self.batch) or ControllerRecord()
        timers = min(record.timers, MAX_DOUBLINGS) if never_give_up else record.timers
        is_first_timer = dependency or not self.is_running_here
        self._write(replace(record, timers=0 if is_first_timer else timers))
        delay = self._delay()
        if self._job:
            with suppress(SchedulerError):  # it has just started, or the site forbids changes
                self.slurm.call(
                    "scontrol", "update", f"JobId={self._job}", f"Dependency={dependency}", f"StartTime=now+{delay}"
                )
                return
            self.cancel_pending()
        try:
            self._submit(dependency, delay)
        except JobLimitReached:
            if self.is_running_here:
                write_text(self.batch.folder / REQUEUE_FILE, dependency)
            else:
                self._problem = CheckResult("warning", "your jobs fill the queue", "`htsweep status` tries again")

    def _find_pending(self, queue: Iterable[QueueRow]) -> None:
        self._job = next((row.id for row in select_rows(self.batch, queue) if row.state == "PENDING"), "")

    def _delay(self) -> int:
        timers = (read_record(self.batch) or ControllerRecord()).timers
        return self._interval * int(2 ** min(max(timers - 1, 0), MAX_DOUBLINGS))

    def _submit(self, dependency: str, delay: int) -> None:
        assert self.request
        batch, folder, output = self.batch, batch_folder(self.batch), log_path(self.batch, LOG_FILE)
        fixed = {"job-name": NAME_PREFIX + batch.token, "chdir": str(folder), "output": output, "error": output}
        fixed |= {"open-mode": "append", "export": "ALL", "requeue": "", "begin": f"now+{delay}"}
        fixed |= {"kill-on-invalid-dep": "yes"} | ({"dependency": dependency} if dependency else {})
        script = [str(folder / CONTROLLER_SCRIPT), str(folder), *controller_command(batch, MAX_READ_SECONDS)]
        starts = len(_read_starts(batch))
        try:
            self._job = self.slurm.submit([*options.to_flags(self.request.options | fixed), *script])
        except RequestRefused as error:
            if "dependency" in str(error):  # Slurm has just forgotten the jobs
                return self._submit("", delay) if dependency else None
            if self.is_running_here:
                return self.give_up(f"compute nodes may not submit jobs: {error}", REFUSAL_SECONDS)
            self._problem = CheckResult("warning", f"Slurm refused it: {error}", FIX_REQUEST)
        else:
            self._write(ControllerRecord(self._job, starts, (read_record(batch) or ControllerRecord()).timers))

    def give_up(self, problem: str, seconds: float = 0) -> None:
        """Leave the work to the login node. With `seconds`, the project's other batches do the same for so long."""
        self._problem = CheckResult("warning", problem)
        records.write(self._refusal_path, NodeRefusal(problem, time.time() + seconds))
        self.cancel_pending()

    def report_refusal(self) -> None:
        """Tell the user, once, that a controller job has given up."""
        refusal = records.read_if_valid(self._refusal_path, NodeRefusal)
        if refusal and not refusal.is_reported:
            log.warning(f"the controller job has stopped, since {refusal.problem}; `htsweep status` does its work")
            records.write(self._refusal_path, NodeRefusal(refusal.problem, refusal.until, is_reported=True))

    def report_crash(self) -> None:
        """Warn if the last controller job ended with an error."""
        if (starts := _read_starts(self.batch)) and not re.search(r"^htsweep ended (0|75)$", starts[-1], re.M):
            log.warning(
                f"the last controller job of batch {self.batch.number} failed; see {self.batch.folder / LOG_FILE}"
            )

    def cancel_pending(self) -> None:
        """Cancel the pending controller job. One that is already running finds out what is left to do."""
        if record := read_record(self.batch):
            self._write(ControllerRecord(timers=record.timers))
        self._job = ""
        with suppress(SchedulerError):  # it will then start once, and find nothing to do
            filters = [f"--user={os.getuid()}", f"--name={NAME_PREFIX}{self.batch.token}", "--state=PENDING"]
            self.slurm.call("scancel", *filters)

    def stop(self) -> None:
        """Record that the batch needs no more controller jobs, and cancel the pending one."""
        self.is_reserved = False
        (self.batch.folder / RECORD_FILE).unlink(missing_ok=True)
        self.cancel_pending()

    def _write(self, record: ControllerRecord) -> None:
        records.write(self.batch.folder / RECORD_FILE, record)
