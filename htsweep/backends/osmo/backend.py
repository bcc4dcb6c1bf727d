"""Submitting, polling and cancelling OSMO workflows.

OSMO cannot limit how many jobs run at once, so workflows are submitted one by one as `max_parallel` allows.
"""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from htsweep.backends import remote
from htsweep.backends.base import Observation, View
from htsweep.backends.osmo import client, sending, workflow
from htsweep.backends.osmo.sending import Workflow
from htsweep.errors import Finding, HtsweepError, NoAnswer, SchedulerError
from htsweep.progress import bar, log
from htsweep.store.batch import Batch, Receipt
from htsweep.units import plural
from htsweep.values import LIVE

LISTED = 5  # workflow ids that `submit` prints


def observation(task: dict[str, Any]) -> Observation:
    """Convert an OSMO task to a job state. COMPLETED and every status that starts with FAILED are final."""
    status, code, message = task["status"], task.get("exit_code"), task.get("failure_message") or ""
    start = task.get("start_time")
    since = datetime.fromisoformat(start[:19]).replace(tzinfo=timezone.utc).timestamp() if start else 0
    starts = task.get("retry_id", 0)
    if start or code is not None:
        starts += 1
    state = Observation("queued", starts=starts, machine=task.get("node_name") or "", since=since)
    if status == "COMPLETED":
        return state._replace(state="done", exit_code=0, starts=max(starts, 1))
    if not status.startswith("FAILED"):
        return state._replace(state="running" if status == "RUNNING" else "queued")
    if status == "FAILED" and code in range(1, 256):
        return state._replace(state="done", exit_code=code, detail=message)
    detail = " ".join(filter(None, [status, code and f"(code {code})", message]))
    if status == "FAILED_CANCELED":
        return state._replace(state="cancelled", detail=detail)
    return state._replace(
        state="failed", failure="timeout" if status == "FAILED_EXEC_TIMEOUT" else "infrastructure", detail=detail
    )


def _of_group(tasks: list[dict[str, Any]]) -> Observation:
    """Return the state of a job from its group of tasks. The job is finished only when all its tasks are.

    A lead task that was stopped because another task failed has no exit code, so the other task's state is used.
    """
    lead, *others = [observation(task) for task in sorted(tasks, key=lambda task: task["name"])]
    if lead.state not in LIVE and any(other.state in LIVE for other in others):
        return lead._replace(state="running")
    if lead.failure:
        return next((state for state in (lead, *others) if state.exit_code), lead)
    return lead


def _is_cancelled(batch: Batch, submission: Workflow, cancelled: set[int]) -> bool:
    return all(run.number in cancelled for job in submission.jobs for run in batch.jobs[job])


def _send_next(batch: Batch, workflows: list[Workflow], state: View) -> None:
    """Submit pending workflows in order, for as long as `max_parallel` allows."""
    submitted_jobs = [job for submission in workflows if not submission.unsent for job in submission.jobs]
    active = sum(state.of(job).state in LIVE for job in submitted_jobs)
    free_slots = (batch.settings.max_parallel or len(batch.jobs)) - active
    cancelled = batch.cancelled()
    for submission in workflows:
        if submission.unsent and not _is_cancelled(batch, submission, cancelled):
            free_slots -= len(submission.jobs)
            if free_slots < 0:
                return
            sending.send(batch, submission)


def _not_sent_yet(count: int) -> str:
    return f"{plural(count, 'workflow')} not submitted yet; `htsweep status` submits more, as does `status --wait`"


def _upload(batch: Batch, workflows: list[Workflow]) -> None:
    """Check the bucket and the workflows, then upload the files that the jobs need."""
    config = workflow.options(batch)
    client.check_bucket(config.bucket)
    for submission in bar(workflows, what="validating", unit="workflow"):
        client.call("workflow", "validate", submission.file, *sending.placement(config))
    for file in remote.shared_files(batch):
        client.upload(workflow.file_url(config, file.name), batch.project.root / file.path, once=True)
    for job in range(len(batch.jobs)):
        for path in batch.own_files(job):
            client.upload(workflow.batch_url(batch, config, f"source/{job}"), path)
    client.upload(workflow.batch_url(batch, config, "control"), batch.folder / "cancelled.json")


class Osmo(remote.Remote):
    section = "osmo"

    def render(self, batch: Batch) -> dict[str, str]:
        return workflow.render(batch)

    def submit(self, batch: Batch) -> Receipt:
        workflows = sending.settled(batch)
        try:
            _upload(batch, workflows)
        except NoAnswer as error:  # no workflow exists yet, so the batch is certainly not submitted
            raise SchedulerError(str(error), error.hint) from None
        try:
            _send_next(batch, workflows, View(Observation("queued")))
        except SchedulerError as error:
            if not any(submission.id for submission in workflows):
                raise
            log.warning(str(error))
        ids = [submission.id for submission in workflows if submission.id]
        if len(ids) < len(workflows):
            log.warning(_not_sent_yet(len(workflows) - len(ids)))
        log.info("workflows: " + ", ".join([*ids[:LISTED], "..."] if len(workflows) > LISTED else ids))
        return Receipt()

    def poll(self, batch: Batch, downloaded: dict[int, Observation]) -> View:
        if not (batch.folder / "sent").exists():
            return View(Observation("new"))
        state = View(Observation("queued"), dict(downloaded))
        cancelled, pending = batch.cancelled(), 0
        for submission in sending.settled(batch):
            if downloaded.keys() >= set(submission.jobs):
                continue
            if submission.id:
                self._query(batch, submission.id, submission.jobs, state)
            elif submission.unsent and _is_cancelled(batch, submission, cancelled):
                state.jobs |= dict.fromkeys(submission.jobs, Observation("cancelled"))
            else:
                pending += 1
            state.unsent |= submission.unsent or submission.unrecorded
        if pending:
            state.notes.append(_not_sent_yet(pending))
        return state

    def send_more(self, batch: Batch, state: View) -> None:
        workflows = sending.settled(batch)
        sending.record(batch, workflows)
        _send_next(batch, workflows, state)

    def _query(self, batch: Batch, workflow_id: str, jobs: list[int], state: View) -> None:
        """Ask OSMO about one workflow, and store the states of its jobs in `state`."""
        response = client.ask("workflow", "query", workflow_id, "-t", "json")
        groups = {task["name"]: group["tasks"] for group in response.get("groups") or () for task in group["tasks"]}
        for job in jobs:
            lead = workflow.lead_name(job)
            state.jobs[job] = _of_group(groups.get(lead, [{"name": lead, "status": response["status"]}]))
        granted_seconds = response.get("exec_timeout")
        if granted_seconds and granted_seconds < sending.planned(batch).exec_timeout:
            note = f"the pool stops runs after {granted_seconds:g} s; lower osmo.exec_timeout to keep partial results"
            state.notes.append(note)

    def download(self, batch: Batch, job: int, folder: Path) -> None:
        url = workflow.batch_url(batch, workflow.options(batch), f"out/{job}")
        client.call("data", "download", url, str(folder), timeout=None)

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        """Cancel each workflow that has no other unfinished job. OSMO cannot cancel part of a workflow."""
        workflows = sending.settled(batch)
        cancelled_or_done = {*jobs, *remote.fetched(batch)}
        kept = []
        sending.record(batch, workflows)
        for submission in workflows:
            if submission.id and not set(jobs).isdisjoint(submission.jobs):
                if cancelled_or_done >= set(submission.jobs):
                    client.cancel(submission.id)
                else:
                    kept.append(submission)
        if not whole:
            control = workflow.batch_url(batch, workflow.options(batch), "control")
            client.upload(control, batch.folder / "cancelled.json")
        if kept:
            log.warning(f"OSMO cancels only whole workflows, as `htsweep cancel {kept[0].id}` would")
        return set(jobs).difference(*(submission.jobs for submission in kept))

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        return {submission.id: submission.jobs for submission in sending.recorded(batch) if submission.id}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        return "OSMO returns a run's logs when it ends.\n" if stream == "out" else None

    def examine(self, batch: Batch) -> Iterator[Finding]:
        try:
            config = workflow.options(batch)
            client.check_bucket(config.bucket)
            yield Finding("ok", f"{config.bucket} can be read and written")
            with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
                file.write(self.render(batch)["workflow-0.yaml"])
                file.flush()
                client.call("workflow", "validate", file.name, *sending.placement(config))
            yield Finding("ok", "OSMO accepts the workflow")
        except HtsweepError as error:
            fix = "fix `osmo` in htsweep.yaml, or log in" if "doctor" in error.hint else error.hint
            yield Finding("error", str(error), fix)
