"""Submitting, polling and cancelling batches on Slurm."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from htsweep.backends.base import HELD_FOR_DISK_SPACE, Backend, BatchState
from htsweep.backends.capabilities import (
    DefersSubmission,
    HasSchedulerIds,
    HoldsJobs,
    LogsJobStarts,
    OpensShell,
    SchedulesControllers,
    SubmitsFromNodes,
)
from htsweep.backends.shared_filesystem import remove_dead_sandboxes
from htsweep.backends.slurm import (
    commands,
    controller_events,
    controller_job,
    doctor_and_shell,
    node_probe,
    options,
    sbatch_plan,
)
from htsweep.backends.slurm.batch_state import BatchMonitor, QueueSnapshot, WaitingBatchMonitor
from htsweep.backends.slurm.commands import JobLimitReached, QueueRow, RequestRefused, Slurm
from htsweep.backends.slurm.controller_job import Controller
from htsweep.backends.slurm.job_arrays import ArraySubmitter, JobArray
from htsweep.backends.slurm.sbatch_plan import ArrayRequest, SbatchPlan
from htsweep.backends.slurm.site_limits import Site
from htsweep.backends.slurm.task_state import parse_log
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.model.errors import BatchPartlyRefused, CheckResult, HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.store.batch import Batch, Receipt
from htsweep.util.console import log

MAX_TASKS_PER_CALL = 1000


class SlurmBackend(
    Backend,
    DefersSubmission,
    SchedulesControllers,
    HoldsJobs,
    OpensShell,
    LogsJobStarts,
    HasSchedulerIds,
    SubmitsFromNodes,
):
    shares_filesystem = has_controller_job = True
    time_limit_setting = "slurm.time"

    def __init__(self) -> None:
        # These three are by the token of the batch.
        self._monitors: dict[str, BatchMonitor] = {}
        self._plans: dict[str, SbatchPlan] = {}
        self._controllers: dict[str, Controller] = {}
        self._sites: dict[str, Site] = {}  # by the value of --clusters
        self._last_query_time = time.monotonic()
        self._last_refusal_time = -math.inf
        self._refused_for_limit: set[str] = set()  # the batches whose last submission filled the queue

    def _monitor(self, batch: Batch) -> BatchMonitor:
        if batch.token not in self._monitors:
            self._monitors[batch.token] = WaitingBatchMonitor(batch) if batch.waits else BatchMonitor(batch)
        return self._monitors[batch.token]

    def _plan(self, batch: Batch) -> SbatchPlan:
        if batch.token not in self._plans:
            self._plans[batch.token] = sbatch_plan.read_plan(batch)
        return self._plans[batch.token]

    def _controller(self, batch: Batch) -> Controller:
        if batch.token not in self._controllers:
            self._controllers[batch.token] = Controller(batch, self._plan(batch))
        return self._controllers[batch.token]

    def _has_plan(self, batch: Batch) -> bool:
        """Return false for a batch whose `submit` has not written its files yet, or was killed before that."""
        return batch.token in self._plans or (batch.folder / sbatch_plan.PLAN_FILE).exists()

    def _slurm(self, batch: Batch) -> Slurm:
        return self._plan(batch).connect(batch) if self._has_plan(batch) else Slurm(batch.settings.scheduler_timeout)

    def render(self, batch: Batch) -> dict[str, str]:
        for result in doctor_and_shell.check_inputs(batch):
            raise HtsweepError(result.text, result.fix)
        self._plans[batch.token], files = sbatch_plan.render(batch)
        return files

    def submit(self, batch: Batch) -> Receipt:
        controller = self._controller(batch)
        if batch.waits:
            controller.mark_needed()
            controller.reserve([])
            return Receipt()
        submitter = ArraySubmitter(batch, self._plan(batch))
        try:
            self._submit_jobs(submitter, {job: ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs))}, [])
        except SchedulerNoAnswer:
            raise
        except SchedulerError as error:
            is_full = isinstance(error, JobLimitReached)
            if not (submitter.submitted_ids or (is_full and controller.is_expected)):
                controller.stop()
                raise
            if not is_full:
                log.warning(f"some jobs will be submitted later, since {error}")
            elif controller.is_expected:
                log.info("the site limits your jobs in the queue, so the rest will be submitted as these finish")
            else:
                log.warning("the site limits your jobs in the queue, and only `htsweep status` submits the rest")
        self._schedule_if_needed(batch, {})
        for refusal in submitter.refusals:
            raise BatchPartlyRefused(f"some runs are queued, and others have failed, since {refusal}", refusal.hint)
        return Receipt(job=",".join(submitter.submitted_ids))

    def submit_pending(self, batch: Batch, state: BatchState) -> None:
        if problem := self._why_unreachable(batch):
            raise SchedulerError(problem)
        monitor = self._monitor(batch)
        submitter = ArraySubmitter(batch, self._plan(batch), monitor.next_number, monitor.active_ids)
        try:
            with suppress(JobLimitReached):
                self._submit_jobs(submitter, monitor.pending, self._slurm(batch).query_queue())
        finally:
            self.schedule_controller(batch, {})

    def _submit_jobs(self, submitter: ArraySubmitter, jobs: Mapping[int, ArrayRequest], queue: list[QueueRow]) -> None:
        batch, controller = submitter.batch, self._controller(submitter.batch)
        controller.reserve(queue)
        self._refused_for_limit.discard(batch.token)
        try:
            try:
                submitter.submit(jobs)
            except JobLimitReached:
                if submitter.submitted_ids or submitter.active_ids or not self._running_controllers():
                    raise
                for own in self._running_controllers():
                    own.cancel_pending()  # this job can requeue itself, so its successor's place can go to a run
                if not (controller.own_job or controller.is_expected):
                    controller.reserve([])
                submitter.submit(jobs)
        except SchedulerError as error:
            self._last_refusal_time = time.monotonic()
            if isinstance(error, JobLimitReached):
                self._refused_for_limit.add(batch.token)
            elif isinstance(error, RequestRefused):
                for own in self._running_controllers():
                    own.give_up(f"it could not submit runs: {error}")
            raise

    def _running_controllers(self) -> list[Controller]:
        """Return the controller whose job this process is, if there is one."""
        return [controller for controller in self._controllers.values() if controller.own_job and controller.is_on]

    def begin_controller(self, batch: Batch) -> None:
        self._controller(batch).begin()

    def schedule_controller(self, batch: Batch, awaited: Mapping[Batch, Collection[int]]) -> None:
        if self._has_plan(batch):
            if not commands.is_in_a_job():
                self._controller(batch).report_refusal()
            self._schedule_if_needed(batch, awaited)

    def _schedule_if_needed(self, batch: Batch, awaited: Mapping[Batch, Collection[int]]) -> None:
        monitor = self._monitor(batch)
        if self._controller(batch).needs_scheduling(is_missing=monitor.has_queried and not monitor.has_controller):
            with suppress(SchedulerError):  # a reserved job keeps its late start, and `status` replaces a missing one
                self._schedule(batch, awaited)

    def _schedule(self, batch: Batch, awaited: Mapping[Batch, Collection[int]]) -> None:
        slurm, controller, monitor = self._slurm(batch), self._controller(batch), self._monitor(batch)
        on_slurm = [other for other in awaited if other.backend == batch.backend]
        here = [other for other in on_slurm if self._slurm(other).cluster == slurm.cluster]
        sources = {self._monitor(other): awaited[other] for other in here}
        monitors = [monitor, *sources]
        for each in monitors:
            each.read_records()
        snapshot = QueueSnapshot(slurm, [job_id for each in monitors for job_id in each.active_ids])
        state, *_ = [each.update(snapshot) for each in monitors]
        if not (state.is_active(batch) or state.other_jobs.state == "new"):  # a new batch has no array yet
            return controller.stop()
        if batch.is_search:
            dependency = controller_events.after_round(sources, bool(self._refused_for_limit))
        elif batch.waits:
            dependency = controller_events.after_runs(sources)
        else:
            dependency = controller_events.after_failure_or_room(monitor, batch.token in self._refused_for_limit)
        waits_for_room = bool(self._refused_for_limit) and any(map(_is_active_run, snapshot.queue))
        never_give_up = not dependency and (waits_for_room or len(here) < len(awaited))
        controller.schedule(dependency, snapshot.queue, never_give_up)

    def stop_controller(self, batch: Batch) -> None:
        if controller_job.read_record(batch):
            self._controller(batch).stop()

    def why_no_controller(self, batch: Batch) -> CheckResult | None:
        return self._controller(batch).find_problem()

    def is_in_this_queue(self, batch: Batch) -> bool:
        """Also accept other login nodes of the same cluster. A shared filesystem alone does not mean a shared queue."""
        return super().is_in_this_queue(batch) or not self._why_unreachable(batch)

    def _why_unreachable(self, batch: Batch) -> str:
        """Return why the batch's queue cannot be queried from this machine, or "" if it can."""
        slurm, cluster = self._slurm(batch), self._plan(batch).cluster
        try:
            if cluster == self._sites.setdefault(slurm.cluster, Site(slurm)).name:
                return ""
        except SchedulerError as error:
            return str(error)
        return f"batch {batch.number} is on the cluster {cluster}, whose queue was not checked"

    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        monitors = list(map(self._monitor, batches))
        for monitor in monitors:
            monitor.read_records()
        answers: dict[str, QueueSnapshot | str] = {}
        is_due = any(time.monotonic() - self._last_query_time > batch.settings.follow_interval for batch in batches)
        if query_scheduler or is_due or any(monitor.is_unconfirmed for monitor in monitors):
            self._last_query_time = time.monotonic()
            answers = self._query_clusters(monitors)
        return [self._batch_state(monitor, answers.get(self._slurm(monitor.batch).cluster, "")) for monitor in monitors]

    def _query_clusters(self, monitors: Sequence[BatchMonitor]) -> dict[str, QueueSnapshot | str]:
        """Return the queue of each cluster that has one of the batches, or why it could not be read."""
        ids: dict[str, list[str]] = {}
        for monitor in monitors:
            ids.setdefault(self._slurm(monitor.batch).cluster, []).extend(monitor.active_ids)
        timeout = max(monitor.batch.settings.scheduler_timeout for monitor in monitors)
        answers: dict[str, QueueSnapshot | str] = {}
        for cluster, active in ids.items():
            try:
                answers[cluster] = QueueSnapshot(Slurm(timeout, cluster), active)
            except SchedulerError as error:
                answers[cluster] = f"{error}; showing the states from the jobs' logs"
        return answers

    def _batch_state(self, monitor: BatchMonitor, answer: QueueSnapshot | str) -> BatchState:
        batch = monitor.batch
        snapshot, query_error = (None, answer) if isinstance(answer, str) else (answer, "")
        if snapshot and self._has_plan(batch) and monitor.is_missing_from(snapshot.queue):
            query_error = self._why_unreachable(batch)
        state = monitor.update(None if query_error else snapshot)
        if query_error and state.is_active(batch):
            state.notes.append(query_error)
            state.unconfirmed = monitor.is_unconfirmed
        if query_error or time.monotonic() - self._last_refusal_time < batch.settings.follow_interval:
            state.needs_submit = False
        return state

    def fetch(self, batch: Batch, state: BatchState) -> BatchState:
        """Record how tasks finished, and stop a finished batch's controller job. The outputs are already in place."""
        with suppress(OSError):  # a full disk must not make a read-only command fail
            self._monitor(batch).save(state)
            if not state.is_active(batch) and self._has_plan(batch):
                self._controller(batch).stop()
        remove_dead_sandboxes(batch, state)
        return state

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        """Cancel queued tasks. A running worker stops its cancelled runs itself, with more grace than scancel gives."""
        for _, tasks in self._task_ids(batch, jobs, running=False):
            self._slurm(batch).call("scancel", tasks)
        if whole_batch and self._has_plan(batch):
            self._controller(batch).stop()
        return range(len(batch.jobs))

    def kill_now(self, batch: Batch, jobs: Collection[int]) -> None:
        for _, tasks in self._task_ids(batch, jobs, running=True):
            self._slurm(batch).call("scancel", tasks)

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        """Hold queued tasks. Slurm stores no hold reason, so a comment marks these holds as htsweep's."""
        for array, tasks in self._task_ids(batch, jobs, running=False):
            with suppress(RequestRefused):  # without the comment, the user must release the tasks
                self._slurm(batch).call(
                    "scontrol", "update", f"JobId={tasks}", f"Comment={array.tag} {HELD_FOR_DISK_SPACE}"
                )
            self._slurm(batch).call("scontrol", "uhold", tasks)

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        for array, tasks in self._task_ids(batch, jobs, running=False):
            self._slurm(batch).call("scontrol", "release", tasks)
            self._slurm(batch).call("scontrol", "update", f"JobId={tasks}", f"Comment={array.tag}")

    def job_starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        """Yield the last start of each task. A killed task ended when Slurm last wrote to its log."""
        for array in JobArray.read_all(batch):
            for path in array.folder.glob("[0-9]*.log"):
                task_log = parse_log(path.read_text("utf-8", "replace"))
                if task_log.end_time or task_log.cause:
                    end_time = task_log.end_time or path.stat().st_mtime
                    yield array.jobs[int(path.stem)], task_log.machine, task_log.since, end_time

    def scheduler_ids(self, batch: Batch) -> dict[str, list[int]]:
        names: dict[str, list[int]] = {}
        for array in JobArray.read_all(batch):
            if job_id := array.read_job_id():
                names |= {job_id: array.jobs} | {f"{job_id}_{index}": [job] for index, job in enumerate(array.jobs)}
        return names

    render_shell = render

    def open_shell(self, batch: Batch) -> None:
        doctor_and_shell.open_shell(batch)

    def check(self, batch: Batch) -> Iterable[CheckResult]:
        return doctor_and_shell.check_cluster(batch)

    def container_program(self, project: Project, settings: Settings) -> str:
        return options.read_section(project, settings).apptainer

    def submit_test_command(self, batch: Batch) -> list[str]:
        return node_probe.test_command(batch)

    def judge_submit_test(self, status: int | None, output: str) -> CheckResult:
        return node_probe.judge(status, output)

    def _task_ids(self, batch: Batch, jobs: Collection[int], running: bool) -> Iterator[tuple[JobArray, str]]:
        """Yield the running or the queued tasks of these jobs in chunks, as ARRAY_[1,2,3], each with its array.

        Only tasks that the queue shows as belonging to this batch are included.
        """
        queue = [
            row for row in self._slurm(batch).query_queue() if row.is_active and (row.state == "RUNNING") == running
        ]
        for array in JobArray.read_all(batch):
            rows = array.select_rows(queue, array.read_job_id())
            rows = [row for row in rows if row.task.isdigit() and array.jobs[int(row.task)] in jobs]
            for start in range(0, len(rows), MAX_TASKS_PER_CALL):
                indices = ",".join(row.task for row in rows[start : start + MAX_TASKS_PER_CALL])
                yield array, f"{rows[0].id}_[{indices}]"


def _is_active_run(row: QueueRow) -> bool:
    return row.is_active and not controller_job.is_controller(row)
