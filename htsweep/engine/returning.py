"""Encoding the result of an API call on a host, and rebuilding it here. The batches come from the mirror."""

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
    """The result of an API call, as plain values."""

    kind: str
    sweep: str
    runs: list[Frozen]
    unsent: list[Run]
    notes: list[str]
    searching: bool
    numbers: list[int] = field(default_factory=list)  # of the submitted batches, or of the cancelled runs
    more: dict[str, Any] = field(default_factory=dict)  # the other fields of the result


def of(value: Sent | Status | Collected | tuple[Status, list[RunStatus]], dry_run: bool) -> Returned:
    """Encode the result of an API call, on the host."""
    if isinstance(value, Status):
        return _of_status("status", value)
    if isinstance(value, tuple):
        return replace(_of_status("cancel", value[0]), numbers=[item.run.number for item in value[1]])
    if isinstance(value, Collected):
        names = [attribute.name for attribute in fields(value) if attribute.name != "status"]
        plain = {name: getattr(value, name) for name in names}
        return replace(_of_status("collect", value.status), more=plain)
    status = submitted(value.survey)
    extra = {"count": value.count, "finished": value.finished, "refused": value.refused, "searches": value.searches}
    if dry_run:  # the batches of a dry run are not stored
        return replace(_of_status("send", replace(status, runs=[])), more=extra)
    return replace(_of_status("send", status), numbers=[batch.number for batch in value.batches], more=extra)


def _of_status(kind: str, status: Status) -> Returned:
    snapshots = [bundles.frozen(item) for item in status.runs if item.batch]
    unsubmitted = [item.run for item in status.runs if not item.batch]
    return Returned(kind, status.sweep, snapshots, unsubmitted, status.notes, status.searching)


@dataclass(repr=False)
class _SentThere(Sent):
    """A `Sent` whose `count` and `finished` were computed on the host."""

    told: dict[str, Any] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.told["count"]

    @property
    def finished(self) -> bool:
        return self.told["finished"]


def rebuilt(remote: Remote, answer: Any) -> Any:
    """Rebuild the result of an API call from the host's answer. For `collect`, also download the files."""
    result = messages.as_a(Returned, answer)
    status = _status(remote, result)
    if result.kind == "cancel":
        return status, status.select(result.numbers)
    if result.kind == "collect":
        if result.runs:
            fetching.fetch(remote, f"results/{result.sweep}")
        plain: dict[str, Any] = {}
        for name, value in result.more.items():
            plain[name] = list(map(tuple, value)) if isinstance(value, list) else value  # JSON has no tuples
        return Collected(status, **plain)
    if result.kind == "send":
        return _sent(status, result)
    return status


def _status(remote: Remote, result: Returned) -> Status:
    store, runs = Store.of(remote.project, result.sweep), list(map(RunStatus, result.unsent))
    if result.runs:
        store = mirror.status_of(remote, result.sweep).store
        runs += bundles.thawed(store, result.runs)
    runs.sort(key=lambda item: item.run.number)
    return Status(store, runs, result.notes, searching=result.searching)


def _sent(status: Status, result: Returned) -> Sent:
    batches = [batch for batch in status.store.batches() if batch.number in result.numbers]
    sweep_state = Survey(status.store, {item.run.key: item for item in status.runs}, notes=result.notes)
    requested = [(run.command, run.seed) for batch in batches for run in batch.runs]
    plain = {name: result.more[name] for name in ("refused", "searches")}
    tracker = Tracker([status.store], write=False)
    return _SentThere(tracker, sweep_state, batches, asked=requested, told=result.more, **plain)
