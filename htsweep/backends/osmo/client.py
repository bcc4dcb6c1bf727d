"""Calls to the `osmo` command, and submitting each workflow exactly once.

The command prints errors to stdout, and some of its subcommands exit with 0 on failure. OSMO accepts the same
workflow twice, so each attempt to submit one is first claimed in the batch's sent/ folder.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.backends import run_tool
from htsweep.backends.osmo import workflow
from htsweep.model.errors import SchedulerError, SchedulerNoAnswer
from htsweep.store import lease, records
from htsweep.store.batch import Batch

UNREACHABLE, BUSY = 10, 75  # exit statuses of `osmo`
MAX_TRIES = 3
MISSING_HINT = "install OSMO's CLI, and log in"
TIMEOUT = 90  # seconds; the requests that `osmo` makes time out after 60


def call(*arguments: str, timeout: float | None = TIMEOUT, lease_folder: Path | None = None) -> str:
    """Run `osmo` and return its stdout. Retry after a temporary error, except for a submission (`lease_folder`)."""
    for attempt in range(1, MAX_TRIES + 1):
        status, out, err = run_tool.run(["osmo", *arguments], timeout, MISSING_HINT, lease_folder=lease_folder)
        if status not in (UNREACHABLE, BUSY) or lease_folder or attempt == MAX_TRIES:
            break
        time.sleep(attempt / 2)
    if status:
        message = " ".join((out.strip() or err.strip()).split())[-500:]
        error_type = SchedulerError if status in (1, 2, BUSY) else SchedulerNoAnswer
        hint = "`htsweep doctor --backend osmo` checks the set-up"
        raise error_type(f"osmo {' '.join(arguments[:2])} failed: {message}", hint)
    return out


def call_json(*arguments: str, lease_folder: Path | None = None) -> Any:
    """Run `osmo` and return the JSON object in its output."""
    output = call(*arguments, lease_folder=lease_folder)
    try:
        return json.JSONDecoder().raw_decode(output[max(output.find("{"), 0) :])[0]
    except ValueError:
        raise SchedulerNoAnswer(f"osmo {' '.join(arguments[:2])} answered {output[:200]!r}") from None


def check_bucket(url: str) -> None:
    for access in ("READ", "WRITE"):
        response = call_json("data", "check", url, "-a", access)
        if response.get("status") != "pass":
            hint = "store the bucket's key with `osmo credential set`"
            raise SchedulerError(f"no {access.lower()} access to {url}: {response.get('error')}", hint)


def upload(url: str, path: Path, *, skip_if_present: bool = False) -> None:
    listed = call("data", "list", url, "-r", "--no-pager") if skip_if_present else ""
    if not any(line.endswith(f"/{path.name}") for line in listed.splitlines()):
        call("data", "upload", url, str(path), timeout=None)


def _find_workflow_id(name: str) -> str | None:
    """Return the id of the workflow submitted under this name. OSMO lists failed validations too; ignore those."""
    listed = call_json("workflow", "list", "-t", "json", "--name", name, "--count", "100")["workflows"]
    ids = (entry["name"] for entry in listed if entry["status"] != "FAILED_SUBMISSION")
    return next((workflow_id for workflow_id in ids if workflow_id.rpartition("-")[0] == name), None)


def cancel_workflow(workflow_id: str) -> None:
    output = call("workflow", "cancel", workflow_id, "-t", "json")
    if "cancelation failed" in output:
        status = call_json("workflow", "query", workflow_id, "-t", "json")["status"]
        if status != "COMPLETED" and not status.startswith("FAILED"):
            raise SchedulerError(output.strip(), "try again, or use `osmo workflow cancel --force`")


@dataclass
class WorkflowReceipt:
    """The record that OSMO accepted a workflow."""

    id: str


@dataclass
class WorkflowSubmission:
    """One workflow of a batch, and how far its submission has got."""

    index: int
    name: str
    jobs: list[int]
    file: str
    id: str | None  # set once OSMO is known to have accepted the workflow
    unrecorded: bool = False  # the id came from OSMO and is not in our records yet
    needs_submit: bool = False  # OSMO certainly does not have it, and no other command is submitting it
    tries: int = 0


def read_plan(batch: Batch) -> workflow.WorkflowPlan:
    return records.read(batch.folder / workflow.PLAN_FILE, workflow.WorkflowPlan) or workflow.WorkflowPlan(0, [])


def read_submissions(batch: Batch) -> list[WorkflowSubmission]:
    """Return the batch's workflows according to our records alone."""
    workflows = []
    for index, entry in enumerate(read_plan(batch).workflows):
        receipt = records.read(batch.folder / "sent" / f"{index}.json", WorkflowReceipt)
        file = str(batch.folder / f"workflow-{index}.yaml")
        workflows.append(WorkflowSubmission(index, entry.name, entry.jobs, file, receipt.id if receipt else None))
    return workflows


def resolve_submissions(batch: Batch) -> list[WorkflowSubmission]:
    """Return the batch's workflows, asking OSMO about each attempt with no recorded result. Write nothing."""
    workflows = read_submissions(batch)
    for submission in workflows:
        if submission.id:
            continue
        claims = list(batch.folder.glob(f"sent/{submission.index}-*"))
        if not any(map(lease.is_held, claims)):
            submission.id = _find_workflow_id(submission.name) if claims else None
            submission.unrecorded = bool(submission.id)
            submission.needs_submit = not submission.id
            submission.tries = len(claims)
    return workflows


def write_receipts(batch: Batch, workflows: Iterable[WorkflowSubmission]) -> None:
    for submission in workflows:
        if submission.id and submission.unrecorded:
            records.write(batch.folder / "sent" / f"{submission.index}.json", WorkflowReceipt(submission.id))


def pool_flags(config: workflow.OsmoOptions) -> list[str]:
    return ["--pool", config.pool] if config.pool else []


def submit_workflow(batch: Batch, submission: WorkflowSubmission) -> None:
    """Submit a pending workflow, unless another command has already claimed this attempt."""
    config, claim = workflow.read_options(batch), batch.folder / "sent" / f"{submission.index}-{submission.tries}"
    draft = claim.with_name(f".{os.urandom(6).hex()}")
    lease.acquire(draft)
    (draft / "taken").touch()  # a rename cannot replace a non-empty folder, so the claim outlasts the lease
    try:
        draft.rename(claim)
    except OSError:
        shutil.rmtree(draft)
        return
    flags = pool_flags(config)
    if config.priority:
        flags += ["--priority", config.priority.upper()]
    try:
        try:
            response = call_json("workflow", "submit", submission.file, "-t", "json", *flags, lease_folder=claim)
            submission.id = response["name"]
        except SchedulerNoAnswer as no_answer:
            submission.id = _find_after_no_answer(submission, no_answer)
        submission.unrecorded = True
        write_receipts(batch, [submission])
    finally:
        lease.release(claim)


def _find_after_no_answer(submission: WorkflowSubmission, no_answer: SchedulerNoAnswer) -> str:
    """Return the id of a workflow whose submission got no answer, or raise `no_answer` if OSMO does not list it."""
    try:
        workflow_id = _find_workflow_id(submission.name)
    except SchedulerError:
        raise no_answer from None
    if not workflow_id:
        raise no_answer
    return workflow_id
