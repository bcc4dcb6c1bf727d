"""Submitting, polling and cancelling Azure Batch jobs.

htsweep chooses the ids of the job and its tasks, so every step of a submission can safely be repeated.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from htsweep.backends import job_files, remote
from htsweep.backends.azure.account import Account, translated
from htsweep.backends.azure.options import from_doodad, read, vm_size
from htsweep.backends.azure.requests import PLAN, JobPlan, blob_name, inputs, job_id, new_job, new_tasks
from htsweep.backends.base import TAIL_BYTES, Observation, View
from htsweep.errors import Finding, HtsweepError, NoAnswer, SchedulerError
from htsweep.progress import bar
from htsweep.store import records
from htsweep.store.batch import Batch, Receipt
from htsweep.worker.outbox import log_name


def observation(task: Any) -> Observation:
    """Convert an Azure task to a job state. Azure reports failed tasks as `completed` too."""
    info = task.execution_info
    state = Observation("queued", machine=(task.node_info and task.node_info.node_id) or "")
    if info and (info.start_time or info.exit_code is not None):
        since = info.start_time.timestamp() if info.start_time else 0
        state = state._replace(starts=(info.requeue_count or 0) + 1, since=since)
    elif info:
        state = state._replace(starts=info.requeue_count or 0)
    if task.state == "completed":
        return _completed(state, info and info.exit_code, info and info.failure_info)
    return state._replace(state="running") if task.state == "running" else state


def _completed(state: Observation, exit_code: int | None, failure: Any) -> Observation:
    if exit_code in range(256) and (not failure or failure.code == "FailureExitCode"):
        return state._replace(state="done", exit_code=exit_code)
    detail = f"{failure.code}: {failure.message}" if failure else "the task ended without an exit code"
    timed_out = "wall" in detail.lower() or (failure and failure.code == "TaskEnded" and "maximum" in detail.lower())
    return state._replace(state="failed", failure="timeout" if timed_out else "infrastructure", detail=detail)


def _after_the_job(batch: Batch, tasks: dict[int, Observation], info: Any) -> dict[int, Observation]:
    """Return the states of the tasks of a finished Azure job. Tasks that had not started count as failed."""
    reason = info and info.termination_reason
    if info and info.scheduling_error:
        reason = info.scheduling_error.message
    never_started = Observation("failed", "infrastructure", f"the Batch job ended first: {reason}")
    started = {job: state for job, state in tasks.items() if state.starts and state.state != "queued"}
    return dict.fromkeys(range(len(batch.jobs)), never_started) | started


def _plan(batch: Batch) -> JobPlan:
    config, settings = read(batch), batch.settings
    if settings.nodes > 1:
        raise HtsweepError(
            "the azure backend cannot spread a run over several nodes", "use a VM size with several GPUs instead"
        )
    return JobPlan(
        job=job_id(batch),
        task_timeout=remote.time_limit(batch, config.task_timeout, "azure.task_timeout"),
        image=remote.image(batch, config.image, "azure.image"),
        vm_size=vm_size(batch, config),
        nodes=min(len(batch.jobs), settings.max_parallel or config.max_nodes, config.max_nodes),
    )


class Azure(remote.Remote):
    section = "azure"

    def __init__(self) -> None:
        self._accounts: dict[str, Account] = {}

    def _account(self, batch: Batch) -> Account:
        if batch.token not in self._accounts:
            self._accounts[batch.token] = Account(read(batch))
        return self._accounts[batch.token]

    def render(self, batch: Batch) -> dict[str, str]:
        plan = _plan(batch)
        features = remote.hosting(batch, plan.task_timeout, batch.settings.secrets)
        return {PLAN: records.text(plan, indent=1), **job_files.render(batch, features)}

    def submit(self, batch: Batch) -> Receipt:
        try:
            with translated():
                self._upload(batch)
        except NoAnswer as error:  # no job exists yet, so the batch is certainly not submitted
            raise SchedulerError(str(error), error.hint) from None
        with translated():
            self._create(batch)
        try:
            with translated():
                self._fill(batch)
        except SchedulerError as error:  # the job exists, so a later command must add its tasks or cancel it
            raise NoAnswer(str(error)) from None
        return Receipt(job=job_id(batch))

    def _create(self, batch: Batch) -> None:
        from azure.core.exceptions import ResourceExistsError

        try:
            self._account(batch).batch.create_job(new_job(batch, self._account(batch)))
        except ResourceExistsError as conflict:
            # No other batch has this id, so the SDK repeated a request whose response was lost.
            if "JobExists" not in str(conflict):
                raise

    def _upload(self, batch: Batch) -> None:
        from azure.core.exceptions import ResourceExistsError

        blobs = self._account(batch).blobs
        with suppress(ResourceExistsError):
            blobs.create_container()
        files = {name: path for job in range(len(batch.jobs)) for name, path in inputs(batch, job).items()}
        for name, path in bar(files.items(), what="uploading", unit="file"):
            if not blobs.get_blob_client(name).exists():
                with path.open("rb") as stream:
                    blobs.upload_blob(name, stream, overwrite=True, max_concurrency=4)

    def _fill(self, batch: Batch) -> None:
        """Add the missing tasks, and only then let the job end automatically: Azure counts an empty job as complete."""
        from azure.batch import models

        account = self._account(batch)
        existing_ids = {task.id for task in account.batch.list_tasks(job_id(batch), select=["id"])}
        cancelled = batch.cancelled()
        jobs = [job for job, runs in enumerate(batch.jobs) if any(run.number not in cancelled for run in runs)]
        tasks = [task for task in new_tasks(batch, account, jobs) if task.id not in existing_ids]
        for start in range(0, len(tasks), 50):  # Azure limits a request's size as well as its number of tasks
            group = models.BatchTaskGroup(task_values=tasks[start : start + 50])
            for result in account.batch.create_task_collection(job_id(batch), group).result_values or ():
                if result.error and result.error.code != "TaskExists":
                    raise SchedulerError(f"Azure refused {result.task_id}: {result.error.code}")
        account.batch.update_job(job_id(batch), models.BatchJobUpdateOptions(all_tasks_complete_mode="terminatejob"))

    def poll(self, batch: Batch, downloaded: dict[int, Observation]) -> View:
        with translated():
            from azure.core.exceptions import ResourceNotFoundError

            client = self._account(batch).batch
            try:
                job = client.get_job(job_id(batch))
            except ResourceNotFoundError:
                if not (batch.receipt() or downloaded):
                    return View(Observation("new"))
                deleted = Observation("failed", "infrastructure", "the Batch job no longer exists", starts=1)
                return View(deleted, dict.fromkeys(range(len(batch.jobs)), deleted))
            listed = client.list_tasks(job.id, select=["id", "state", "executionInfo", "nodeInfo"])
            tasks = {int(task.id.removeprefix("job")): observation(task) for task in listed}
            if job.state == "completed":
                return View(Observation("queued"), _after_the_job(batch, tasks, job.execution_info))
            state = View(Observation("queued"), tasks, unsent=job.state == "active" and not batch.receipt())
            if not any(task_state.starts for task_state in tasks.values()):
                state.notes += self._pool_faults(batch, job.execution_info)
            return state

    def _pool_faults(self, batch: Batch, info: Any) -> list[str]:
        from azure.core.exceptions import ResourceNotFoundError

        with suppress(ResourceNotFoundError):
            if info and info.pool_id:
                errors = self._account(batch).batch.get_pool(info.pool_id).resize_errors or ()
                return [f"the pool cannot allocate nodes: {error.code}: {error.message}" for error in errors]
        return []

    def send_more(self, batch: Batch, state: View) -> None:
        with translated():
            self._fill(batch)
        batch.mark_received(Receipt(job=job_id(batch)))

    def download(self, batch: Batch, job: int, folder: Path) -> None:
        prefix = blob_name(batch, f"out/{job}/")
        with translated():
            blobs = self._account(batch).blobs
            for name in blobs.list_blob_names(name_starts_with=prefix):
                if (path := (folder / name.removeprefix(prefix)).resolve()).is_relative_to(folder.resolve()):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as stream:
                        blobs.download_blob(name).readinto(stream)

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        with translated():
            from azure.core.exceptions import ResourceExistsError, ResourceNotFoundError

            client = self._account(batch).batch
            if whole:
                with suppress(ResourceExistsError):  # the job has already finished
                    client.begin_terminate_job(job_id(batch), polling_interval=1).result(timeout=10)
                return jobs
            for job in jobs:
                # an interrupted submission may lack the task
                with suppress(ResourceExistsError, ResourceNotFoundError):
                    client.terminate_task(job_id(batch), f"job{job}")
        return jobs

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        return {job_id(batch): list(range(len(batch.jobs)))}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        path = f"wd/out/{log_name(batch.jobs[job][0].number, stream)}"
        with translated():
            data = b"".join(self._account(batch).batch.download_task_file(job_id(batch), f"job{job}", path))
        return data[-TAIL_BYTES:].decode(errors="replace")

    def examine(self, batch: Batch) -> Iterator[Finding]:
        try:
            plan = _plan(batch)
            with translated():
                self._account(batch).blobs.exists()
                next(iter(self._account(batch).batch.list_jobs(max_results=1)), None)
            yield Finding("ok", f"Batch and storage answer; this would use {plan.vm_size} nodes")
        except HtsweepError as error:
            yield Finding("error", str(error), error.hint)

    def section_from(self, options: Mapping[str, Any], mounts: Mapping[str, str]) -> dict[str, Any] | None:
        return from_doodad(options, mounts)
