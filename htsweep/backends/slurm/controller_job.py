"""The controller job: a small job that runs htsweep for a batch when there is something to decide.

Slurm has no policy that can give a job more memory and nothing like DAGMan, and nothing may run on the login node.

Whoever is about to submit jobs first reserves the next controller job, with a late start. That keeps it room within
the user's limit, and it runs if that command is killed. Afterwards the command schedules it: it gives the job a
dependency on the event that needs a decision. Without a controller job, `status` does its work.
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
from typing import Any

from htsweep.backends.base import controller_command
from htsweep.backends.slurm import options
from htsweep.backends.slurm.commands import (
    JobLimitReached,
    PolicyViolated,
    QueueRow,
    RequestRefused,
    batch_folder,
    log_path,
)
from htsweep.backends.slurm.controller_request import FIX_REQUEST
from htsweep.backends.slurm.sbatch_plan import CONTROLLER_SCRIPT, SbatchPlan
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.store import records
from htsweep.store.batch import SEARCH_FILE, Batch
from htsweep.util.console import log
from htsweep.util.files import write_text

NAME_PREFIX = "htsweep-wake-"
LOG_FILE, RECORD_FILE = "wake.log", "wake.json"
MAX_READ_SECONDS = 180  # how long a search may spend reading new results
RESERVATION_INTERVALS = 10  # a reserved job starts after this many follow intervals, unless it is scheduled
MAX_REPEATS = 24  # controller jobs in a row that find nothing new
MAX_DOUBLINGS = 6  # of the delay between those
REQUEUE_SECONDS = 180  # Slurm makes a requeued job wait about two minutes, and an earlier start would fail
REFUSAL_SECONDS = 7 * 86400  # for how long a project remembers that nodes may not submit jobs


@dataclass
class ControllerRecord:
    """The record wake.json. It exists for as long as the batch needs a controller job, even if it has none."""

    job: str = ""  # Slurm's id of the next controller job
    starts: int = 0  # how many controller jobs had started when that one was queued
    event: str = ""  # a digest of its dependency
    repeats: int = 0  # how many controller jobs have started since that changed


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


def is_served_by_a_search(batch: Batch) -> bool:
    """Return whether the batch's sweep has an active search, whose controller job looks after all its batches."""
    return any(path.with_name(SEARCH_FILE).exists() for path in batch.folder.parent.glob(f"*/{RECORD_FILE}"))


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
        self.own_job = ""  # Slurm's id of this command, if it is the controller job
        self._next_job = ""
        self._is_reserved = self._was_scheduled = False
        self._interval = max(round(batch.settings.follow_interval), 1)
        self._problem: CheckResult | None = None
        key = json.dumps([plan.cluster, self.request and self.request.options])
        self._refusal_path = batch.project.staging / f"slurm-refusal-{_digest(key)}.json"

    @property
    def is_on(self) -> bool:
        """Whether to queue controller jobs. Those of a batch without a request, of format 3, queue themselves."""
        return bool(self.request) and not self.find_problem()

    @property
    def is_expected(self) -> bool:
        """Whether a controller job will look after the jobs that this command is submitting."""
        return self.is_on and (bool(self._next_job) or self._leaves_it_to_a_search)

    @property
    def _leaves_it_to_a_search(self) -> bool:
        return not (self.batch.waits or self.own_job) and is_served_by_a_search(self.batch)

    def find_problem(self) -> CheckResult | None:
        """Return why the batch has no controller job, if that is so."""
        if self.request and self.request.problem:
            return CheckResult("warning", self.request.problem, self.request.fix)
        refusal = records.read_if_valid(self._refusal_path, NodeRefusal)
        if refusal and time.time() < refusal.until and not (self.request and self.request.is_forced):
            fix = "`slurm.controller: false` stops htsweep from trying"
            return CheckResult("warning", refusal.problem, fix, {"slurm.controller": False})
        return self._problem

    def mark_needed(self) -> None:
        self._update_record()

    def begin(self) -> None:
        """Note that this command is the controller job, and reserve the next in case this one fails."""
        self.own_job = os.environ.get("SLURM_JOB_ID", "")
        if not (self.own_job and self.is_on):
            return
        repeats = self._read_record().repeats
        self._update_record(job="", repeats=repeats + 1)
        if not shutil.which("sbatch"):
            self.give_up("compute nodes have no sbatch", REFUSAL_SECONDS)
        elif repeats >= MAX_REPEATS:
            self.give_up(f"{MAX_REPEATS} of them in a row could do nothing; see {self.batch.folder / LOG_FILE}")
        else:
            self._ask_for_requeue("")
            self.reserve(self.slurm.query_queue())

    def reserve(self, queue: Iterable[QueueRow]) -> None:
        """Make sure that a controller job is pending, if Slurm has room for one. `queue` must be recent."""
        if self.is_on and not (self._is_reserved and self._next_job) and not self._leaves_it_to_a_search:
            self._is_reserved = True
            after = f"afterany:{self.own_job}" if self.own_job else ""
            if not self._find_pending(queue):
                with suppress(SchedulerError):  # `schedule` tries again
                    self._submit(after, self._delay() if after else RESERVATION_INTERVALS * self._interval)

    def needs_scheduling(self, is_missing: bool) -> bool:
        """Return whether this command has reserved a job, or should replace a missing one, which it does only once."""
        is_due = self._is_reserved or (is_missing and not self._was_scheduled and not self._leaves_it_to_a_search)
        return is_due and self.is_on

    def schedule(self, dependency: str, queue: Iterable[QueueRow], never_give_up: bool) -> None:
        """Let the next controller job start once `dependency` holds. While that stays the same, a delay grows too."""
        if not self._is_reserved:
            self._report_crash()
        self._is_reserved, self._was_scheduled = False, True
        record, event = self._read_record(), _digest(dependency)
        repeats = min(record.repeats, MAX_DOUBLINGS + 1) if never_give_up else record.repeats
        self._update_record(event=event, repeats=repeats if self.own_job and event == record.event else 0)
        delay = self._delay()
        if self._find_pending(queue):
            changes = [f"JobId={self._next_job}", f"Dependency={dependency}", f"StartTime=now+{delay}"]
            with suppress(SchedulerError):  # it has just started, or the site forbids changes
                self.slurm.call("scontrol", "update", *changes)
                return
            self.cancel_pending()
        self._ask_for_requeue(dependency)
        try:
            self._submit(dependency, delay)
        except (JobLimitReached, PolicyViolated) as error:
            if not self.own_job:
                self._problem = CheckResult("warning", f"the queue has no room for it: {error}", "`status` tries again")

    def _submit(self, dependency: str, delay: int) -> None:
        assert self.request
        batch, folder, output = self.batch, batch_folder(self.batch), log_path(self.batch, LOG_FILE)
        fixed = {"job-name": NAME_PREFIX + batch.token, "chdir": str(folder), "output": output, "error": output}
        fixed |= {"open-mode": "append", "export": "ALL", "requeue": "", "begin": f"now+{delay}"}
        fixed |= {"kill-on-invalid-dep": "yes"} | ({"dependency": dependency} if dependency else {})
        script = [str(folder / CONTROLLER_SCRIPT), str(folder), *controller_command(batch, MAX_READ_SECONDS)]
        starts = len(_read_starts(batch))
        try:
            self._next_job = self.slurm.submit([*options.to_flags(self.request.options | fixed), *script])
        except PolicyViolated:
            raise
        except RequestRefused as error:
            if dependency and "dependency" in str(error):  # Slurm has just forgotten those jobs
                self._submit("", delay)
            elif self.own_job:
                self.give_up(f"compute nodes may not submit jobs: {error}", REFUSAL_SECONDS)
            else:
                self._problem = CheckResult("warning", f"Slurm refused it: {error}", FIX_REQUEST)
        else:
            self._withdraw_requeue()
            self._update_record(job=self._next_job, starts=starts)

    def _find_pending(self, queue: Iterable[QueueRow]) -> bool:
        self._next_job = next((row.id for row in select_rows(self.batch, queue) if row.state == "PENDING"), "")
        if self._next_job:
            self._withdraw_requeue()
        return bool(self._next_job)

    def _delay(self) -> int:
        return self._interval * int(2 ** min(max(self._read_record().repeats - 1, 0), MAX_DOUBLINGS))

    def _ask_for_requeue(self, dependency: str) -> None:
        """Have wake.sh make this job the next one. Unlike sbatch, that works at the user's limit on queued jobs."""
        if self.own_job:
            delay = self._delay()
            changes = [f"Dependency={dependency}", *[f"StartTime=now+{delay}"] * (delay > REQUEUE_SECONDS)]
            write_text(self.batch.folder / f"wake.requeue-{self.own_job}", "\n".join(changes))

    def _withdraw_requeue(self) -> None:
        if self.own_job:
            (self.batch.folder / f"wake.requeue-{self.own_job}").unlink(missing_ok=True)

    def cancel_pending(self) -> None:
        """Cancel the pending controller job. One that is already running finds out what is left to do."""
        self._next_job = ""
        if read_record(self.batch):
            self._update_record(job="")
            self._ask_for_requeue("")
        with suppress(SchedulerError):  # it will then start once, and find nothing to do
            filters = [f"--user={os.getuid()}", f"--name={NAME_PREFIX}{self.batch.token}", "--state=PENDING"]
            self.slurm.call("scancel", *filters)

    def stop(self) -> None:
        """Record that the batch needs no more controller jobs, and cancel the pending one."""
        self._is_reserved = False
        (self.batch.folder / RECORD_FILE).unlink(missing_ok=True)
        self.cancel_pending()
        self._withdraw_requeue()

    def give_up(self, problem: str, seconds: float = 0) -> None:
        """Leave the work to the login node. With `seconds`, the project's other batches do the same for so long."""
        self._problem = CheckResult("warning", problem)
        records.write(self._refusal_path, NodeRefusal(problem, time.time() + seconds))
        self.cancel_pending()
        self._withdraw_requeue()

    def report_refusal(self) -> None:
        """On the login node, tell the user once that a controller job has given up."""
        refusal = records.read_if_valid(self._refusal_path, NodeRefusal)
        if not (self.request and refusal) or refusal.is_reported:
            return
        try:
            if refusal.until:
                self.slurm.test(options.to_flags(self.request.options))
        except RequestRefused as error:  # here too, so the node was not the cause
            refusal = NodeRefusal(f"Slurm refused the next one: {error}", until=0)
        except SchedulerError:
            pass
        log.warning(f"the controller job has stopped, since {refusal.problem}; `htsweep status` does its work")
        records.write(self._refusal_path, replace(refusal, is_reported=True))

    def _report_crash(self) -> None:
        if (starts := _read_starts(self.batch)) and not re.search(r"^htsweep ended (0|75)$", starts[-1], re.M):
            log.warning(f"a controller job has failed; see {self.batch.folder / LOG_FILE}")

    def _read_record(self) -> ControllerRecord:
        return read_record(self.batch) or ControllerRecord()

    def _update_record(self, **changes: Any) -> None:
        records.write(self.batch.folder / RECORD_FILE, replace(self._read_record(), **changes))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
