"""Submitting each workflow exactly once. OSMO accepts duplicates, so each attempt is first claimed in sent/."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from htsweep.backends.osmo import client, workflow
from htsweep.errors import SchedulerError, SchedulerNoAnswer
from htsweep.store import owner, records
from htsweep.store.batch import Batch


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
        if not any(map(owner.is_held, claims)):
            submission.id = client.find_workflow_id(submission.name) if claims else None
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
    owner.acquire(draft)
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
            response = client.call_json("workflow", "submit", submission.file, "-t", "json", *flags, lease_folder=claim)
            submission.id = response["name"]
        except SchedulerNoAnswer as no_answer:
            submission.id = _find_after_no_answer(submission, no_answer)
        submission.unrecorded = True
        write_receipts(batch, [submission])
    finally:
        owner.release(claim)


def _find_after_no_answer(submission: WorkflowSubmission, no_answer: SchedulerNoAnswer) -> str:
    """Return the id of a workflow whose submission got no answer, or raise `no_answer` if OSMO does not list it."""
    try:
        workflow_id = client.find_workflow_id(submission.name)
    except SchedulerError:
        raise no_answer from None
    if not workflow_id:
        raise no_answer
    return workflow_id
