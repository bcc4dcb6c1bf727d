"""Sending jobs as arrays: one for each request, split at the cluster's limits."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from htsweep.backends.slurm import terms, tools
from htsweep.backends.slurm.arrays import Array
from htsweep.backends.slurm.tasks import Task
from htsweep.backends.slurm.terms import Request
from htsweep.backends.slurm.tools import NoRoom, Refused
from htsweep.errors import NoAnswer, SchedulerError
from htsweep.store import owner
from htsweep.store.batch import Batch

Part = tuple[Request, list[int]]


@dataclass
class _Lane:
    """Slurm throttles each array alone. So `max_parallel` is shared out among lanes, whose arrays take turns."""

    at_once: int  # 0 for any number
    after: list[str]


class _Overtaken(Exception):
    """Another command is sending these jobs."""


class Sender:
    def __init__(self, batch: Batch, number: int = 0, live: Sequence[str] = ()) -> None:
        """`number` is the next array's, and `live` has the ids of those that have not ended."""
        self.batch, self.terms, self.number, self.live = batch, terms.read(batch), number, list(live)
        self.sent: list[str] = []
        self.refusals: list[Refused] = []  # of arrays whose jobs have failed for it

    def send(self, due: Mapping[int, Request]) -> None:
        """After any error that this raises, the jobs that were not sent are still due."""
        parts = _parts(due, self.terms.max_array)
        for (request, jobs), lane in zip(parts, itertools.cycle(self._lanes(parts))):
            try:
                self._as_many_as_fit(request, jobs, lane)
            except _Overtaken:
                return

    def _lanes(self, parts: list[Part]) -> list[_Lane]:
        limit, sizes = self.batch.settings.max_parallel, [len(jobs) for _, jobs in parts]
        if not 0 < limit < len(self.batch.jobs):
            return [_Lane(0, [])]
        count = min(limit, len(parts))
        spare = limit - count
        return [_Lane(1 + spare * sum(sizes[lane::count]) // sum(sizes), self.live) for lane in range(count)]

    def _as_many_as_fit(self, request: Request, jobs: list[int], lane: _Lane) -> None:
        """A limit on the user's jobs refuses a whole array, and does not say how much room there is."""
        count, full = len(jobs), None
        while count:
            try:
                self._array(request, jobs[:count], lane)
                break
            except NoRoom as problem:
                count, full = count // 2, problem
        if full:
            raise full

    def _array(self, request: Request, jobs: list[int], lane: _Lane) -> None:
        if not (array := Array.claim(self.batch, self.number, jobs, request)):
            raise _Overtaken
        try:
            id = tools.submit(self._arguments(array, lane), self.batch.settings.scheduler_timeout, array.folder)
        except NoAnswer:
            owner.release(array.folder)
            raise
        except SchedulerError as problem:
            if not (isinstance(problem, Refused) and array.number):
                array.withdraw()
                raise
            array.mark_ended(dict.fromkeys(range(len(jobs)), Task("refused", detail=str(problem))))
            self.refusals.append(problem)
        else:
            array.mark_received(id)
            self.sent.append(id)
            lane.after = [id]
        owner.release(array.folder)
        self.number += 1

    def _arguments(self, array: Array, lane: _Lane) -> list[str]:
        given = self.terms.allocation(array.request) | {"comment": array.tag, "array": f"0-{len(array.jobs) - 1}"}
        if lane.at_once:
            given["array"] += f"%{lane.at_once}"
        if lane.at_once and lane.after:
            given["dependency"] = ":".join(["afterany", *lane.after])
        return terms.for_an_array(self.batch, array.number, given)


def _parts(due: Mapping[int, Request], most: int) -> list[Part]:
    """The one most likely to be refused comes first."""
    groups: dict[Request, list[int]] = {}
    for job, request in sorted(due.items()):
        groups.setdefault(request, []).append(job)
    ordered = sorted(groups.items(), reverse=True)
    return [(request, jobs[start : start + most]) for request, jobs in ordered for start in range(0, len(jobs), most)]
