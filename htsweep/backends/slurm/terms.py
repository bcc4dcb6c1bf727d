"""The sbatch options and job files of a batch. Options are passed as arguments, never as #SBATCH lines."""

from __future__ import annotations

import functools
import math
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from htsweep import units
from htsweep.backends import job_files, sandbox
from htsweep.backends.base import scheduler_job_name
from htsweep.backends.slurm import options, tools, waking
from htsweep.backends.slurm.fitting import TimeLimit
from htsweep.backends.slurm.options import SbatchOptions, SlurmOptions
from htsweep.backends.slurm.places import batch_folder, log_path
from htsweep.errors import CheckResult, HtsweepError
from htsweep.files import damaged_file_error
from htsweep.progress import log
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.values import Resources

PLAN_FILE, TASK_SCRIPT = "slurm.json", "task.sh"


class ArrayRequest(NamedTuple):
    """The resources that can differ between the arrays of a batch. The largest request sorts last."""

    gpus: int
    megabytes: int
    cpus: int
    avoid: tuple[str, ...] = ()  # nodes to exclude

    @classmethod
    def for_job(cls, batch: Batch, job: int) -> ArrayRequest:
        return _to_request(batch.jobs[job][0].command.resources)


@functools.cache
def _to_request(resources: Resources) -> ArrayRequest:
    return ArrayRequest(resources.gpus, math.ceil(resources.memory_gb * 1024), resources.cpus)


@dataclass
class SbatchPlan:
    """The record slurm.json: the options chosen when the batch was submitted, which its later arrays use too."""

    cluster: str
    max_array: int
    memory_as: str
    options: dict[int, SbatchOptions]  # by the number of GPUs

    def allocation(self, request: ArrayRequest) -> SbatchOptions:
        """Return the sbatch options for a request."""
        allocation = self.options[request.gpus] | options.size_options(request.megabytes, request.cpus, self.memory_as)
        if request.avoid:
            allocation["exclude"] = ",".join(filter(None, [allocation.get("exclude"), *request.avoid]))
        return allocation


def read_plan(batch: Batch) -> SbatchPlan:
    if not (plan := records.read(batch.folder / PLAN_FILE, SbatchPlan)):
        raise damaged_file_error(batch.folder / PLAN_FILE, "it is gone")
    return plan


def array_arguments(batch: Batch, number: int, allocation: SbatchOptions) -> list[str]:
    """Return the arguments of sbatch for an array."""
    fixed = {
        "chdir": str(batch_folder(batch)),
        "output": log_path(batch, f"arrays/{number}/%a.log"),
        "open-mode": "append",
    }
    fixed["error"] = fixed["output"]
    if "no-requeue" not in allocation:
        fixed["requeue"] = ""
    return [
        *options.to_flags(allocation | fixed),
        str(batch_folder(batch) / TASK_SCRIPT),
        str(batch_folder(batch)),
        "task",
        str(number),
    ]


def make_plan(batch: Batch, config: SlurmOptions, cluster: tools.ClusterConfig) -> tuple[SbatchPlan, list[CheckResult]]:
    """Return the batch's plan for this cluster, and warnings about its requests."""
    if not cluster.max_array:
        raise HtsweepError("this cluster takes no job arrays", "ask its staff to set MaxArraySize")
    time_limits = [
        TimeLimit(batch, config, gpus) for gpus in sorted({run.command.resources.gpus for run in batch.runs})
    ]
    max_array = min(cluster.max_array, config.max_array or cluster.max_array)
    plan = SbatchPlan(
        cluster.name, max_array, config.memory_as, {limit.gpus: _run_options(limit) for limit in time_limits}
    )
    return plan, [warning for limit in time_limits for warning in limit.check_partition()]


def _run_options(limit: TimeLimit) -> SbatchOptions:
    batch = limit.batch
    fixed = {
        "job-name": scheduler_job_name(batch),
        "export": "ALL",
        "nodes": str(batch.settings.nodes),
        "ntasks-per-node": "1",
    }
    return limit.config.for_runs(limit.gpus) | fixed | limit.sbatch_options()


def render(batch: Batch) -> dict[str, str]:
    config, cluster = options.read_options(batch), tools.query_cluster(batch.settings.scheduler_timeout)
    plan, warnings = make_plan(batch, config, cluster)
    for warning in warnings:
        log.warning(f"{warning.text}; {warning.fix}")
    files, controller_files = {PLAN_FILE: records.to_json(plan, indent=1)}, waking.render(batch, config)
    if batch.waits:  # its runs go in a later batch, but errors in their settings are reported now
        return controller_files | files
    features = job_files.SchedulerFeatures(
        keeps_checkpoints=True,
        report_route="disk",
        max_grace=cluster.kill_wait / 2,
        signals_all_processes=True,
        own_cgroup=True,
    )
    jobs = job_files.render(batch, features)
    return (
        {"sbatch.txt": _render_summary(batch, plan)}
        | files
        | jobs
        | _render_task_files(batch, config)
        | controller_files
    )


def _render_summary(batch: Batch, plan: SbatchPlan) -> str:
    """Return the text of sbatch.txt, which shows the user the sbatch commands. No program reads it."""
    lines = []
    for request, count in Counter(ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs))).items():
        lines += [f"# {units.plural(count, 'job')}, in arrays of up to {plan.max_array:,}"]
        lines += [shlex.join(["sbatch", *options.to_flags(plan.allocation(request))])]
    return _join_lines(lines)


def _render_task_files(batch: Batch, config: SlurmOptions) -> dict[str, str]:
    """Return task.sh and the files that it reads."""
    settings = batch.settings
    links = (str(part) for pair in sandbox.sandbox_links(batch).items() for part in pair)
    values = [batch.token, config.scratch, settings.nodes, settings.recovery.max_starts, job_files.JOBS_PER_FILE]
    return {
        "task.txt": _join_lines([*map(str, values), *sandbox.worker_command(batch, "{sandbox}", config.apptainer)]),
        "links.txt": _join_lines(links),
        TASK_SCRIPT: Path(__file__).with_name(TASK_SCRIPT).read_text(),
    }


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
