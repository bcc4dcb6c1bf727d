"""The job files, which tell the worker what to run. Users' text reaches a job only in these files, as JSON."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep.backends.run_specs import config_templates, run_specs, setup_lines, url_file_name
from htsweep.model import parameters, step_formula, units
from htsweep.store import progress_reports
from htsweep.store.batch import Batch, StagedFile
from htsweep.util import whoami
from htsweep.worker import JOB_FORMAT, spec
from htsweep.worker.outbox import job_statuses_name

JOBS_PER_FILE = 100
SHORT_GRACE = 5  # seconds of grace if the scheduler kills a job soon after asking it to stop


@dataclass(frozen=True)
class SchedulerFeatures:
    """What the scheduler does for a job. The worker does everything else.

    Attributes:
        starts_nodes: It starts a worker on each node of a multi-node run.
        keeps_checkpoints: It keeps a job's checkpoint and restarts the job.
        retries_jobs: It repeats a job that has crashed.
        time_limit: The seconds after which the worker stops, ahead of the scheduler's own limit.
        secret_variables: The secrets that it sets as variables, instead of a file.
        large_results: Where a job puts a tarball that is too large to be copied back.
        report_route: How a running job writes to the sweep's folder: "disk", "chirp", or "" if it cannot.
        max_grace: The longest grace period, in seconds, that it allows a job that it stops.
        signals_all_processes: It stops a job by sending SIGCONT and SIGTERM to every process.
        own_cgroup: It may kill a single process of a job that runs out of memory.
    """

    starts_nodes: bool = True
    keeps_checkpoints: bool = False
    retries_jobs: bool = False
    time_limit: float = 0
    secret_variables: Sequence[str] | None = None
    large_results: spec.LargeResults | None = None
    report_route: spec.ReportRoute = ""
    max_grace: float = SHORT_GRACE
    signals_all_processes: bool = False
    own_cgroup: bool = False

    def files_to_transfer(self, batch: Batch) -> list[StagedFile]:
        return [file for file in batch.payload.files if file.role != "secrets" or self.secret_variables is None]


def file_name(job: int) -> str:
    return f"jobs-{job // JOBS_PER_FILE}.txt"


def job_log_path(batch: Batch, job: int | str, stream: str) -> Path:
    """Return the path of the job's own output stream, which is empty unless the job failed outside any run."""
    return batch.folder / "jobs" / f"{job}.{stream}"


def max_log_bytes(batch: Batch) -> int:
    """Return the size limit of a log in bytes, or 0 for none. A log that holds the metric is never truncated."""
    is_read = any(metric.pattern and not metric.file for metric in batch.settings.metric.listed)
    return 0 if is_read else int(batch.settings.max_log * units.GB)


def longest_job_timeout(batch: Batch) -> float:
    """Return the largest sum of run timeouts in any one job, or 0 if some run has no timeout."""
    timeouts = [[batch.timeout(run) for run in job] for job in batch.jobs]
    return max(map(sum, timeouts)) if all(map(all, timeouts)) else 0


def _logged_step(batch: Batch) -> str:
    """Return the step that jobs report their curves over. Of a formula, that is only its column or `row`."""
    step = batch.settings.metric.step
    if not step_formula.may_be_formula(step):
        return step
    names = {name for job in batch.jobs for run in job for name in parameters.parse_command(run.command)}
    return step_formula.base_step(step, [*names, *batch.settings.defaults])


def _progress_step(batch: Batch) -> spec.ProgressReportSpec:
    settings, metric = batch.settings, batch.settings.metric
    parallel_jobs = min(len(batch.jobs), settings.max_parallel or len(batch.jobs))
    return {
        "kind": "live",
        "interval": max(settings.live_interval, 1),
        "spacing": max(settings.live_interval, 1, parallel_jobs / progress_reports.MAX_REPORTS_PER_SECOND),
        "metric": {"name": metric.name, "file": metric.file, "step": _logged_step(batch), "pattern": metric.pattern},
    }


def _shared_steps(batch: Batch, features: SchedulerFeatures) -> list[spec.StepSpec]:
    settings = batch.settings
    steps: list[spec.StepSpec] = []
    if settings.nodes > 1:
        key = hashlib.sha256(f"{batch.token}{batch.created}".encode()).hexdigest()[:16]
        steps.append(spec.NodesSpec(kind="nodes", count=settings.nodes, key=key, spawn=not features.starts_nodes))
    steps.append(spec.UnpackSpec(kind="unpack"))
    if lines := setup_lines(batch):
        steps.append(spec.SetupSpec(kind="setup", lines=lines))
    if batch.payload.leftovers:
        steps.append(spec.LeftoversSpec(kind="leftovers", names=list(batch.payload.leftovers)))
    if features.report_route and settings.live_interval:
        steps.append(_progress_step(batch))
    return steps


def make_header(batch: Batch, features: SchedulerFeatures) -> spec.JobHeader:
    """Return the settings that all jobs of the batch share."""
    settings, payload = batch.settings, batch.payload
    # The worker measures the code and the inputs itself.
    project_files = [file for file in payload.files if file.role in ("code", "inputs")]
    return {
        "format": JOB_FORMAT,
        "first_job": 0,
        "batch": batch.number,
        "stamp": batch.stamp,
        "user": whoami.user(),
        "files": [(file.role, file.name) for file in features.files_to_transfer(batch)],
        "links": list(map(url_file_name, payload.urls)),
        "imports": list(payload.imports),
        "python": payload.python if payload.packages else "",
        "environment_bytes": payload.disk_bytes - sum(file.unpacked for file in project_files),
        "env": settings.env,
        "config": config_templates(batch),
        "secret_variables": list(features.secret_variables or ()),
        "steps": _shared_steps(batch, features),
        "outputs": None if settings.outputs is None else list(settings.outputs),
        "max_outputs": int(settings.max_outputs * units.GB),
        "max_log": max_log_bytes(batch),
        "metric_file": settings.metric.file,
        "private": batch.is_private,
        "large": features.large_results,
        "grace": settings.grace,
        "grace_if_stopped": min(settings.grace, features.max_grace),
        "route": features.report_route,
        "job_timeout": features.time_limit,
        "retries": settings.retries,
        "scheduler_retries": features.retries_jobs,
        "checkpoint_every": settings.checkpoint_every,
        "max_checkpoints": settings.recovery.max_checkpoints,
        "scheduler_checkpoints": features.keeps_checkpoints,
        "signals_all": features.signals_all_processes,
        "own_cgroup": features.own_cgroup,
    }


def format_file(batch: Batch, shared_header: spec.JobHeader, first_job: int, jobs: list[list[spec.RunSpec]]) -> str:
    """Return the text of a job file: the preferred Python, the header, and one line for each job."""
    lines = [{**shared_header, "first_job": first_job}, *jobs]
    return "\n".join([batch.payload.python, *map(json.dumps, lines), ""])


def render(batch: Batch, features: SchedulerFeatures) -> dict[str, str]:
    """Return the batch's job files, and for packed jobs an empty list of the runs that have finished."""
    shared_header = make_header(batch, features)
    jobs = range(len(batch.jobs))
    files = {}
    for first_job in jobs[::JOBS_PER_FILE]:
        specs = [run_specs(batch, job) for job in jobs[first_job : first_job + JOBS_PER_FILE]]
        files[f"jobs/{file_name(first_job)}"] = format_file(batch, shared_header, first_job, specs)
    if features.report_route and len(batch.runs) > len(batch.jobs):
        for job in jobs:
            files[f"jobs/{Path(job_statuses_name(batch.number, job)).name}"] = "[]"
    return files
