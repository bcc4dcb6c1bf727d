"""What the API's functions return, on its way from a host. Batches stay behind, since the mirror has them."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

from htsweep.engine import bundles, fetching, mirror
from htsweep.engine.bundles import Frozen
from htsweep.engine.collecting import Collected
from htsweep.engine.dispatch import Sent
from htsweep.engine.status import Status, submitted
from htsweep.engine.tracker import Survey, Tracker
from htsweep.hosts import messages
from htsweep.hosts.remote import Remote
from htsweep.states import RunStatus
from htsweep.store.folder import Store
from htsweep.values import Run


@dataclass
class Returned:
    kind: str
    sweep: str
    runs: list[Frozen]
    unsent: list[Run]
    notes: list[str]
    searching: bool
    numbers: list[int] = field(default_factory=list)  # of the batches that were sent, or the runs that were cancelled
    more: dict[str, Any] = field(default_factory=dict)  # its plain fields


def of(value: Sent | Status | Collected | tuple[Status, list[RunStatus]], dry_run: bool) -> Returned:
    if isinstance(value, Status):
        return _of_status("status", value)
    if isinstance(value, tuple):
        return replace(_of_status("cancel", value[0]), numbers=[item.run.number for item in value[1]])
    if isinstance(value, Collected):
        plain = {one.name: getattr(value, one.name) for one in fields(value) if one.name != "status"}
        return replace(_of_status("collect", value.status), more=plain)
    status = submitted(value.survey)
    more = {"count": value.count, "finished": value.finished, "refused": value.refused, "searches": value.searches}
    if dry_run:  # its batches are on no record
        return replace(_of_status("send", replace(status, runs=[])), more=more)
    return replace(_of_status("send", status), numbers=[batch.number for batch in value.batches], more=more)


def _of_status(kind: str, status: Status) -> Returned:
    sent, unsent = [item for item in status.runs if item.batch], [item.run for item in status.runs if not item.batch]
    return Returned(kind, status.sweep, list(map(bundles.frozen, sent)), unsent, status.notes, status.searching)


@dataclass(repr=False)
class _SentThere(Sent):
    told: dict[str, Any] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.told["count"]

    @property
    def finished(self) -> bool:
        return self.told["finished"]


def rebuilt(remote: Remote, answer: Any) -> Any:
    found = messages.as_a(Returned, answer)
    status = _status(remote, found)
    if found.kind == "cancel":
        return status, status.select(found.numbers)
    if found.kind == "collect":
        if found.runs:
            fetching.fetch(remote, f"results/{found.sweep}")
        plain: Any = {name: list(map(tuple, one)) if isinstance(one, list) else one for name, one in found.more.items()}
        return Collected(status, **plain)
    if found.kind == "send":
        return _sent(status, found)
    return status


def _status(remote: Remote, found: Returned) -> Status:
    store, runs = Store.of(remote.project, found.sweep), list(map(RunStatus, found.unsent))
    if found.runs:
        store = mirror.status_of(remote, found.sweep).store
        runs += bundles.thawed(store, found.runs)
    return Status(store, sorted(runs, key=lambda item: item.run.number), found.notes, searching=found.searching)


def _sent(status: Status, found: Returned) -> Sent:
    batches = [batch for batch in status.store.batches() if batch.number in found.numbers]
    survey = Survey(status.store, {item.run.key: item for item in status.runs}, notes=found.notes)
    asked = [(run.command, run.seed) for batch in batches for run in batch.runs]
    plain = {name: found.more[name] for name in ("refused", "searches")}
    return _SentThere(Tracker([status.store], write=False), survey, batches, asked=asked, told=found.more, **plain)
