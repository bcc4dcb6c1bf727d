"""Encoding the result of an API call on a host, and rebuilding it here. The batches come from the mirror."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

from htsweep.engine.files.collect import Collected
from htsweep.engine.state.snapshot import SweepSnapshot, restore_status, take_snapshot
from htsweep.engine.state.status import Status
from htsweep.engine.submit.dispatch import Sent
from htsweep.remote import download, mirror, protocol
from htsweep.remote.client import RemoteProject
from htsweep.run_status import RunStatus
from htsweep.store.sweep_folder import Store


@dataclass
class RemoteResult:
    """The result of an API call, as plain values."""

    kind: Literal["status", "cancel", "collect", "submit"]
    sweep: str
    snapshot: Optional[SweepSnapshot] = None
    numbers: list[int] = field(default_factory=list)  # of the submitted batches, or of the cancelled runs
    fields: dict[str, Any] = field(default_factory=dict)  # the other fields of the result


def encode_result(value: Sent | Status | Collected | tuple[Status, list[RunStatus]], dry_run: bool) -> RemoteResult:
    """Encode the result of an API call, on the host."""
    if isinstance(value, Sent):
        numbers = [] if dry_run else [batch.number for batch in value.batches]  # a dry run stores no batch
        fields = _pick(value, "count", "finished", "refused", "notes", "has_search", "search_is_active", "needs_login")
        return RemoteResult("submit", value.store.name, numbers=numbers, fields=fields)
    if isinstance(value, Collected):
        fields = _pick(value, "new", "total", "clashes", "problems", "omissions", "put_back", "moved")
        return RemoteResult("collect", value.status.sweep, take_snapshot(value.status), fields=fields)
    if isinstance(value, Status):
        return RemoteResult("status", value.sweep, take_snapshot(value))
    status, cancelled = value
    return RemoteResult("cancel", status.sweep, take_snapshot(status), [item.run.number for item in cancelled])


def _pick(value: object, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def decode_result(remote: RemoteProject, answer: Any) -> Any:
    """Rebuild the result of an API call from the host's answer. For `collect`, also download the files."""
    result = protocol.convert(RemoteResult, answer)
    has_batches = bool(result.snapshot.runs if result.snapshot else result.numbers)
    if has_batches:
        store = mirror.update_mirror(remote, result.sweep).store
    else:
        store = Store.for_sweep(remote.project, result.sweep)
    if not result.snapshot:
        return Sent(store, [batch for batch in store.batches() if batch.number in result.numbers], **result.fields)
    status = restore_status(result.snapshot, store)
    if result.kind == "cancel":
        return status, status.select(result.numbers)
    if result.kind == "collect":
        if has_batches:
            download.download_results(remote, f"results/{result.sweep}")
        for name in ("clashes", "problems", "omissions"):  # JSON has no tuples
            result.fields[name] = list(map(tuple, result.fields[name]))
        return Collected(status, **result.fields)
    return status
