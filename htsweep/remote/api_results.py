"""Encoding the result of an API call on a host, and rebuilding it here. The batches come from the mirror."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

from htsweep.engine.files import read_bundle
from htsweep.engine.files.collect import Collected
from htsweep.engine.files.read_bundle import RunSnapshot
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import SweepState, Tracker
from htsweep.engine.submit.dispatch import Sent
from htsweep.model.values import Run
from htsweep.remote import download, protocol
from htsweep.remote.client import RemoteProject
from htsweep.run_status import RunStatus
from htsweep.store.sweep_folder import Store


@dataclass
class RemoteResult:
    """The result of an API call, as plain values."""

    kind: str
    sweep: str
    runs: list[RunSnapshot]
    unsent: list[Run]
    notes: list[str]
    searching: bool
    numbers: list[int] = field(default_factory=list)  # of the submitted batches, or of the cancelled runs
    more: dict[str, Any] = field(default_factory=dict)  # the other fields of the result


def encode_result(value: Sent | Status | Collected | tuple[Status, list[RunStatus]], dry_run: bool) -> RemoteResult:
    """Encode the result of an API call, on the host."""
    if isinstance(value, Status):
        return _encode_status("status", value)
    if isinstance(value, tuple):
        return replace(_encode_status("cancel", value[0]), numbers=[item.run.number for item in value[1]])
    if isinstance(value, Collected):
        names = [attribute.name for attribute in fields(value) if attribute.name != "status"]
        plain = {name: getattr(value, name) for name in names}
        return replace(_encode_status("collect", value.status), more=plain)
    status = submitted_status(value.survey)
    extra = {"count": value.count, "finished": value.finished, "refused": value.refused, "searches": value.searches}
    if dry_run:  # the batches of a dry run are not stored
        return replace(_encode_status("send", replace(status, runs=[])), more=extra)
    return replace(_encode_status("send", status), numbers=[batch.number for batch in value.batches], more=extra)


def _encode_status(kind: str, status: Status) -> RemoteResult:
    snapshots = [read_bundle.to_snapshot(item) for item in status.runs if item.batch]
    unsubmitted = [item.run for item in status.runs if not item.batch]
    return RemoteResult(kind, status.sweep, snapshots, unsubmitted, status.notes, status.searching)


@dataclass(repr=False)
class _RemoteSent(Sent):
    """A `Sent` whose `count` and `finished` were computed on the host."""

    from_host: dict[str, Any] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.from_host["count"]

    @property
    def finished(self) -> bool:
        return self.from_host["finished"]


def decode_result(remote: RemoteProject, answer: Any) -> Any:
    """Rebuild the result of an API call from the host's answer. For `collect`, also download the files."""
    result = protocol.convert(RemoteResult, answer)
    status = _decode_status(remote, result)
    if result.kind == "cancel":
        return status, status.select(result.numbers)
    if result.kind == "collect":
        if result.runs:
            download.download_results(remote, f"results/{result.sweep}")
        plain: dict[str, Any] = {}
        for name, value in result.more.items():
            plain[name] = list(map(tuple, value)) if isinstance(value, list) else value  # JSON has no tuples
        return Collected(status, **plain)
    if result.kind == "send":
        return _decode_sent(status, result)
    return status


def _decode_status(remote: RemoteProject, result: RemoteResult) -> Status:
    store, runs = Store.for_sweep(remote.project, result.sweep), list(map(RunStatus, result.unsent))
    if result.runs:
        store = download.update_mirror(remote, result.sweep).store
        runs += read_bundle.from_snapshots(store, result.runs)
    runs.sort(key=lambda item: item.run.number)
    return Status(store, runs, result.notes, searching=result.searching)


def _decode_sent(status: Status, result: RemoteResult) -> Sent:
    batches = [batch for batch in status.store.batches() if batch.number in result.numbers]
    sweep_state = SweepState(status.store, {item.run.key: item for item in status.runs}, notes=result.notes)
    requested = [(run.command, run.seed) for batch in batches for run in batch.runs]
    plain = {name: result.more[name] for name in ("refused", "searches")}
    tracker = Tracker([status.store], write=False)
    return _RemoteSent(tracker, sweep_state, batches, asked=requested, from_host=result.more, **plain)
