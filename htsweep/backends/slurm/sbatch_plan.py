"""The sbatch options and job files of a batch, including its time limit.

Options are passed as arguments, never as #SBATCH lines.
"""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Optional

from htsweep.backends import job_files, shared_filesystem
from htsweep.backends.base import scheduler_job_name
from htsweep.backends.slurm import controller_request, options
from htsweep.backends.slurm.commands import RequestRefused, Slurm, batch_folder, log_path
from htsweep.backends.slurm.controller_request import ControllerRequest
from htsweep.backends.slurm.options import SbatchOptions, SlurmOptions
from htsweep.backends.slurm.site_limits import Site
from htsweep.model import units
from htsweep.model.errors import CheckResult, HtsweepError
from htsweep.model.values import Resources
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.util.console import log
from htsweep.util.files import damaged_file_error

PLAN_FILE, TASK_SCRIPT, CONTROLLER_SCRIPT = "slurm.json", "task.sh", "wake.sh"
TIME_TO_PACK = 120  # seconds after the grace period in which a job near its time limit packs its outputs
TIME_TO_START = 600  # seconds for a job to unpack its inputs and set up
WARNING_TOLERANCE = 60  # Slurm may send its time limit warning this many seconds early
MAX_WARNING_SECONDS = 0xFFFF  # the most seconds that --signal accepts


class _TimeLimit:
    """The time limit for a batch's jobs with a given number of GPUs, within what the site allows them."""

    def __init__(self, batch: Batch, config: SlurmOptions, site: Site, gpus: int) -> None:
        self.batch, self.config, self.site, self.gpus = batch, config, site, gpus
        self._run_seconds = job_files.longest_job_timeout(batch)
        self.shutdown_seconds = min(batch.settings.grace + TIME_TO_PACK, MAX_WARNING_SECONDS)

    @cached_property
    def _allowed_seconds(self) -> float:
        return self.site.limits(self.config.for_runs(self.gpus)).seconds

    @property
    def seconds(self) -> float:
        """The time limit to request, or 0 for the default. A job that asks for too much time would never start."""
        if self.config.time or not self._run_seconds:
            return self.config.time
        needed = self._run_seconds * (self.batch.settings.retries + 1) + self.shutdown_seconds + TIME_TO_START
        return min(needed, self._allowed_seconds)

    @property
    def warning_seconds(self) -> float:
        """The number of seconds before the time limit at which Slurm should signal the job."""
        return min(self.shutdown_seconds, self.seconds / 4) if self.seconds else self.shutdown_seconds

    def sbatch_options(self) -> SbatchOptions:
        time_option = {"time": str(math.ceil(self.seconds / 60))} if self.seconds else {}
        return time_option | {"signal": f"B:USR1@{self.warning_seconds:.0f}"}

    def check(self) -> Iterator[CheckResult]:
        """Yield a warning if the limit is too long or too short. It is no error, since a QoS can lift a limit."""
        if not self.seconds:
            return
        limit = units.format_duration(self.seconds)
        usable = max(self.seconds - self.warning_seconds - WARNING_TOLERANCE, 0)
        if self.seconds > self._allowed_seconds:
            allowed = units.format_duration(self._allowed_seconds)
            problem = f"jobs ask for {limit}, and may wait for ever: the site allows them {allowed}"
            yield CheckResult(
                "warning", problem, "lower `slurm.time`", {"slurm.time": f"{self._allowed_seconds / 60:.0f}m"}
            )
        elif usable < self.seconds / 2 or (usable < self._run_seconds and not self.batch.settings.checkpoint_every):
            problem = f"jobs have {limit}, so a run may be told to stop after {units.format_duration(usable)}"
            fix = (
                "raise `slurm.time`"
                if self.seconds < self._allowed_seconds
                else "choose a partition or QoS with more time"
            )
            yield CheckResult("warning", problem, f"{fix}, unless runs end sooner or can resume from a checkpoint")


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
    names_cluster: bool = False  # whether commands need --clusters
    controller: Optional[ControllerRequest] = None  # a batch of format 3 has its own script and options for that

    def connect(self, batch: Batch) -> Slurm:
        return Slurm(batch.settings.scheduler_timeout, self.cluster if self.names_cluster else "")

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


def find_site(batch: Batch, config: SlurmOptions) -> Site:
    return Site(Slurm(batch.settings.scheduler_timeout, config.cluster))


def make_plan(batch: Batch, config: SlurmOptions, site: Site) -> tuple[SbatchPlan, list[CheckResult]]:
    """Return the batch's plan for this cluster, and warnings about its requests."""
    if not site.max_array:
        raise HtsweepError("this cluster takes no job arrays", "ask its staff to set MaxArraySize")
    gpu_counts = sorted({run.command.resources.gpus for run in batch.runs} or {batch.settings.resources.gpus})
    limits = [_TimeLimit(batch, config, site, gpus) for gpus in gpu_counts]
    run_options = {limit.gpus: _run_options(limit) for limit in limits}
    controller = controller_request.choose(config, site, gpu_counts[0], run_options[gpu_counts[0]].get("time", ""))
    max_array = min(site.max_array, config.max_array or site.max_array)
    plan = SbatchPlan(site.name, max_array, config.memory_as, run_options, bool(config.cluster), controller)
    warnings = [warning for limit in limits for warning in limit.check()] + list(_check_requests(batch, plan, site))
    return plan, warnings if batch.runs else []


def _check_requests(batch: Batch, plan: SbatchPlan, site: Site) -> Iterator[CheckResult]:
    """Check for jobs that Slurm would accept but never start, or charge for many more CPUs than they ask for."""
    requests = {ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs)) if batch.runs}
    for gpus, run_options in plan.options.items():
        if not (alike := sorted((request for request in requests if request.gpus == gpus), key=lambda item: item.cpus)):
            continue
        limits = site.limits(run_options)
        if limits.spent:
            problem = f"{limits.spent} has used up its allocation, so jobs would wait for ever"
            yield CheckResult("error", problem, "ask for more, or choose another `slurm.account`")
        elif gpus < limits.min_gpus or alike[0].cpus < limits.min_cpus:
            least = f"{units.plural(limits.min_cpus, 'CPU')} and {units.plural(limits.min_gpus, 'GPU')}"
            problem = f"the QoS starts no job with less than {least}"
            yield CheckResult("error", problem, "ask for that, or name another `slurm.qos`")
        elif (cpus := alike[-1].cpus) > 1 and cpus > (largest := max(site.node_sizes(run_options), default=cpus)):
            problem = f"a run asks for {cpus} CPUs, and may wait for ever: its partition's nodes have {largest}"
            yield CheckResult("warning", problem, "ask for fewer, or name another `slurm.partition`")
        elif "exclusive" not in run_options and batch.settings.nodes == 1:
            with suppress(RequestRefused):  # sbatch will give its reason
                allocated = site.allocated_cpus(plan.allocation(alike[0]))
                if allocated > 2 * alike[0].cpus and site.is_whole_node(run_options, allocated):
                    problem = f"each job is given a whole node ({allocated} CPUs), though it asks for {alike[0].cpus}"
                    fix = "name a shared `slurm.partition`, or accept that with `--exclusive` in `slurm.options`"
                    yield CheckResult("warning", problem, fix)


def _run_options(limit: _TimeLimit) -> SbatchOptions:
    name, nodes = scheduler_job_name(limit.batch), str(limit.batch.settings.nodes)
    fixed = {"job-name": name, "export": "ALL", "nodes": nodes, "ntasks-per-node": "1"}
    return limit.config.for_runs(limit.gpus) | fixed | limit.sbatch_options()


def render(batch: Batch) -> tuple[SbatchPlan, dict[str, str]]:
    """Return the batch's plan and its files."""
    config = options.read_options(batch)
    site = find_site(batch, config)
    plan, warnings = make_plan(batch, config, site)
    is_sweep = batch.results.is_relative_to(batch.project.results)  # `doctor` has shown them before it probes
    for warning in warnings if is_sweep else ():
        log.warning(f"{warning.text}; {warning.fix}")
    files = {PLAN_FILE: records.to_json(plan, indent=1)}
    controller_files = {CONTROLLER_SCRIPT: Path(__file__).with_name(CONTROLLER_SCRIPT).read_text()}
    if batch.waits:  # its runs go in a later batch, but errors in their settings are reported now
        return plan, files | controller_files
    features = job_files.SchedulerFeatures(
        keeps_checkpoints=True,
        report_route="disk",
        max_grace=site.kill_wait / 2,
        signals_all_processes=True,
        own_cgroup=True,
    )
    jobs = job_files.render(batch, features)
    summary = {"sbatch.txt": _render_summary(batch, plan)}
    return plan, summary | files | jobs | _render_task_files(batch, config) | controller_files


def _render_summary(batch: Batch, plan: SbatchPlan) -> str:
    """Return the text of sbatch.txt, which shows the user the sbatch commands. No program reads it."""
    lines = []
    for request, count in Counter(ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs))).items():
        lines += [f"# {units.plural(count, 'job')}, in arrays of up to {plan.max_array:,}"]
        lines += [shlex.join(plan.connect(batch).command("sbatch", *options.to_flags(plan.allocation(request))))]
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
