"""Submitting jobs as arrays: one array for each resource request, split at the cluster's limits."""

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
    """A chain of arrays that run in turn. Slurm throttles each array separately, so lanes share `max_parallel`."""

    at_once: int  # 0 for no limit
    after: list[str]  # ids of the arrays that must finish first


class _Overtaken(Exception):
    """Another command is already submitting these jobs."""


class Sender:
    """Submits jobs of one batch, and collects the ids of the new arrays."""

    def __init__(self, batch: Batch, number: int = 0, active_ids: Sequence[str] = ()) -> None:
        """`number` is the number of the next array, and `active_ids` are Slurm's ids of the unfinished arrays."""
        self.batch, self.number, self.live = batch, number, list(active_ids)
        self.terms = terms.read(batch)
        self.sent: list[str] = []
        self.refusals: list[Refused] = []  # one for each array whose jobs failed because sbatch refused it

    def send(self, pending: Mapping[int, Request]) -> None:
        """Submit the jobs. If this raises an error, the jobs that were not submitted are still pending."""
        parts = _parts(pending, self.terms.max_array)
        for (request, jobs), lane in zip(parts, itertools.cycle(self._lanes(parts))):
            try:
                self._as_many_as_fit(request, jobs, lane)
            except _Overtaken:
                return

    def _lanes(self, parts: list[Part]) -> list[_Lane]:
        """Divide `max_parallel` among lanes, in proportion to their numbers of jobs."""
        limit, sizes = self.batch.settings.max_parallel, [len(jobs) for _, jobs in parts]
        if not 0 < limit < len(self.batch.jobs):
            return [_Lane(0, [])]
        count = min(limit, len(parts))
        spare = limit - count
        return [_Lane(1 + spare * sum(sizes[lane::count]) // sum(sizes), self.live) for lane in range(count)]

    def _as_many_as_fit(self, request: Request, jobs: list[int], lane: _Lane) -> None:
        """Submit an array, halving it until it fits: Slurm's job limit does not say how many jobs it would accept."""
        count, limit_error = len(jobs), None
        while count:
            try:
                self._array(request, jobs[:count], lane)
                break
            except NoRoom as error:
                count, limit_error = count // 2, error
        if limit_error:
            raise limit_error

    def _array(self, request: Request, jobs: list[int], lane: _Lane) -> None:
        if not (array := Array.claim(self.batch, self.number, jobs, request)):
            raise _Overtaken
        try:
            job_id = tools.submit(self._arguments(array, lane), self.batch.settings.scheduler_timeout, array.folder)
        except NoAnswer:
            owner.release(array.folder)
            raise
        except SchedulerError as error:
            if not (isinstance(error, Refused) and array.number):
                array.withdraw()
                raise
            array.mark_ended(dict.fromkeys(range(len(jobs)), Task("refused", detail=str(error))))
            self.refusals.append(error)
        else:
            array.mark_received(job_id)
            self.sent.append(job_id)
            lane.after = [job_id]
        owner.release(array.folder)
        self.number += 1

    def _arguments(self, array: Array, lane: _Lane) -> list[str]:
        options = self.terms.allocation(array.request) | {"comment": array.tag, "array": f"0-{len(array.jobs) - 1}"}
        if lane.at_once:
            options["array"] += f"%{lane.at_once}"
        if lane.at_once and lane.after:
            options["dependency"] = ":".join(["afterany", *lane.after])
        return terms.for_an_array(self.batch, array.number, options)


def _parts(pending: Mapping[int, Request], size: int) -> list[Part]:
    """Group jobs into arrays by request. The largest request, which is the most likely to be refused, comes first."""
    groups: dict[Request, list[int]] = {}
    for job, request in sorted(pending.items()):
        groups.setdefault(request, []).append(job)
    ordered = sorted(groups.items(), reverse=True)
    return [(request, jobs[start : start + size]) for request, jobs in ordered for start in range(0, len(jobs), size)]
