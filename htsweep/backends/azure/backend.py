"""Submitting, polling and cancelling Azure Batch jobs.

htsweep chooses the ids of the job and its tasks, so every step of a submission can safely be repeated.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsweep.backends import job_files, object_storage
from htsweep.backends.azure.batch_api import (
    PLAN_FILE,
    AzureAccount,
    AzureJobPlan,
    blob_name,
    convert_errors,
    input_blobs,
    job_id,
    job_request,
    task_requests,
)
from htsweep.backends.azure.options import choose_node_agent, choose_vm_size, from_doodad, read_options
from htsweep.backends.base import BatchState, JobState
from htsweep.backends.capabilities import TAIL_BYTES, DefersSubmission, HasSchedulerIds, TailsLogs, TakesLauncherOptions
from htsweep.backends.object_storage import ObjectStorageBackend
from htsweep.model.errors import CheckResult, HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.store import records
from htsweep.store.batch import Batch, Receipt
from htsweep.util.console import progress_bar
from htsweep.worker.outbox import log_name


def _task_to_job_state(task: Any) -> JobState:
    """Convert an Azure task to a job state. Azure reports failed tasks as `completed` too."""
    info = task.execution_info
    state = JobState("queued", machine=(task.node_info and task.node_info.node_id) or "")
    if info and (info.start_time or info.exit_code is not None):
        since = info.start_time.timestamp() if info.start_time else 0
        state = state._replace(starts=(info.requeue_count or 0) + 1, since=since)
    elif info:
        state = state._replace(starts=info.requeue_count or 0)
    if task.state == "completed":
        return _completed_task_state(state, info and info.exit_code, info and info.failure_info)
    return state._replace(state="running") if task.state == "running" else state


def _completed_task_state(state: JobState, exit_code: int | None, failure: Any) -> JobState:
    if exit_code in range(256) and (not failure or failure.code == "FailureExitCode"):
        return state._replace(state="done", exit_code=exit_code)
    detail = f"{failure.code}: {failure.message}" if failure else "the task ended without an exit code"
    timed_out = "wall" in detail.lower() or (failure and failure.code == "TaskEnded" and "maximum" in detail.lower())
    return state._replace(state="failed", failure="timeout" if timed_out else "infrastructure", detail=detail)


def _final_task_states(batch: Batch, tasks: dict[int, JobState], info: Any) -> dict[int, JobState]:
    """Return the states of the tasks of a finished Azure job. Tasks that had not started count as failed."""
    reason = info and info.termination_reason
    if info and info.scheduling_error:
        reason = info.scheduling_error.message
    never_started = JobState("failed", "infrastructure", f"the Batch job ended first: {reason}")
    started = {job: state for job, state in tasks.items() if state.starts and state.state != "queued"}
    return dict.fromkeys(range(len(batch.jobs)), never_started) | started


def _make_plan(batch: Batch) -> AzureJobPlan:
    config, settings = read_options(batch), batch.settings
    if settings.nodes > 1:
        hint = "use a VM size with several GPUs instead"
        raise HtsweepError("the azure backend cannot spread a run over several nodes", hint)
    choose_node_agent(config)  # so that its error comes before anything is uploaded
    return AzureJobPlan(
        job=job_id(batch),
        task_timeout=object_storage.job_time_limit(batch, config.task_timeout, "azure.task_timeout"),
        image=object_storage.image_name(batch, config.image, "azure.image"),
        vm_size=choose_vm_size(batch, config),
        nodes=min(len(batch.jobs), settings.max_parallel or config.max_nodes, config.max_nodes),
    )


class AzureBackend(ObjectStorageBackend, DefersSubmission, TailsLogs, HasSchedulerIds, TakesLauncherOptions):
    settings_section = "azure"

    def __init__(self) -> None:
        self._accounts: dict[str, AzureAccount] = {}

    def _account(self, batch: Batch) -> AzureAccount:
        if batch.token not in self._accounts:
            self._accounts[batch.token] = AzureAccount(read_options(batch))
        return self._accounts[batch.token]

    def render(self, batch: Batch) -> dict[str, str]:
        plan = _make_plan(batch)
        features = object_storage.scheduler_features(batch, plan.task_timeout, batch.settings.secrets)
        return {PLAN_FILE: records.to_json(plan, indent=1), **job_files.render(batch, features)}

    def submit(self, batch: Batch) -> Receipt:
        try:
            with convert_errors():
                self._upload(batch)
        except SchedulerNoAnswer as error:  # no job exists yet, so the batch is certainly not submitted
            raise SchedulerError(str(error), error.hint) from None
        with convert_errors():
            self._create_job(batch)
        try:
            with convert_errors():
                self._add_tasks(batch)
        except SchedulerError as error:  # the job exists, so a later command must add its tasks or cancel it
            raise SchedulerNoAnswer(str(error)) from None
        return Receipt(job=job_id(batch))

    def _create_job(self, batch: Batch) -> None:
        from azure.core.exceptions import ResourceExistsError

        try:
            self._account(batch).batch.create_job(job_request(batch, self._account(batch)))
        except ResourceExistsError as conflict:
            # No other batch has this id, so the SDK repeated a request whose response was lost.
            if "JobExists" not in str(conflict):
                raise

    def _upload(self, batch: Batch) -> None:
        from azure.core.exceptions import ResourceExistsError

        blobs = self._account(batch).blobs
        with suppress(ResourceExistsError):
            blobs.create_container()
        files = {name: path for job in range(len(batch.jobs)) for name, path in input_blobs(batch, job).items()}
        for name, path in progress_bar(files.items(), description="uploading", unit="file"):
            if not blobs.get_blob_client(name).exists():
                with path.open("rb") as stream:
                    blobs.upload_blob(name, stream, overwrite=True, max_concurrency=4)

    def _add_tasks(self, batch: Batch) -> None:
        """Add the missing tasks, and only then let the job end automatically: Azure counts an empty job as complete."""
        from azure.batch import models

        account = self._account(batch)
        existing_ids = {task.id for task in account.batch.list_tasks(job_id(batch), select=["id"])}
        cancelled = batch.cancelled_runs()
        jobs = [job for job, runs in enumerate(batch.jobs) if any(run.number not in cancelled for run in runs)]
        tasks = [task for task in task_requests(batch, account, jobs) if task.id not in existing_ids]
        for start in range(0, len(tasks), 50):  # Azure limits a request's size as well as its number of tasks
            group = models.BatchTaskGroup(task_values=tasks[start : start + 50])
            for result in account.batch.create_task_collection(job_id(batch), group).result_values or ():
                if result.error and result.error.code != "TaskExists":
                    raise SchedulerError(f"Azure refused {result.task_id}: {result.error.code}")
        account.batch.update_job(job_id(batch), models.BatchJobUpdateOptions(all_tasks_complete_mode="terminatejob"))

    def query_service(self, batch: Batch, downloaded: dict[int, JobState]) -> BatchState:
        with convert_errors():
            from azure.core.exceptions import ResourceNotFoundError

            client = self._account(batch).batch
            try:
                job = client.get_job(job_id(batch))
            except ResourceNotFoundError:
                if not (batch.read_receipt() or downloaded):
                    return BatchState(JobState("new"))
                deleted = JobState("failed", "infrastructure", "the Batch job no longer exists", starts=1)
                return BatchState(deleted, dict.fromkeys(range(len(batch.jobs)), deleted))
            listed = client.list_tasks(job.id, select=["id", "state", "executionInfo", "nodeInfo"])
            tasks = {int(task.id.removeprefix("job")): _task_to_job_state(task) for task in listed}
            if job.state == "completed":
                return BatchState(JobState("queued"), _final_task_states(batch, tasks, job.execution_info))
            needs_submit = job.state == "active" and not batch.read_receipt()
            state = BatchState(JobState("queued"), tasks, needs_submit=needs_submit)
            if not any(task_state.starts for task_state in tasks.values()):
                state.notes += self._pool_errors(batch, job.execution_info)
            return state

    def _pool_errors(self, batch: Batch, info: Any) -> list[str]:
        from azure.core.exceptions import ResourceNotFoundError

        with suppress(ResourceNotFoundError):
            if info and info.pool_id:
                errors = self._account(batch).batch.get_pool(info.pool_id).resize_errors or ()
                return [f"the pool cannot allocate nodes: {error.code}: {error.message}" for error in errors]
        return []

    def submit_pending(self, batch: Batch, state: BatchState) -> None:
        with convert_errors():
            self._add_tasks(batch)
        batch.write_receipt(Receipt(job=job_id(batch)))

    def download(self, batch: Batch, job: int, folder: Path) -> None:
        prefix = blob_name(batch, f"out/{job}/")
        with convert_errors():
            blobs = self._account(batch).blobs
            for name in blobs.list_blob_names(name_starts_with=prefix):
                if (path := (folder / name.removeprefix(prefix)).resolve()).is_relative_to(folder.resolve()):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as stream:
                        blobs.download_blob(name).readinto(stream)

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        with convert_errors():
            from azure.core.exceptions import ResourceExistsError, ResourceNotFoundError

            client = self._account(batch).batch
            if whole_batch:
                with suppress(ResourceExistsError):  # the job has already finished
                    client.begin_terminate_job(job_id(batch), polling_interval=1).result(timeout=10)
                return jobs
            for job in jobs:
                with suppress(ResourceExistsError, ResourceNotFoundError):  # an interrupted submission may lack tasks
                    client.terminate_task(job_id(batch), f"job{job}")
        return jobs

    def scheduler_ids(self, batch: Batch) -> dict[str, list[int]]:
        return {job_id(batch): list(range(len(batch.jobs)))}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        path = f"wd/out/{log_name(batch.jobs[job][0].number, stream)}"
        with convert_errors():
            data = b"".join(self._account(batch).batch.download_task_file(job_id(batch), f"job{job}", path))
        return data[-TAIL_BYTES:].decode(errors="replace")

    def check(self, batch: Batch) -> Iterator[CheckResult]:
        try:
            batch = self.with_site_settings(batch)
            plan = _make_plan(batch)
            with convert_errors():
                self._account(batch).blobs.exists()
                next(iter(self._account(batch).batch.list_jobs(max_results=1)), None)
            yield CheckResult("ok", f"Batch and storage answer; this would use {plan.vm_size} nodes")
        except HtsweepError as error:
            yield CheckResult("error", str(error), error.hint)

    def convert_launcher_options(self, options: Mapping[str, Any], mounts: Mapping[str, str]) -> dict[str, Any]:
        return from_doodad(options, mounts)
