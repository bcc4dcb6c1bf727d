"""Stands in for a scheduler that cannot wake htsweep. A batch that waits lives as long as the command that sent it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from htsweep.backends.base import Backend, Observation, View
from htsweep.errors import Finding
from htsweep.store import owner
from htsweep.store.batch import Batch, Receipt

_ATTENDANT = "attendant"  # a folder of the batch's. Its own owner is gone once it is sent.


class Attended(Backend):
    def render(self, batch: Batch) -> dict[str, str]:
        return {}

    def submit(self, batch: Batch) -> Receipt:
        owner.claim(batch.folder / _ATTENDANT)
        return Receipt()

    def observe(self, batches: Sequence[Batch], ask: bool) -> list[View]:
        return [View(Observation("queued" if owner.alive(one.folder / _ATTENDANT) else "cancelled")) for one in batches]

    def cancel(self, batch: Batch, jobs: Collection[int], whole: bool) -> Collection[int]:
        owner.release(batch.folder / _ATTENDANT)
        return jobs

    def examine(self, batch: Batch) -> Iterable[Finding]:
        return ()


create = Attended
