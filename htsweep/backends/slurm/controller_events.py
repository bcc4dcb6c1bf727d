"""When a controller job has something to decide, as a dependency of Slurm's. "" means that no event can tell."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping

from htsweep.backends.slurm.batch_state import BatchMonitor
from htsweep.store.batch import current_batch_by_run
from htsweep.store.sweep_folder import Store

MAX_TERMS = 100  # slurmctld checks each term in every scheduling cycle
MAX_WATCHED_FAILURES = 3  # after so many, failures wait for the end of their array, or each would cost a job
LARGE_BATCH = 20  # jobs


def after_failure_or_room(monitor: BatchMonitor, is_queue_full: bool, max_watched: int = MAX_TERMS) -> str:
    """Return the dependency of a batch of runs: one of its jobs has failed, or there is room for more of them.

    If no job fails, Slurm removes the controller job without starting it.
    """
    by_array = monitor.queued_tasks()
    if monitor.has_unsettled_tasks or (monitor.pending and not is_queue_full):
        return ""
    tasks = [task for array in by_array.values() for task in array.values()]
    if not tasks:
        return ""
    terms = [_any_of("afternotok", by_array)]
    if monitor.pending:  # refill the queue when it is half empty, so that the runs never wait for this job
        terms.append(_any_of("afterany", [tasks[len(tasks) // 2], tasks[-1]]))
    if monitor.count_failed_tasks() < MAX_WATCHED_FAILURES:
        terms.append(_any_of("afternotok", tasks, max_watched))
        if _may_fill_the_disk(monitor):
            terms.append(_any_of("afterany", tasks[:1]))
    return "?".join(filter(None, terms))


def _may_fill_the_disk(monitor: BatchMonitor) -> bool:
    """Return whether the first finished run should be measured, while the later jobs can still be held."""
    settings, jobs = monitor.batch.settings, len(monitor.batch.jobs)
    starts_in_waves = jobs > LARGE_BATCH or 0 < settings.max_parallel < jobs
    return settings.preflight and starts_in_waves and not monitor.has_successful_task()


def after_round(monitors: Collection[BatchMonitor], is_queue_full: bool) -> str:
    """Return the dependency of a search: one of its batches has ended, or would need a controller job of its own."""
    terms = []
    for monitor in monitors:
        if not (own := after_failure_or_room(monitor, is_queue_full, math.ceil(MAX_TERMS / len(monitors)))):
            return ""
        # Slurm cannot mix "and" with "or", so a batch's last array stands for the batch.
        terms += [f"afterany:{list(monitor.queued_tasks())[-1]}", own]
    return "?".join(terms)


def after_runs(awaited: Mapping[BatchMonitor, Collection[int]]) -> str:
    """Return the dependency of a batch that waits until any of the runs with these numbers has ended."""
    ids = [_awaited_ids(monitor, runs) for monitor, runs in awaited.items()]
    return _any_of("afterany", itertools.chain(*ids)) if all(ids) else ""


def _awaited_ids(monitor: BatchMonitor, runs: Collection[int]) -> list[str]:
    """Return the ids of the runs' tasks or, if none is in the queue yet, of their controller job.

    There are none if one of the runs has ended or left its waiting batch since the caller saw it.
    """
    batch = monitor.batch
    jobs = {job for job, packed in enumerate(batch.jobs) if any(run.number in runs for run in packed)}
    tasks = {job: task for array in monitor.queued_tasks().values() for job, task in array.items() if job in jobs}
    if batch.waits and batch.runs:
        current = current_batch_by_run(Store(batch.project, batch.results).batches())
        if any(current[run].number != batch.number for run in runs):
            return []
    if not tasks and (monitor.pending or batch.waits):
        return [row.id for row in monitor.controller_rows if row.is_active]
    return list(tasks.values()) if monitor.pending or len(tasks) == len(jobs) else []


def _any_of(kind: str, ids: Iterable[str], most: int = MAX_TERMS) -> str:
    """Return a dependency on any of the jobs or, if they are too many, on any of an evenly spread sample."""
    unique = list(dict.fromkeys(ids))
    return "?".join(f"{kind}:{job_id}" for job_id in unique[:: math.ceil(len(unique) / most) or 1])
