"""The sbatch options and job files of a batch, including its time limit.

Options are passed as arguments, never as #SBATCH lines.
"""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from htsweep.backends import job_files, shared_filesystem
from htsweep.backends.base import scheduler_job_name
from htsweep.backends.slurm import commands, controller_job, options
from htsweep.backends.slurm.commands import ClusterConfig, batch_folder, log_path
from htsweep.backends.slurm.options import SbatchOptions, SlurmOptions
from htsweep.model import units
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.model.values import Resources
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.util.console import log
from htsweep.util.files import damaged_file_error

PLAN_FILE, TASK_SCRIPT = "slurm.json", "task.sh"
TIME_TO_PACK = 120  # seconds after the grace period in which a job near its time limit packs its outputs
TIME_TO_START = 600  # seconds for a job to unpack its inputs and set up
WARNING_TOLERANCE = 60  # Slurm may send its time limit warning this many seconds early
MAX_WARNING_SECONDS = 0xFFFF  # the most seconds that --signal accepts


class _TimeLimit:
    """The time limit for a batch's jobs with a given number of GPUs, checked against their partition.

    Slurm is queried only if the jobs have a time limit or request several CPUs.
    """

    def __init__(self, batch: Batch, config: SlurmOptions, gpus: int) -> None:
        self.batch, self.config, self.gpus = batch, config, gpus
        self._run_seconds = job_files.longest_job_timeout(batch)
        self.shutdown_seconds = min(batch.settings.grace + TIME_TO_PACK, MAX_WARNING_SECONDS)

    @cached_property
    def _partition_limits(self) -> commands.PartitionLimits:
        partitions = self.config.for_runs(self.gpus).get("partition", "")
        return commands.query_partition_limits(partitions, self.batch.settings.scheduler_timeout)

    @property
    def seconds(self) -> float:
        """The time limit to request, or 0 for the default. A job that asks for too much time would never start."""
        if self.config.time or not self._run_seconds:
            return self.config.time
        needed = self._run_seconds * (self.batch.settings.retries + 1) + self.shutdown_seconds + TIME_TO_START
        return min(needed, self._partition_limits.seconds)

    @property
    def warning_seconds(self) -> float:
        """The number of seconds before the time limit at which Slurm should signal the job."""
        return min(self.shutdown_seconds, self.seconds / 4) if self.seconds else self.shutdown_seconds

    def sbatch_options(self) -> SbatchOptions:
        time_option = {"time": str(math.ceil(self.seconds / 60))} if self.seconds else {}
        return time_option | {"signal": f"B:USR1@{self.warning_seconds:.0f}"}

    def check_partition(self) -> Iterator[CheckResult]:
        """Yield warnings about CPUs and time. They are not errors, because a QoS can lift a partition's limits."""
        cpus = max(run.command.resources.cpus for run in self.batch.runs if run.command.resources.gpus == self.gpus)
        if cpus > 1 and cpus > (node_cpus := self._partition_limits.cpus):
            problem = f"a run asks for {cpus} CPUs, and may wait for ever: its partition's nodes have {node_cpus}"
            yield CheckResult("warning", problem, "ask for fewer, or name another `slurm.partition`")
        if not self.seconds:
            return
        limit = units.format_duration(self.seconds)
        usable = max(self.seconds - self.warning_seconds - WARNING_TOLERANCE, 0)
        if self.seconds > self._partition_limits.seconds:
            allowed = units.format_duration(self._partition_limits.seconds)
            problem = f"jobs ask for {limit}, and may wait for ever: their partition allows {allowed}"
            yield CheckResult("warning", problem, "lower `slurm.time`")
        elif usable < self.seconds / 2 or (usable < self._run_seconds and not self.batch.settings.checkpoint_every):
            problem = f"jobs have {limit}, so a run may be told to stop after {units.format_duration(usable)}"
            yield CheckResult("warning", problem, "raise `slurm.time`, unless runs can resume from a checkpoint")


class ArrayRequest(NamedTuple):
    """The resources that can differ between the arrays of a batch. The largest request sorts last."""

    gpus: int
    megabytes: int
    cpus: int
    avoid: tuple[str, ...] = ()  # nodes to exclude

    @classmethod
    def for_job(cls, batch: Batch, job: int) -> ArrayRequest:
        return _to_request(batch.jobs[job][0].command.resources)


@cache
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
    folder, output = batch_folder(batch), log_path(batch, f"arrays/{number}/%a.log")
    fixed = {"chdir": str(folder), "output": output, "open-mode": "append", "error": output}
    if "no-requeue" not in allocation:
        fixed["requeue"] = ""
    return [*options.to_flags(allocation | fixed), str(folder / TASK_SCRIPT), str(folder), "task", str(number)]


def make_plan(batch: Batch, config: SlurmOptions, cluster: ClusterConfig) -> tuple[SbatchPlan, list[CheckResult]]:
    """Return the batch's plan for this cluster, and warnings about its requests."""
    if not cluster.max_array:
        raise HtsweepError("this cluster takes no job arrays", "ask its staff to set MaxArraySize")
    gpu_counts = sorted({run.command.resources.gpus for run in batch.runs})
    limits = [_TimeLimit(batch, config, gpus) for gpus in gpu_counts]
    max_array = min(cluster.max_array, config.max_array or cluster.max_array)
    plan = SbatchPlan(cluster.name, max_array, config.memory_as, {limit.gpus: _run_options(limit) for limit in limits})
    return plan, [warning for limit in limits for warning in limit.check_partition()]


def _run_options(limit: _TimeLimit) -> SbatchOptions:
    name, nodes = scheduler_job_name(limit.batch), str(limit.batch.settings.nodes)
    fixed = {"job-name": name, "export": "ALL", "nodes": nodes, "ntasks-per-node": "1"}
    return limit.config.for_runs(limit.gpus) | fixed | limit.sbatch_options()


def render(batch: Batch) -> dict[str, str]:
    config, cluster = options.read_options(batch), commands.query_cluster(batch.settings.scheduler_timeout)
    plan, warnings = make_plan(batch, config, cluster)
    for warning in warnings:
        log.warning(f"{warning.text}; {warning.fix}")
    files, controller_files = {PLAN_FILE: records.to_json(plan, indent=1)}, controller_job.render(batch, config)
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
    summary = {"sbatch.txt": _render_summary(batch, plan)}
    return summary | files | jobs | _render_task_files(batch, config) | controller_files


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
    links = (str(part) for pair in shared_filesystem.sandbox_links(batch).items() for part in pair)
    values = [batch.token, config.scratch, settings.nodes, settings.recovery.max_starts, job_files.JOBS_PER_FILE]
    command = shared_filesystem.worker_command(batch, "{sandbox}", config.apptainer)
    return {
        "task.txt": _join_lines([*map(str, values), *command]),
        "links.txt": _join_lines(links),
        TASK_SCRIPT: Path(__file__).with_name(TASK_SCRIPT).read_text(),
    }


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
