"""Submitting jobs as arrays: one array for each resource request, split at the cluster's limits."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from htsweep.backends.slurm import terms, tools
from htsweep.backends.slurm.arrays import JobArray
from htsweep.backends.slurm.tasks import TaskState
from htsweep.backends.slurm.terms import ArrayRequest
from htsweep.backends.slurm.tools import JobLimitReached, RequestRefused
from htsweep.errors import SchedulerError, SchedulerNoAnswer
from htsweep.store import owner
from htsweep.store.batch import Batch

_ArrayPart = tuple[ArrayRequest, list[int]]


@dataclass
class _Lane:
    """A chain of arrays that run in turn. Slurm throttles each array separately, so lanes share `max_parallel`."""

    max_running: int  # 0 for no limit
    after: list[str]  # ids of the arrays that must finish first


class _AlreadySubmitting(Exception):
    """Another command is already submitting these jobs."""


class ArraySubmitter:
    """Submits jobs of one batch, and collects the ids of the new arrays."""

    def __init__(self, batch: Batch, number: int = 0, active_ids: Sequence[str] = ()) -> None:
        """`number` is the number of the next array, and `active_ids` are Slurm's ids of the unfinished arrays."""
        self.batch, self.next_number, self.active_ids = batch, number, list(active_ids)
        self.plan = terms.read_plan(batch)
        self.submitted_ids: list[str] = []
        self.refusals: list[RequestRefused] = []  # one for each array whose jobs failed because sbatch refused it

    def submit(self, pending: Mapping[int, ArrayRequest]) -> None:
        """Submit the jobs. If this raises an error, the jobs that were not submitted are still pending."""
        parts = _split_into_arrays(pending, self.plan.max_array)
        for (request, jobs), lane in zip(parts, itertools.cycle(self._make_lanes(parts))):
            try:
                self._submit_what_fits(request, jobs, lane)
            except _AlreadySubmitting:
                return

    def _make_lanes(self, parts: list[_ArrayPart]) -> list[_Lane]:
        """Divide `max_parallel` among lanes, in proportion to their numbers of jobs."""
        limit, sizes = self.batch.settings.max_parallel, [len(jobs) for _, jobs in parts]
        if not 0 < limit < len(self.batch.jobs):
            return [_Lane(0, [])]
        count = min(limit, len(parts))
        spare = limit - count
        return [_Lane(1 + spare * sum(sizes[lane::count]) // sum(sizes), self.active_ids) for lane in range(count)]

    def _submit_what_fits(self, request: ArrayRequest, jobs: list[int], lane: _Lane) -> None:
        """Submit an array, halving it until it fits: Slurm's job limit does not say how many jobs it would accept."""
        count, limit_error = len(jobs), None
        while count:
            try:
                self._submit_array(request, jobs[:count], lane)
                break
            except JobLimitReached as error:
                count, limit_error = count // 2, error
        if limit_error:
            raise limit_error

    def _submit_array(self, request: ArrayRequest, jobs: list[int], lane: _Lane) -> None:
        if not (array := JobArray.claim(self.batch, self.next_number, jobs, request)):
            raise _AlreadySubmitting
        try:
            job_id = tools.submit(
                self._sbatch_arguments(array, lane), self.batch.settings.scheduler_timeout, array.folder
            )
        except SchedulerNoAnswer:
            owner.release(array.folder)
            raise
        except SchedulerError as error:
            if not (isinstance(error, RequestRefused) and array.number):
                array.delete()
                raise
            array.write_finished(dict.fromkeys(range(len(jobs)), TaskState("refused", detail=str(error))))
            self.refusals.append(error)
        else:
            array.mark_received(job_id)
            self.submitted_ids.append(job_id)
            lane.after = [job_id]
        owner.release(array.folder)
        self.next_number += 1

    def _sbatch_arguments(self, array: JobArray, lane: _Lane) -> list[str]:
        options = self.plan.allocation(array.request) | {"comment": array.tag, "array": f"0-{len(array.jobs) - 1}"}
        if lane.max_running:
            options["array"] += f"%{lane.max_running}"
        if lane.max_running and lane.after:
            options["dependency"] = ":".join(["afterany", *lane.after])
        return terms.array_arguments(self.batch, array.number, options)


def _split_into_arrays(pending: Mapping[int, ArrayRequest], size: int) -> list[_ArrayPart]:
    """Group jobs into arrays by request. The largest request, which is the most likely to be refused, comes first."""
    groups: dict[ArrayRequest, list[int]] = {}
    for job, request in sorted(pending.items()):
        groups.setdefault(request, []).append(job)
    ordered = sorted(groups.items(), reverse=True)
    return [(request, jobs[start : start + size]) for request, jobs in ordered for start in range(0, len(jobs), size)]
