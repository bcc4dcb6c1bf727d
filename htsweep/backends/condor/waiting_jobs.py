"""Why queued jobs do not start, as notes for `status`. Nothing is said if the pool is only busy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from htsweep.backends.condor import commands
from htsweep.backends.condor.job_cluster import JobCluster
from htsweep.backends.condor.machines import Machines, required_of_machine
from htsweep.backends.condor.retry_policy import IDLE
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import Resources

QUERY_TIMEOUT = 5  # seconds; `status` is complete without these answers
# The negotiator's last refusal, if that was for a limit. A job keeps its refusal even after it has run.
LIMIT_REACHED = (
    f"ifThenElse((JobStatus == {IDLE} && LastRejMatchTime >= EnteredCurrentStatus"
    ' && regexp("^concurrency limit", LastRejMatchReason)) =?= true, LastRejMatchReason, "")'
)


def explain(cluster: JobCluster, machines: Machines) -> Iterator[str]:
    """Yield a note for each reason why jobs of a cluster are still queued. The queue has just been queried."""
    batch, jobs = cluster.batch, cluster.log.jobs
    queued = [job for job, state in jobs.items() if state.state == "queued" and job not in cluster.missing_jobs]
    if batch.waits or not queued:
        return
    if limits := re.match(r"concurrency limit (.+) reached", cluster.refusal):
        yield (
            f"batch {batch.number} has reached the pool's concurrency limit {limits[1]};"
            " its queued jobs start as other jobs under that limit end"
        )
    if errors := [cluster.log.errors[job][1] for job in queued if job in cluster.log.errors]:
        count = plural(len(errors), "job")
        yield f"batch {batch.number} will try {count} again, on other machines if possible, after: {errors[0]}"
    with suppress(HtsweepError):
        yield from _explain_requests(cluster, queued, machines)


def _explain_requests(cluster: JobCluster, queued: list[int], machines: Machines) -> Iterator[str]:
    batch = cluster.batch
    requests = _current_requests(cluster, queued)
    running = (job for job, state in cluster.log.jobs.items() if state.state == "running")
    for job in running:  # a running job proves that its request fits
        del requests[batch.jobs[job][0].command.resources]
    if not requests:
        return
    requirements = required_of_machine(batch, batch.runs[0].command)
    misfits = _misfits(machines, requirements, requests)
    if misfits and _depends_on_job(cluster, queued[0], requirements):
        misfits = _misfits(machines, [], requests)
    if misfits and machines.matching([]):  # an access point with no machines of its own sends jobs to other pools
        problem, count = next(iter(misfits.values())), plural(sum(requests[request] for request in misfits), "job")
        yield f"batch {batch.number} has {count} that cannot start: {problem.text}. Cancel, then {problem.fix}"


def _misfits(
    machines: Machines, requirements: list[str], requests: Iterable[Resources]
) -> dict[Resources, CheckResult]:
    results = {request: machines.check(requirements, request) for request in requests}
    return {request: result for request, result in results.items() if result.level == "error"}


def _current_requests(cluster: JobCluster, queued: list[int]) -> Counter[Resources]:
    """Count the queued jobs by request. Only the queue knows a request that has grown after a hold."""
    batch = cluster.batch
    requests = {job: batch.jobs[job][0].command.resources for job in queued}
    if not requests.keys().isdisjoint(cluster.log.holds):
        released = f'HtsweepBatch =?= "{batch.token}" && JobStatus == {IDLE} && NumHolds > 0'
        command = ["condor_q", "-constraint", released, "-af", "ProcId", "RequestMemory", "RequestDisk"]
        for row in re.findall(r"^(\d+) (\d+) (\d+)$", commands.call(command, QUERY_TIMEOUT), re.M):
            job, memory, disk = map(int, row)
            if job in requests:
                requests[job] = replace(requests[job], memory_gb=memory / 1024, disk_gb=disk / 1024**2)
    return Counter(requests.values())


def _depends_on_job(cluster: JobCluster, job: int, requirements: list[str]) -> bool:
    """Return whether the requirements use an attribute of the job. The machines alone cannot judge those."""
    text = re.sub(
        r'(?i)"[^"]*"|\btarget\.\w+|\w+\s*\(|\b(true|false|undefined|error|is|isnt)\b', " ", " ".join(requirements)
    )
    if not (names := re.findall(r"\b[A-Za-z_][\w.]*", text)):
        return False
    any_defined = " || ".join(f"{name} isnt undefined" for name in names)
    return "false" not in commands.call(["condor_q", f"{cluster.log.cluster}.{job}", "-af", any_defined], QUERY_TIMEOUT)
