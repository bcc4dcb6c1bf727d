"""Sending jobs as arrays: one for each request, split at the cluster's limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from htsweep.backends.slurm import terms, tools
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import NoRoom
from htsweep.errors import NoAnswer, SchedulerError
from htsweep.store import owner
from htsweep.store.batch import Batch

Part = tuple[Request, list[int]]


class _Overtaken(Exception):
    """Another command is sending these jobs."""


class Sender:
    def __init__(self, batch: Batch, earlier: Sequence[Array]) -> None:
        self.batch, self.terms = batch, terms.read(batch)
        self.number = earlier[-1].number + 1 if earlier else 0
        self.live = [array.id for array in earlier if not array.is_over]
        self.sent: list[str] = []

    def send(self, due: Mapping[int, Request]) -> None:
        """Raises NoRoom if some jobs must wait, and any other refusal only if it leaves the batch with nothing."""
        parts = _parts(due, self.terms.max_array)
        limit = self.batch.settings.max_parallel
        shares = _shares(limit, [len(jobs) for _, jobs in parts]) if 0 < limit < len(self.batch.jobs) else []
        before = [self.live] * len(shares)  # in each lane, what the next array waits for
        for index, (request, jobs) in enumerate(parts):
            lane = index % len(shares) if shares else None
            try:
                id = self._as_many_as_fit(request, jobs, *((0, []) if lane is None else (shares[lane], before[lane])))
            except _Overtaken:
                return
            if id and lane is not None:
                before[lane] = [id]

    def _as_many_as_fit(self, request: Request, jobs: list[int], at_once: int, after: list[str]) -> str:
        """A limit on the user's jobs refuses a whole array, and does not say how much room there is."""
        try:
            return self._array(request, jobs, at_once, after)
        except NoRoom:
            if len(jobs) > 1:
                self._as_many_as_fit(request, jobs[: len(jobs) // 2], at_once, after)
            raise

    def _array(self, request: Request, jobs: list[int], at_once: int, after: list[str]) -> str:
        if not (array := Array.claim(self.batch, self.number, jobs, request)):
            raise _Overtaken
        given = self.terms.allocation(request) | {"comment": array.intent.tag}
        given["array"] = f"0-{len(jobs) - 1}" + (f"%{at_once}" if at_once else "")
        if after:
            given["dependency"] = ":".join(["afterany", *after])
        words = terms.for_an_array(self.batch, array.number, given)
        try:
            array.mark_received(tools.submit(words, self.batch.settings.scheduler_timeout, array.folder))
            self.sent.append(array.id)
        except NoAnswer:
            owner.release(array.folder)
            raise
        except SchedulerError as problem:
            if isinstance(problem, NoRoom) or not array.number:
                array.withdraw()
                raise
            array.mark_refused(str(problem))
        owner.release(array.folder)
        self.number += 1
        return array.id


def _parts(due: Mapping[int, Request], most: int) -> list[Part]:
    """The one most likely to be refused comes first."""
    groups: dict[Request, list[int]] = {}
    for job, request in sorted(due.items()):
        groups.setdefault(request, []).append(job)
    ordered = sorted(groups.items(), reverse=True)
    return [(request, jobs[start : start + most]) for request, jobs in ordered for start in range(0, len(jobs), most)]


def _shares(limit: int, sizes: Sequence[int]) -> list[int]:
    """Slurm throttles each array alone. So the limit is shared out among lanes, in which arrays follow one another."""
    lanes = min(limit, len(sizes))
    return [1 + (limit - lanes) * sum(sizes[lane::lanes]) // sum(sizes) for lane in range(lanes)]
