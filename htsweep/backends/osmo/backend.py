"""Submitting, polling and cancelling OSMO workflows.

OSMO cannot limit how many jobs run at once, so workflows are submitted one by one as `max_parallel` allows.
"""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from htsweep.backends import object_storage
from htsweep.backends.base import BatchState, JobState
from htsweep.backends.capabilities import DefersSubmission, HasSchedulerIds, TailsLogs
from htsweep.backends.osmo import client, workflow
from htsweep.backends.osmo.client import WorkflowSubmission
from htsweep.model.errors import CheckResult, HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES
from htsweep.store.batch import Batch, Receipt
from htsweep.util.console import log, progress_bar

MAX_IDS_SHOWN = 5  # workflow ids that `submit` prints


def task_to_job_state(task: dict[str, Any]) -> JobState:
    """Convert an OSMO task to a job state. COMPLETED and every status that starts with FAILED are final."""
    status, code, message = task["status"], task.get("exit_code"), task.get("failure_message") or ""
    start = task.get("start_time")
    since = datetime.fromisoformat(start[:19]).replace(tzinfo=timezone.utc).timestamp() if start else 0
    starts = task.get("retry_id", 0)
    if start or code is not None:
        starts += 1
    state = JobState("queued", starts=starts, machine=task.get("node_name") or "", since=since)
    if status == "COMPLETED":
        return state._replace(state="done", exit_code=0, starts=max(starts, 1))
    if not status.startswith("FAILED"):
        return state._replace(state="running" if status == "RUNNING" else "queued")
    if status == "FAILED" and code in range(1, 256):
        return state._replace(state="done", exit_code=code, detail=message)
    detail = " ".join(filter(None, [status, code and f"(code {code})", message]))
    if status == "FAILED_CANCELED":
        return state._replace(state="cancelled", detail=detail)
    timed_out = status == "FAILED_EXEC_TIMEOUT"
    return state._replace(state="failed", failure="timeout" if timed_out else "infrastructure", detail=detail)


def _group_to_job_state(tasks: list[dict[str, Any]]) -> JobState:
    """Return the state of a job from its group of tasks. The job is finished only when all its tasks are.

    A lead task that was stopped because another task failed has no exit code, so the other task's state is used.
    """
    lead, *others = [task_to_job_state(task) for task in sorted(tasks, key=lambda task: task["name"])]
    if lead.state not in ACTIVE_STATES and any(other.state in ACTIVE_STATES for other in others):
        return lead._replace(state="running")
    if lead.failure:
        return next((state for state in (lead, *others) if state.exit_code), lead)
    return lead


def _is_cancelled(batch: Batch, submission: WorkflowSubmission, cancelled: set[int]) -> bool:
    return all(run.number in cancelled for job in submission.jobs for run in batch.jobs[job])


def _submit_next(batch: Batch, workflows: list[WorkflowSubmission], state: BatchState) -> None:
    """Submit pending workflows in order, for as long as `max_parallel` allows."""
    submitted_jobs = [job for submission in workflows if not submission.needs_submit for job in submission.jobs]
    active = sum(state.job_state(job).state in ACTIVE_STATES for job in submitted_jobs)
    free_slots = (batch.settings.max_parallel or len(batch.jobs)) - active
    cancelled = batch.cancelled_runs()
    for submission in workflows:
        if submission.needs_submit and not _is_cancelled(batch, submission, cancelled):
            free_slots -= len(submission.jobs)
            if free_slots < 0:
                return
            client.submit_workflow(batch, submission)


def _pending_note(count: int) -> str:
    return f"{plural(count, 'workflow')} not submitted yet; `htsweep status` submits more, as does `status --wait`"


def _upload(batch: Batch, workflows: list[WorkflowSubmission]) -> None:
    """Check the bucket and the workflows, then upload the files that the jobs need."""
    config = workflow.read_options(batch)
    client.check_bucket(config.bucket)
    for submission in progress_bar(workflows, description="validating", unit="workflow"):
        client.call("workflow", "validate", submission.file, *client.pool_flags(config))
    for file in object_storage.shared_files(batch):
        client.upload(workflow.file_url(config, file.name), batch.project.root / file.path, skip_if_present=True)
    for job in range(len(batch.jobs)):
        for path in batch.per_job_files(job):
            client.upload(workflow.batch_url(batch, config, f"source/{job}"), path)
    client.upload(workflow.batch_url(batch, config, "control"), batch.folder / "cancelled.json")


class OsmoBackend(object_storage.ObjectStorageBackend, DefersSubmission, TailsLogs, HasSchedulerIds):
    settings_section = "osmo"

    def render(self, batch: Batch) -> dict[str, str]:
        return workflow.render(batch)

    def submit(self, batch: Batch) -> Receipt:
        workflows = client.resolve_submissions(batch)
        try:
            _upload(batch, workflows)
        except SchedulerNoAnswer as error:  # no workflow exists yet, so the batch is certainly not submitted
            raise SchedulerError(str(error), error.hint) from None
        try:
            _submit_next(batch, workflows, BatchState(JobState("queued")))
        except SchedulerError as error:
            if not any(submission.id for submission in workflows):
                raise
            log.warning(str(error))
        ids = [submission.id for submission in workflows if submission.id]
        if len(ids) < len(workflows):
            log.warning(_pending_note(len(workflows) - len(ids)))
        log.info("workflows: " + ", ".join([*ids[:MAX_IDS_SHOWN], "..."] if len(workflows) > MAX_IDS_SHOWN else ids))
        return Receipt()

    def query_service(self, batch: Batch, downloaded: dict[int, JobState]) -> BatchState:
        if not (batch.folder / "sent").exists():
            return BatchState(JobState("new"))
        state = BatchState(JobState("queued"), dict(downloaded))
        cancelled, pending = batch.cancelled_runs(), 0
        for submission in client.resolve_submissions(batch):
            if downloaded.keys() >= set(submission.jobs):
                continue
            if submission.id:
                self._query_workflow(batch, submission.id, submission.jobs, state)
            elif submission.needs_submit and _is_cancelled(batch, submission, cancelled):
                state.jobs |= dict.fromkeys(submission.jobs, JobState("cancelled"))
            else:
                pending += 1
            state.needs_submit |= submission.needs_submit or submission.unrecorded
        if pending:
            state.notes.append(_pending_note(pending))
        return state

    def submit_pending(self, batch: Batch, state: BatchState) -> None:
        workflows = client.resolve_submissions(batch)
        client.write_receipts(batch, workflows)
        _submit_next(batch, workflows, state)

    def _query_workflow(self, batch: Batch, workflow_id: str, jobs: list[int], state: BatchState) -> None:
        """Ask OSMO about one workflow, and store the states of its jobs in `state`."""
        response = client.call_json("workflow", "query", workflow_id, "-t", "json")
        groups = {task["name"]: group["tasks"] for group in response.get("groups") or () for task in group["tasks"]}
        for job in jobs:
            lead = workflow.lead_task_name(job)
            state.jobs[job] = _group_to_job_state(groups.get(lead, [{"name": lead, "status": response["status"]}]))
        granted_seconds = response.get("exec_timeout")
        if granted_seconds and granted_seconds < client.read_plan(batch).exec_timeout:
            note = f"the pool stops runs after {granted_seconds:g} s; lower osmo.exec_timeout to keep partial results"
            state.notes.append(note)

    def download(self, batch: Batch, job: int, folder: Path) -> None:
        url = workflow.batch_url(batch, workflow.read_options(batch), f"out/{job}")
        client.call("data", "download", url, str(folder), timeout=None)

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        """Cancel each workflow that has no other unfinished job. OSMO cannot cancel part of a workflow."""
        workflows = client.resolve_submissions(batch)
        cancelled_or_done = {*jobs, *object_storage.downloaded_jobs(batch)}
        kept = []
        client.write_receipts(batch, workflows)
        for submission in workflows:
            if submission.id and not set(jobs).isdisjoint(submission.jobs):
                if cancelled_or_done >= set(submission.jobs):
                    client.cancel_workflow(submission.id)
                else:
                    kept.append(submission)
        if not whole_batch:
            control = workflow.batch_url(batch, workflow.read_options(batch), "control")
            client.upload(control, batch.folder / "cancelled.json")
        if kept:
            log.warning(f"OSMO cancels only whole workflows, as `htsweep cancel {kept[0].id}` would")
        return set(jobs).difference(*(submission.jobs for submission in kept))

    def scheduler_ids(self, batch: Batch) -> dict[str, list[int]]:
        return {submission.id: submission.jobs for submission in client.read_submissions(batch) if submission.id}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        return "OSMO returns a run's logs when it ends.\n" if stream == "out" else None

    def check(self, batch: Batch) -> Iterator[CheckResult]:
        try:
            batch = self.with_site_settings(batch)
            config = workflow.read_options(batch)
            client.check_bucket(config.bucket)
            yield CheckResult("ok", f"{config.bucket} can be read and written")
            with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
                file.write(self.render(batch)["workflow-0.yaml"])
                file.flush()
                client.call("workflow", "validate", file.name, *client.pool_flags(config))
            yield CheckResult("ok", "OSMO accepts the workflow")
        except HtsweepError as error:
            fix = "fix `osmo` in htsweep.yaml, or log in" if "doctor" in error.hint else error.hint
            yield CheckResult("error", str(error), fix)
