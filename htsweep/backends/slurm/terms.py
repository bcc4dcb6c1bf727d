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
from htsweep.backends.base import queue_name
from htsweep.backends.slurm import options, tools, waking
from htsweep.backends.slurm.fitting import Fit
from htsweep.backends.slurm.options import Options, Raw
from htsweep.backends.slurm.places import folder, log_path
from htsweep.errors import Finding, HtsweepError
from htsweep.files import damaged
from htsweep.progress import log
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.values import Resources

FILE, SCRIPT = "slurm.json", "task.sh"


class Request(NamedTuple):
    """The resources that can differ between the arrays of a batch. The largest request sorts last."""

    gpus: int
    megabytes: int
    cpus: int
    avoid: tuple[str, ...] = ()  # nodes to exclude

    @classmethod
    def of(cls, batch: Batch, job: int) -> Request:
        return _request(batch.jobs[job][0].command.resources)


@functools.cache
def _request(resources: Resources) -> Request:
    return Request(resources.gpus, math.ceil(resources.memory_gb * 1024), resources.cpus)


@dataclass
class Terms:
    """The record slurm.json: the options chosen when the batch was submitted, which its later arrays use too."""

    cluster: str
    max_array: int
    memory_as: str
    options: dict[int, Raw]  # by the number of GPUs

    def allocation(self, request: Request) -> Raw:
        """Return the sbatch options for a request."""
        allocation = self.options[request.gpus] | options.size(request.megabytes, request.cpus, self.memory_as)
        if request.avoid:
            allocation["exclude"] = ",".join(filter(None, [allocation.get("exclude"), *request.avoid]))
        return allocation


def read(batch: Batch) -> Terms:
    if not (plan := records.read(batch.folder / FILE, Terms)):
        raise damaged(batch.folder / FILE, "it is gone")
    return plan


def for_an_array(batch: Batch, number: int, allocation: Raw) -> list[str]:
    """Return the arguments of sbatch for an array."""
    fixed = {"chdir": str(folder(batch)), "output": log_path(batch, f"arrays/{number}/%a.log"), "open-mode": "append"}
    fixed["error"] = fixed["output"]
    if "no-requeue" not in allocation:
        fixed["requeue"] = ""
    return [*options.words(allocation | fixed), str(folder(batch) / SCRIPT), str(folder(batch)), "task", str(number)]


def of(batch: Batch, config: Options, cluster: tools.Cluster) -> tuple[Terms, list[Finding]]:
    """Return the batch's plan for this cluster, and warnings about its requests."""
    if not cluster.max_array:
        raise HtsweepError("this cluster takes no job arrays", "ask its staff to set MaxArraySize")
    time_limits = [Fit(batch, config, gpus) for gpus in sorted({run.command.resources.gpus for run in batch.runs})]
    max_array = min(cluster.max_array, config.max_array or cluster.max_array)
    plan = Terms(cluster.name, max_array, config.memory_as, {limit.gpus: _options(limit) for limit in time_limits})
    return plan, [warning for limit in time_limits for warning in limit.doubts()]


def _options(limit: Fit) -> Raw:
    batch = limit.batch
    fixed = {"job-name": queue_name(batch), "export": "ALL", "nodes": str(batch.settings.nodes), "ntasks-per-node": "1"}
    return limit.given.for_runs(limit.gpus) | fixed | limit.options()


def render(batch: Batch) -> dict[str, str]:
    config, cluster = options.read(batch), tools.cluster(batch.settings.scheduler_timeout)
    plan, warnings = of(batch, config, cluster)
    for warning in warnings:
        log.warning(f"{warning.text}; {warning.fix}")
    files, controller_files = {FILE: records.text(plan, indent=1)}, waking.render(batch, config)
    if batch.waits:  # its runs go in a later batch, but errors in their settings are reported now
        return controller_files | files
    features = job_files.Hosting(
        checkpoints=True, route="disk", patience=cluster.kill_wait / 2, signals_all=True, own_cgroup=True
    )
    jobs = job_files.render(batch, features)
    return {"sbatch.txt": _for_people(batch, plan)} | files | jobs | _for_the_script(batch, config) | controller_files


def _for_people(batch: Batch, plan: Terms) -> str:
    """Return the text of sbatch.txt, which shows the user the sbatch commands. No program reads it."""
    lines = []
    for request, count in Counter(Request.of(batch, job) for job in range(len(batch.jobs))).items():
        lines += [f"# {units.plural(count, 'job')}, in arrays of up to {plan.max_array:,}"]
        lines += [shlex.join(["sbatch", *options.words(plan.allocation(request))])]
    return _lines(lines)


def _for_the_script(batch: Batch, config: Options) -> dict[str, str]:
    """Return task.sh and the files that it reads."""
    settings = batch.settings
    links = (str(part) for pair in sandbox.links(batch).items() for part in pair)
    values = [batch.token, config.scratch, settings.nodes, settings.recovery.max_starts, job_files.JOBS_PER_FILE]
    return {
        "task.txt": _lines([*map(str, values), *sandbox.command(batch, "{sandbox}", config.apptainer)]),
        "links.txt": _lines(links),
        SCRIPT: Path(__file__).with_name(SCRIPT).read_text(),
    }


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
