"""Sending a workflow once. Submitting is not idempotent in OSMO, so each try is claimed first, in the folder sent/."""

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
    id: str


@dataclass
class Workflow:
    index: int
    name: str
    jobs: list[int]
    file: str
    id: str | None  # if it is known to have arrived
    unrecorded: bool = False  # OSMO knew the id, and our records did not
    unsent: bool = False  # it has certainly not arrived, and nobody is sending it
    tries: int = 0


def planned(batch: Batch) -> workflow.Workflows:
    return records.read(batch.folder / workflow.PLAN, workflow.Workflows) or workflow.Workflows(0, [])


def recorded(batch: Batch) -> list[Workflow]:
    found = []
    for index, one in enumerate(planned(batch).workflows):
        arrived = records.read(batch.folder / "sent" / f"{index}.json", Arrived)
        file = str(batch.folder / f"workflow-{index}.yaml")
        found.append(Workflow(index, one.name, one.jobs, file, arrived.id if arrived else None))
    return found


def settled(batch: Batch) -> list[Workflow]:
    """The workflows, with OSMO asked about each try whose end is not on record. It writes nothing."""
    workflows = recorded(batch)
    for one in workflows:
        if one.id:
            continue
        claims = list(batch.folder.glob(f"sent/{one.index}-*"))
        if not any(map(owner.alive, claims)):
            one.id = client.find(one.name) if claims else None
            one.unrecorded, one.unsent, one.tries = bool(one.id), not one.id, len(claims)
    return workflows


def record(batch: Batch, workflows: Iterable[Workflow]) -> None:
    for one in workflows:
        if one.id and one.unrecorded:
            records.write(batch.folder / "sent" / f"{one.index}.json", Arrived(one.id))


def placement(given: workflow.Options) -> list[str]:
    return ["--pool", given.pool] if given.pool else []


def send(batch: Batch, one: Workflow) -> None:
    """Submit an unsent workflow, unless another command has begun to."""
    given, claim = workflow.options(batch), batch.folder / "sent" / f"{one.index}-{one.tries}"
    draft = claim.with_name(f".{os.urandom(6).hex()}")
    owner.claim(draft)
    (draft / "taken").touch()  # so that the folder cannot be renamed over once its owner has let go
    try:
        draft.rename(claim)
    except OSError:
        shutil.rmtree(draft)
        return
    flags = placement(given)
    if given.priority:
        flags += ["--priority", given.priority.upper()]
    try:
        try:
            one.id = client.ask("workflow", "submit", one.file, "-t", "json", *flags, owning=claim)["name"]
        except NoAnswer as silence:
            one.id = _after_silence(one, silence)
        one.unrecorded = True
        record(batch, [one])
    finally:
        owner.release(claim)


def _after_silence(one: Workflow, silence: NoAnswer) -> str:
    try:
        found = client.find(one.name)
    except SchedulerError:
        raise silence from None
    if not found:
        raise silence
    return found
