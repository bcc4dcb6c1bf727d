"""Following a batch's workflows, and sending them as `max_parallel` allows, which OSMO has no key for."""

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

LISTED = 5


def observation(task: dict[str, Any]) -> Observation:
    """A status is final if it is COMPLETED or starts with FAILED, known or not."""
    status, code, message = task["status"], task.get("exit_code"), task.get("failure_message") or ""
    start = task.get("start_time")
    since = datetime.fromisoformat(start[:19]).replace(tzinfo=timezone.utc).timestamp() if start else 0
    starts = task.get("retry_id", 0)
    if start or code is not None:
        starts += 1
    seen = Observation("queued", starts=starts, machine=task.get("node_name") or "", since=since)
    if status == "COMPLETED":
        return seen._replace(state="done", exit_code=0, starts=max(starts, 1))
    if not status.startswith("FAILED"):
        return seen._replace(state="running" if status == "RUNNING" else "queued")
    if status == "FAILED" and code in range(1, 256):
        return seen._replace(state="done", exit_code=code, detail=message)
    detail = " ".join(filter(None, [status, code and f"(code {code})", message]))
    if status == "FAILED_CANCELED":
        return seen._replace(state="cancelled", detail=detail)
    return seen._replace(
        state="failed", failure="timeout" if status == "FAILED_EXEC_TIMEOUT" else "infrastructure", detail=detail
    )


def _of_group(tasks: list[dict[str, Any]]) -> Observation:
    """A job has ended once all its tasks have. A lead that a companion's failure stopped has no exit code itself."""
    lead, *others = [observation(task) for task in sorted(tasks, key=lambda task: task["name"])]
    if lead.state not in LIVE and any(other.state in LIVE for other in others):
        return lead._replace(state="running")
    if lead.failure:
        return next((one for one in (lead, *others) if one.exit_code), lead)
    return lead


def _is_cancelled(batch: Batch, one: Workflow, cancelled: set[int]) -> bool:
    return all(run.number in cancelled for job in one.jobs for run in batch.jobs[job])


def _send_next(batch: Batch, workflows: list[Workflow], view: View) -> None:
    """In their order, for as long as there is room."""
    room, cancelled = batch.settings.max_parallel or len(batch.jobs), batch.cancelled()
    room -= sum(view.of(job).state in LIVE for one in workflows if not one.unsent for job in one.jobs)
    for one in workflows:
        if one.unsent and not _is_cancelled(batch, one, cancelled):
            room -= len(one.jobs)
            if room < 0:
                return
            sending.send(batch, one)


def _not_sent_yet(count: int) -> str:
    return f"{plural(count, 'workflow')} not sent yet; each `htsweep status`, or `status --wait`, sends more"


def _upload(batch: Batch, workflows: list[Workflow]) -> None:
    given = workflow.options(batch)
    client.check_bucket(given.bucket)
    for one in bar(workflows, what="validating", unit="workflow"):
        client.call("workflow", "validate", one.file, *sending.placement(given))
    for file in remote.shared_files(batch):
        client.upload(workflow.file_url(given, file.name), batch.project.root / file.path, once=True)
    for job in range(len(batch.jobs)):
        for path in batch.own_files(job):
            client.upload(workflow.batch_url(batch, given, f"source/{job}"), path)
    client.upload(workflow.batch_url(batch, given, "control"), batch.folder / "cancelled.json")


class Osmo(remote.Remote):
    section = "osmo"

    def render(self, batch: Batch) -> dict[str, str]:
        return workflow.render(batch)

    def submit(self, batch: Batch) -> Receipt:
        workflows = sending.settled(batch)
        try:
            _upload(batch, workflows)
        except NoAnswer as problem:  # no workflow has been sent, so this is a plain refusal
            raise SchedulerError(str(problem), problem.hint) from None
        try:
            _send_next(batch, workflows, View(Observation("queued")))
        except SchedulerError as problem:
            if not any(one.id for one in workflows):
                raise
            log.warning(str(problem))
        ids = [one.id for one in workflows if one.id]
        if len(ids) < len(workflows):
            log.warning(_not_sent_yet(len(workflows) - len(ids)))
        log.info("workflows: " + ", ".join([*ids[:LISTED], "..."] if len(workflows) > LISTED else ids))
        return Receipt()

    def poll(self, batch: Batch, ended: dict[int, Observation]) -> View:
        if not (batch.folder / "sent").exists():
            return View(Observation("new"))
        view, cancelled, waiting = View(Observation("queued"), dict(ended)), batch.cancelled(), 0
        for one in sending.settled(batch):
            if ended.keys() >= set(one.jobs):
                continue
            if one.id:
                self._query(batch, one.id, one.jobs, view)
            elif one.unsent and _is_cancelled(batch, one, cancelled):
                view.jobs |= dict.fromkeys(one.jobs, Observation("cancelled"))
            else:
                waiting += 1
            view.unsent |= one.unsent or one.unrecorded
        if waiting:
            view.notes.append(_not_sent_yet(waiting))
        return view

    def send_more(self, batch: Batch, view: View) -> None:
        workflows = sending.settled(batch)
        sending.record(batch, workflows)
        _send_next(batch, workflows, view)

    def _query(self, batch: Batch, name: str, jobs: list[int], view: View) -> None:
        answer = client.ask("workflow", "query", name, "-t", "json")
        groups = {task["name"]: group["tasks"] for group in answer.get("groups") or () for task in group["tasks"]}
        for job in jobs:
            lead = workflow.lead_name(job)
            view.jobs[job] = _of_group(groups.get(lead, [{"name": lead, "status": answer["status"]}]))
        granted = answer.get("exec_timeout")
        if granted and granted < sending.planned(batch).exec_timeout:
            note = f"the pool ends runs after {granted:g} s; lower osmo.exec_timeout to keep partial results"
            view.notes.append(note)

    def download(self, batch: Batch, job: int, folder: Path) -> None:
        url = workflow.batch_url(batch, workflow.options(batch), f"out/{job}")
        client.call("data", "download", url, str(folder), timeout=None)

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        workflows, doomed, spared = sending.settled(batch), {*jobs, *remote.fetched(batch)}, []
        sending.record(batch, workflows)
        for one in workflows:
            if one.id and not set(jobs).isdisjoint(one.jobs):
                if doomed >= set(one.jobs):
                    client.cancel(one.id)
                else:
                    spared.append(one)
        if not whole:
            control = workflow.batch_url(batch, workflow.options(batch), "control")
            client.upload(control, batch.folder / "cancelled.json")
        if spared:
            log.warning(f"OSMO cancels only whole workflows, as `htsweep cancel {spared[0].id}` would")
        return set(jobs).difference(*(one.jobs for one in spared))

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        return {one.id: one.jobs for one in sending.recorded(batch) if one.id}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        return "OSMO returns a run's logs when it ends.\n" if stream == "out" else None

    def examine(self, batch: Batch) -> Iterator[Finding]:
        try:
            given = workflow.options(batch)
            client.check_bucket(given.bucket)
            yield Finding("ok", f"{given.bucket} can be read and written")
            with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
                file.write(self.render(batch)["workflow-0.yaml"])
                file.flush()
                client.call("workflow", "validate", file.name, *sending.placement(given))
            yield Finding("ok", "OSMO accepts the workflow")
        except HtsweepError as problem:
            fix = "mend `osmo` in htsweep.yaml, or log in" if "doctor" in problem.hint else problem.hint
            yield Finding("error", str(problem), fix)
