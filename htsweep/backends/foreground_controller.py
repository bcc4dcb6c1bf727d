"""The replacement for a controller job on backends that have none.

A waiting batch stays active for as long as the command that submitted it keeps running.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from htsweep.backends.base import Backend, BatchState, JobState
from htsweep.model.errors import CheckResult
from htsweep.store import lease
from htsweep.store.batch import Batch, Receipt

_LEASE_FOLDER = "attendant"  # a lease of its own, since the batch's lease ends with the submission


class ForegroundController(Backend):
    def render(self, batch: Batch) -> dict[str, str]:
        return {}

    def submit(self, batch: Batch) -> Receipt:
        lease.acquire(batch.folder / _LEASE_FOLDER)
        return Receipt()

    def poll(self, batches: Sequence[Batch], query_scheduler: bool) -> list[BatchState]:
        leases = [lease.is_held(batch.folder / _LEASE_FOLDER) for batch in batches]
        return [BatchState(JobState("queued" if alive else "cancelled")) for alive in leases]

    def cancel(self, batch: Batch, jobs: Collection[int], whole_batch: bool) -> Collection[int]:
        lease.release(batch.folder / _LEASE_FOLDER)
        return jobs

    def check(self, batch: Batch) -> Iterable[CheckResult]:
        return ()
