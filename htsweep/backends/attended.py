"""The replacement for a controller job on backends that have none.

A waiting batch stays active for as long as the command that submitted it keeps running.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from htsweep.backends.base import Backend, Observation, View
from htsweep.errors import Finding
from htsweep.store import owner
from htsweep.store.batch import Batch, Receipt

_ATTENDANT = "attendant"  # a lease of its own, since the batch's lease ends with the submission


class Attended(Backend):
    def render(self, batch: Batch) -> dict[str, str]:
        return {}

    def submit(self, batch: Batch) -> Receipt:
        owner.claim(batch.folder / _ATTENDANT)
        return Receipt()

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        leases = [owner.alive(batch.folder / _ATTENDANT) for batch in batches]
        return [View(Observation("queued" if alive else "cancelled")) for alive in leases]

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        owner.release(batch.folder / _ATTENDANT)
        return jobs

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return ()
