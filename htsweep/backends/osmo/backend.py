"""Sending and following a batch's workflows. Submitting is not idempotent in OSMO, so each is claimed first."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from htsweep.backends import remote
from htsweep.backends.base import Observation, View
from htsweep.backends.osmo import client, workflow
from htsweep.errors import Finding, HtsweepError, NoAnswer, SchedulerError
from htsweep.files import read_record, write_record
from htsweep.progress import bar, log
from htsweep.store import owner
from htsweep.store.batch import Batch
from htsweep.units import plural
from htsweep.values import LIVE


def observation(task: dict[str, Any]) -> Observation:
    """A status is final if it is COMPLETED or starts with FAILED, known or not."""
    status, code, message = task["status"], task.get("exit_code"), task.get("failure_message") or ""
    start = task.get("start_time")
    since = datetime.fromisoformat(start[:19]).replace(tzinfo=timezone.utc).timestamp() if start else 0
    starts = task.get("retry_id", 0) + bool(start or code is not None)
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


def _plan(batch: Batch) -> list[dict[str, Any]]:
    """Each workflow's name, jobs and file, and its id if it is known to have arrived."""
    planned = (read_record(batch.folder / workflow.PLAN) or {"workflows": []})["workflows"]
    return [
        one | {"index": index, "file": str(batch.folder / f"workflow-{index}.yaml")}
        | {"id": (read_record(batch.folder / "sent" / f"{index}.json") or {}).get("id")}
        for index, one in enumerate(planned)
    ]  # fmt: skip


def _placement(given: workflow.Options) -> list[str]:
    return ["--pool", given.pool] * bool(given.pool)


def _claims(batch: Batch, one: dict[str, Any]) -> list[Path]:
    return list(batch.folder.glob(f"sent/{one['index']}-*"))


def _arrived(batch: Batch, one: dict[str, Any], found: str | None) -> None:
    if found:
        one["id"] = found
        write_record(batch.folder / "sent" / f"{one['index']}.json", {"id": found})


def _send(batch: Batch, one: dict[str, Any], tries: int) -> None:
    """Submit a workflow that `tries` earlier claims did not get through, unless another command is doing so."""
    given, claim = workflow.options(batch), batch.folder / "sent" / f"{one['index']}-{tries}"
    draft = claim.with_name(f".{os.urandom(6).hex()}")
    owner.claim(draft)
    (draft / "taken").touch()  # so that the folder cannot be renamed over once its owner has let go
    try:
        draft.rename(claim)
    except OSError:
        return shutil.rmtree(draft)
    flags = [*_placement(given), *["--priority", given.priority.upper()] * bool(given.priority)]
    try:
        _arrived(batch, one, client.ask("workflow", "submit", one["file"], "-t", "json", *flags, owning=claim)["name"])
    except NoAnswer as problem:
        try:
            _arrived(batch, one, client.find(one["name"]))
        except SchedulerError:
            raise problem from None
        if not one["id"]:
            raise
    finally:
        owner.release(claim)


def _reattach(batch: Batch, plan: list[dict[str, Any]]) -> None:
    """Settle what became of earlier tries. One that is still going on gets no count of tries, and is left alone."""
    for one in plan:
        claims = _claims(batch, one)
        if not one["id"] and not any(map(owner.alive, claims)):
            _arrived(batch, one, client.find(one["name"]) if claims else None)
            one["tries"] = len(claims)


def _advance(batch: Batch, plan: list[dict[str, Any]], view: View) -> None:
    """Send the next workflows, as far as max_parallel allows, which OSMO has no key for."""
    cancelled, limit = batch.cancelled(), batch.settings.max_parallel or len(batch.jobs)
    under_way = (job for one in plan if one["id"] or "tries" not in one for job in one["jobs"])
    live = sum(view.jobs.get(job, view.others).state in LIVE for job in under_way)
    for one in [one for one in plan if not one["id"] and "tries" in one]:
        if all(run.number in cancelled for job in one["jobs"] for run in batch.jobs[job]):
            view.jobs |= dict.fromkeys(one["jobs"], Observation("cancelled"))
        elif live + len(one["jobs"]) <= limit:
            _send(batch, one, one["tries"])
            live += len(one["jobs"])
        else:
            live = limit  # later ones wait their turn too


def _waiting(plan: list[dict[str, Any]], view: View) -> list[str]:
    count = sum(not one["id"] and one["jobs"][0] not in view.jobs for one in plan)
    return [f"{plural(count, 'workflow')} not sent yet; each `htsweep status`, or `status --wait`, sends more"] * bool(
        count
    )


class Osmo(remote.Remote):
    def render(self, batch: Batch) -> dict[str, str]:
        return workflow.render(batch)

    def submit(self, batch: Batch) -> dict[str, Any]:
        given, plan, view = workflow.options(batch), _plan(batch), View(Observation("queued"))
        try:
            client.check_bucket(given.bucket)
            for one in bar(plan, what="validating", unit="workflow"):
                client.call("workflow", "validate", one["file"], *_placement(given))
            for file in remote.shared_files(batch):
                client.upload(workflow.file_url(given, file.name), batch.project.root / file.path, once=True)
            for job, runs in enumerate(batch.jobs):
                if source := batch.source(runs[0]):
                    client.upload(workflow.batch_url(batch, given, f"source/{job}"), source)
            client.upload(workflow.batch_url(batch, given, "control"), batch.folder / "cancelled.json")
        except NoAnswer as problem:  # no workflow has been sent, so this is a plain refusal
            raise SchedulerError(str(problem), problem.hint) from None
        _reattach(batch, plan)
        try:
            _advance(batch, plan, view)
        except SchedulerError as problem:
            if not any(one["id"] for one in plan):
                raise
            log.warning(str(problem))
        for note in _waiting(plan, view):
            log.warning(note)
        log.info("workflows: " + ", ".join([one["id"] for one in plan if one["id"]][:5]) + ", ..." * (len(plan) > 5))
        return {}

    def poll(self, batch: Batch, ended: dict[int, Observation], act: bool) -> View:
        plan, view = _plan(batch), View(Observation("queued"), dict(ended))
        if not (batch.folder / "sent").exists():
            return View(Observation("new"))
        if act:
            _reattach(batch, plan)
        for one in plan:
            if one["id"] and not ended.keys() >= set(one["jobs"]):
                self._query(batch, one, view)
        try:
            if act:
                _advance(batch, plan, view)
        except SchedulerError as problem:
            view.notes.append(str(problem))
        view.notes += _waiting(plan, view)
        return view

    def _query(self, batch: Batch, one: dict[str, Any], view: View) -> None:
        answer = client.ask("workflow", "query", one["id"], "-t", "json")
        groups = {task["name"]: group["tasks"] for group in answer.get("groups") or () for task in group["tasks"]}
        for job in one["jobs"]:
            tasks = groups.get(workflow.lead_name(job), [{"name": workflow.lead_name(job), "status": answer["status"]}])
            seen = [observation(task) for task in sorted(tasks, key=lambda task: task["name"])]
            # A lead that was stopped because a companion failed has no exit code of its own.
            ended_by = next((other for other in seen if other.exit_code), seen[0]) if seen[0].failure else seen[0]
            unfinished = seen[0].state not in LIVE and any(other.state in LIVE for other in seen)
            view.jobs[job] = seen[0]._replace(state="running") if unfinished else ended_by
        asked = (read_record(batch.folder / workflow.PLAN) or {})["exec_timeout"]
        if (granted := answer.get("exec_timeout") or asked) < asked:
            view.notes.append(
                f"the pool ends runs after {granted:g} s; lower osmo.exec_timeout to keep partial results"
            )

    def download(self, batch: Batch, job: int, folder: Path) -> None:
        url = workflow.batch_url(batch, workflow.options(batch), f"out/{job}")
        client.call("data", "download", url, str(folder), timeout=None)

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        plan, doomed = _plan(batch), {*jobs, *self._ended(batch)}
        _reattach(batch, plan)
        touched = [one for one in plan if one["id"] and not set(jobs).isdisjoint(one["jobs"])]
        for one in touched:
            if doomed >= set(one["jobs"]):
                client.cancel(one["id"])
        if not whole:
            client.upload(
                workflow.batch_url(batch, workflow.options(batch), "control"), batch.folder / "cancelled.json"
            )
        shared = [one for one in touched if not doomed >= set(one["jobs"])]
        if shared:
            log.warning(f"OSMO cancels only whole workflows, as `htsweep cancel {shared[0]['id']}` would")
        return set(jobs).difference(*(one["jobs"] for one in shared))

    def aliases(self, batch: Batch) -> dict[str, list[int]]:
        return {one["id"]: one["jobs"] for one in _plan(batch) if one["id"]}

    def tail(self, batch: Batch, job: int, stream: str) -> str | None:
        return "OSMO returns a run's logs when it ends." if stream == "out" else None

    def examine(self, batch: Batch) -> Iterator[Finding]:
        try:
            given = workflow.options(batch)
            client.check_bucket(given.bucket)
            yield Finding("ok", f"{given.bucket} can be read and written")
            with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
                file.write(self.render(batch)["workflow-0.yaml"])
                file.flush()
                client.call("workflow", "validate", file.name, *_placement(given))
            yield Finding("ok", "OSMO accepts the workflow")
        except HtsweepError as problem:
            yield Finding(
                "error",
                str(problem),
                "mend `osmo` in htsweep.yaml, or log in" if "doctor" in problem.hint else problem.hint,
            )
