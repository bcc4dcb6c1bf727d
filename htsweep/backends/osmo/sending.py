"""Submitting each workflow exactly once. OSMO accepts duplicates, so each attempt is first claimed in sent/."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from htsweep.backends.osmo import client, workflow
from htsweep.errors import NoAnswer, SchedulerError
from htsweep.store import owner, records
from htsweep.store.batch import Batch


@dataclass
class Arrived:
    """The record that OSMO accepted a workflow."""

    id: str


@dataclass
class Workflow:
    """One workflow of a batch, and how far its submission has got."""

    index: int
    name: str
    jobs: list[int]
    file: str
    id: str | None  # set once OSMO is known to have accepted the workflow
    unrecorded: bool = False  # the id came from OSMO and is not in our records yet
    unsent: bool = False  # OSMO certainly does not have it, and no other command is submitting it
    tries: int = 0


def planned(batch: Batch) -> workflow.Workflows:
    return records.read(batch.folder / workflow.PLAN, workflow.Workflows) or workflow.Workflows(0, [])


def recorded(batch: Batch) -> list[Workflow]:
    """Return the batch's workflows according to our records alone."""
    workflows = []
    for index, entry in enumerate(planned(batch).workflows):
        receipt = records.read(batch.folder / "sent" / f"{index}.json", Arrived)
        file = str(batch.folder / f"workflow-{index}.yaml")
        workflows.append(Workflow(index, entry.name, entry.jobs, file, receipt.id if receipt else None))
    return workflows


def settled(batch: Batch) -> list[Workflow]:
    """Return the batch's workflows, asking OSMO about each attempt with no recorded result. Write nothing."""
    workflows = recorded(batch)
    for submission in workflows:
        if submission.id:
            continue
        claims = list(batch.folder.glob(f"sent/{submission.index}-*"))
        if not any(map(owner.alive, claims)):
            submission.id = client.find(submission.name) if claims else None
            submission.unrecorded = bool(submission.id)
            submission.unsent = not submission.id
            submission.tries = len(claims)
    return workflows


def record(batch: Batch, workflows: Iterable[Workflow]) -> None:
    for submission in workflows:
        if submission.id and submission.unrecorded:
            records.write(batch.folder / "sent" / f"{submission.index}.json", Arrived(submission.id))


def placement(config: workflow.Options) -> list[str]:
    return ["--pool", config.pool] if config.pool else []


def send(batch: Batch, submission: Workflow) -> None:
    """Submit a pending workflow, unless another command has already claimed this attempt."""
    config, claim = workflow.options(batch), batch.folder / "sent" / f"{submission.index}-{submission.tries}"
    draft = claim.with_name(f".{os.urandom(6).hex()}")
    owner.claim(draft)
    (draft / "taken").touch()  # a rename cannot replace a non-empty folder, so the claim outlasts the lease
    try:
        draft.rename(claim)
    except OSError:
        shutil.rmtree(draft)
        return
    flags = placement(config)
    if config.priority:
        flags += ["--priority", config.priority.upper()]
    try:
        try:
            response = client.ask("workflow", "submit", submission.file, "-t", "json", *flags, owning=claim)
            submission.id = response["name"]
        except NoAnswer as no_answer:
            submission.id = _after_silence(submission, no_answer)
        submission.unrecorded = True
        record(batch, [submission])
    finally:
        owner.release(claim)


def _after_silence(submission: Workflow, no_answer: NoAnswer) -> str:
    """Return the id of a workflow whose submission got no answer, or raise `no_answer` if OSMO does not list it."""
    try:
        workflow_id = client.find(submission.name)
    except SchedulerError:
        raise no_answer from None
    if not workflow_id:
        raise no_answer
    return workflow_id
