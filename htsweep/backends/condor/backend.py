"""Submitting, polling and cancelling batches on HTCondor."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from htsweep.backends.base import HELD_FOR_DISK_SPACE, Backend, BatchState, scheduler_job_name
from htsweep.backends.capabilities import TAIL_BYTES, FetchesProgress, HoldsJobs, LogsJobStarts, OpensShell, TailsLogs
from htsweep.backends.condor import commands, doctor_and_shell, event_log, results_link, submit_file, waiting_jobs
from htsweep.backends.condor.controller_dag import ControllerDag
from htsweep.backends.condor.job_cluster import DISK_SPACE_STATUS, JobCluster
from htsweep.backends.condor.machines import Machines
from htsweep.backends.condor.retry_policy import HELD, IDLE
from htsweep.backends.condor.schedd import Schedd
from htsweep.config import site_profile
from htsweep.config.project import Project
from htsweep.config.settings import Settings
from htsweep.model.errors import CheckResult, SchedulerError, SchedulerNoAnswer
from htsweep.model.values import RunRequest, unique_commands
from htsweep.store import lease, progress_reports
from htsweep.store.batch import Batch, Receipt
from htsweep.util import whoami
from htsweep.worker import MAX_REPORT_BYTES, PROGRESS_FILE

QueueListing = dict[str, dict[int, str]]  # JobStatus by batch token and ProcId; -1 stands for the cluster itself
MAX_IDS_PER_CALL = 5000
PROGRESS_TIMEOUT = 5  # seconds
_IS_HELD_FOR_DISK_SPACE = f'JobStatus =?= {HELD} && regexp("^{HELD_FOR_DISK_SPACE}", HoldReason) =?= true'


def _query_queue(clusters: Sequence[JobCluster]) -> QueueListing:
    """Return what condor_q lists for these clusters, and note in each whether it is listed and has reached a limit.

    Only a query for factories lists the clusters themselves, and such a query omits jobs that have no factory.
    """
    factory_flags = ["-factory:late_materialize"] if all(cluster.is_factory for cluster in clusters) else []
    tokens = ",".join(cluster.batch.token for cluster in clusters)
    command = ["condor_q", *factory_flags, "-constraint", f'stringListMember(HtsweepBatch, "{tokens}")']
    timeout = max(cluster.batch.settings.scheduler_timeout for cluster in clusters)
    status = f'ifThenElse({_IS_HELD_FOR_DISK_SPACE}, "{DISK_SPACE_STATUS}", JobStatus)'
    output = commands.call([*command, "-af", "HtsweepBatch", "ProcId", status, waiting_jobs.LIMIT_REACHED], timeout)
    queue: QueueListing = {}
    refusals: dict[str, str] = {}
    for token, process, status, refusal in re.findall(r"^(\w+) (\w+) (\w+) ?(.*)$", output, re.M):
        queue.setdefault(token, {})[int(process) if process.isdigit() else -1] = status
        refusals[token] = refusals.get(token) or refusal
    for cluster in clusters:
        cluster.is_listed = cluster.is_listed or cluster.batch.token in queue
        cluster.refusal = refusals.get(cluster.batch.token, "")
    return queue


def _may_be_queued(cluster: JobCluster) -> bool:
    try:
        return cluster.batch.token in _query_queue([cluster])
    except SchedulerError:
        return True


class CondorBackend(Backend, HoldsJobs, OpensShell, TailsLogs, FetchesProgress, LogsJobStarts):
    uses_site_profile = has_controller_job = True
    progress_tool = "condor_tail"

    def __init__(self) -> None:
        self._clusters: dict[str, JobCluster] = {}
        self._schedd = Schedd()

    def _cluster(self, batch: Batch) -> JobCluster:
        if batch.token not in self._clusters:
            self._clusters[batch.token] = ControllerDag(batch) if batch.waits else JobCluster(batch)
        return self._clusters[batch.token]

    def is_in_this_queue(self, batch: Batch) -> bool:
        """Go by the scheduler's name, which login nodes may share, or else by the host. A listed job proves it too."""
        cluster = self._cluster(batch)
        if cluster.is_listed:
            return True
        here = cluster.queue_name and self._schedd.config(batch.settings.scheduler_timeout).name
        if here == cluster.queue_name if here else super().is_in_this_queue(batch):
            return True
        if cluster.is_listed is None:
            cluster.is_listed = False
            with suppress(SchedulerError):
                _query_queue([cluster])
        return bool(cluster.is_listed)

    def resolve_settings(self, project: Project, settings: Settings) -> Settings:
        """Store the staging folder as it is found now, because DAGMan and other later processes lack $STAGING."""
        folder = site_profile.load(project, settings).staging
        is_in_project = Path(folder).is_relative_to(project.root)
        return settings if is_in_project or not os.path.isdir(folder) else settings.with_overrides({"staging": folder})

    def split_runs(
        self, project: Project, settings: Settings, runs: Sequence[RunRequest]
    ) -> list[Sequence[RunRequest]]:
        """Split runs by number of GPUs and by job length class.

        The scheduler derives the requirements of a cluster from its first job, and a site's rules see only that job.
        """
        if settings.nodes > 1:  # the parallel universe schedules a whole cluster as one unit
            return [[run] for run in runs]
        profile = site_profile.load(project, settings)
        kinds = {}  # by id(command), which is much faster than hashing the command of every run
        for command in unique_commands(command for command, _ in runs):
            kinds[id(command)] = (command.resources.gpus, profile.job_length(settings, command))
        groups: dict[tuple[int, str], list[RunRequest]] = {}
        for run in runs:
            groups.setdefault(kinds[id(run[0])], []).append(run)
        return [groups[kind] for kind in sorted(groups, reverse=True)]

    def render(self, batch: Batch) -> dict[str, str]:
        return self._cluster(batch).render(self._schedd)

    def submit(self, batch: Batch) -> Receipt:
        cluster = self._cluster(batch)
        command, folder = cluster.prepare()
        cluster.record_queue(self._schedd.config(batch.settings.scheduler_timeout).name)
        try:
            output = commands.call(command, 3 * batch.settings.scheduler_timeout, cwd=folder, lease_folder=batch.folder)
        except SchedulerNoAnswer:
            raise
        except SchedulerError as error:
            # Only a failed commit can leave jobs in the queue, so check the queue in that case.
            if "commit" in str(error) and _may_be_queued(cluster):
                raise SchedulerNoAnswer(str(error)) from None
            results_link.remove_link(batch)
            if "MAX_JOBS_PER_OWNER" in str(error):
                error.hint = "you have as many jobs in the queue as the site allows; wait for some, or lower `max_idle`"
            raise
        match = re.search(r"(?:^|cluster )(\d+)\.", output, re.M)
        return Receipt(cluster=int(match[1]) if match else None)

    def handle_orphaned_jobs(self, batch: Batch) -> Iterator[CheckResult]:
        same_name = f'HtsweepBatch isnt undefined && JobBatchName == "{scheduler_job_name(batch)}"'
        command = ["condor_q", "-constraint", same_name, "-af", "ClusterId", "Out", "Iwd"]
        try:
            output = commands.call(command, batch.settings.scheduler_timeout)
        except SchedulerError:  # the submission will fail in the same way and report the error
            return
        yield from results_link.handle_orphaned_jobs(batch, re.findall(r"^(\d+) (\S+) (.*)$", output, re.M))

    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        clusters = [self._cluster(batch) for batch in batches]
        for cluster in clusters:
            cluster.log.read_new_events()
        unfinished = [cluster for cluster in clusters if query_scheduler and cluster.is_unfinished]
        # A batch from this host is nearly always listed, which saves asking for the scheduler's name.
        to_query = [one for one in unfinished if one.batch.host == whoami.host() or self.is_in_this_queue(one.batch)]
        submitting = [cluster for cluster in to_query if lease.is_held(cluster.batch.folder)]
        queue, query_error = {}, ""
        try:
            queue = self._sync_with_queue(to_query, submitting)
        except SchedulerError as error:
            self._schedd.note_answer(False)
            query_error = f"{error}; showing the states from the event log"
        states = {cluster: cluster.batch_state(queue.get(cluster.batch.token, {})) for cluster in clusters}
        machines = Machines(waiting_jobs.QUERY_TIMEOUT)
        for cluster in unfinished:
            if cluster.batch.token in queue:
                states[cluster].notes += waiting_jobs.explain(cluster, machines)
            if query_error:
                states[cluster].notes.append(query_error)
                states[cluster].unconfirmed = cluster not in submitting and not cluster.was_received
            states[cluster].notes += cluster.notes(self.is_in_this_queue(cluster.batch))
        return list(states.values())

    def _sync_with_queue(self, clusters: Sequence[JobCluster], submitting: Collection[JobCluster]) -> QueueListing:
        """Query the queue, and mark the jobs and clusters that are missing from it.

        A cluster in `submitting` may arrive just after the query. A job has vanished only if the log shows it as active
        both before and after a query that does not list it.
        """
        if not clusters:
            return {}
        queue = _query_queue(clusters)
        self._schedd.note_answer(True)
        lists_factories = all(cluster.is_factory for cluster in clusters)
        for cluster in clusters:
            if self.is_in_this_queue(cluster.batch):
                rows = queue.get(cluster.batch.token, {})
                cluster.missing_jobs = set(cluster.log.jobs) - set(rows)
                would_be_listed = lists_factories or not cluster.is_factory
                cluster.is_gone = would_be_listed and not rows and cluster not in submitting
            cluster.log.read_new_events()
        return queue

    def fetch(self, batch: Batch, state: BatchState) -> BatchState:
        """Clean up after a finished batch, or save the position in its log. HTCondor copies outputs back itself."""
        cluster = self._cluster(batch)
        if cluster.is_unfinished:
            cluster.log.save_bookmark()
        else:
            results_link.remove_link(batch)
            cluster.delete_checkpoints()
        return state

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        """Remove the jobs from the queue.

        A job that is not materialized yet cannot be removed, but its worker will skip the cancelled runs. So will the
        worker of a packed job that keeps running, if it can reach the access point.
        """
        self._run_on_jobs(["condor_rm"], batch, None if whole_batch else jobs)
        still_running = (job for job, runs in enumerate(batch.jobs) if len(runs) > 1 and job not in jobs)
        return {*jobs, *(job for job in still_running if progress_reports.has_reported(batch, job))}

    def job_starts(self, batch: Batch) -> Iterable[tuple[int, str, float, float]]:
        return event_log.read_job_starts(batch.folder / submit_file.EVENTS_FILE)

    def kill_now(self, batch: Batch, jobs: Collection[int]) -> None:
        self._run_on_jobs(["condor_vacate_job", "-fast"], batch, jobs)

    def hold(self, batch: Batch, jobs: Collection[int]) -> None:
        # On HTCondor 25 the cluster itself counts as idle too. Holding it would pause its factory for good.
        is_idle_job = f"JobStatus == {IDLE} && ProcId >= 0"
        self._run_on_jobs(["condor_hold", "-reason", HELD_FOR_DISK_SPACE], batch, None, is_idle_job)

    def release(self, batch: Batch, jobs: Collection[int]) -> None:
        self._run_on_jobs(["condor_release"], batch, None, _IS_HELD_FOR_DISK_SPACE)

    def _run_on_jobs(
        self, command: list[str], batch: Batch, jobs: Collection[int] | None, condition: str = "true"
    ) -> None:
        """Run a command such as condor_rm on the jobs (None for all) that meet the ClassAd `condition`."""
        cluster = self._cluster(batch)
        if not self.is_in_this_queue(batch):
            raise SchedulerError(f"batch {batch.number} {cluster.location}", "cancel it from there")
        # Cluster numbers restart when a scheduler is reinstalled, so always select jobs by the batch's token.
        constraint = f'HtsweepBatch =?= "{batch.token}" && {condition}'
        if jobs is None:
            _run_with_constraint(command, constraint, batch)
            return
        processes = cluster.proc_ids(jobs)
        for start in range(0, len(processes), MAX_IDS_PER_CALL):
            ids = ",".join(map(str, processes[start : start + MAX_IDS_PER_CALL]))
            _run_with_constraint(command, f"{constraint} && member(ProcId, {{{ids}}})", batch)

    def render_shell(self, batch: Batch) -> dict[str, str]:
        doctor_and_shell.check_shell_support(batch)
        return submit_file.render_interactive(batch)

    def open_shell(self, batch: Batch) -> None:
        doctor_and_shell.open_shell(batch)

    def check(self, batch: Batch) -> Iterable[CheckResult]:
        return doctor_and_shell.check_pool(batch)

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        log = self._cluster(batch).log
        log.read_new_events()
        stream_flags = ["-no-stdout", "-stderr"] if stream == "err" else []
        command = ["condor_tail", "-maxbytes", str(TAIL_BYTES), *stream_flags, f"{log.cluster}.{job}"]
        return commands.call(command, batch.settings.scheduler_timeout)

    def fetch_progress(self, batch: Batch, job: int) -> bytes:
        cluster = self._cluster(batch)
        can_report = (batch.folder / PROGRESS_FILE).exists()  # jobs submitted by htsweep 0.1.0 write no reports
        if not (can_report and self.is_in_this_queue(batch)):
            return b""
        job_id = f"{cluster.log.cluster}.{job}"
        command = ["condor_tail", "-maxbytes", str(MAX_REPORT_BYTES), "-no-stdout", job_id, PROGRESS_FILE]
        return commands.call(command, PROGRESS_TIMEOUT).encode()


def _run_with_constraint(command: list[str], constraint: str, batch: Batch) -> None:
    """Run a command on the jobs that match a constraint. It is not an error if none match."""
    try:
        commands.call([*command, "-constraint", constraint], batch.settings.scheduler_timeout)
    except SchedulerError as error:
        if not re.search(r"Couldn't find/|no jobs", str(error), re.I):
            raise
