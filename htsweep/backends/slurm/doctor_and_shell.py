"""The Slurm side of `htsweep shell` and `htsweep doctor`."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from htsweep.backends import shared_filesystem
from htsweep.backends.slurm import commands, options, sbatch_plan
from htsweep.backends.slurm.commands import JobLimitReached, RequestRefused, batch_folder
from htsweep.backends.slurm.controller_job import Controller
from htsweep.backends.slurm.options import SlurmOptions
from htsweep.backends.slurm.sbatch_plan import ArrayRequest, SbatchPlan
from htsweep.backends.slurm.site_limits import Site
from htsweep.model import units
from htsweep.model.constants import UNPUSHED_PREFIX
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.store.batch import Batch
from htsweep.util.console import log

_SBATCH_ONLY_OPTIONS = ("signal", "requeue", "no-requeue", "mail-type", "mail-user")
# What some sites demand of every job: the setting, the value to paste, and the value in SlurmOptions
_ALTERNATIVES: list[tuple[str, str, Any]] = [
    ("memory_as", "cpu", "cpu"),
    ("memory_as", "none", "none"),
    ("gpus_as", "gpus", "gpus"),
    ("gpus_as", "none", "none"),
    ("time", "1h", 3600),
]


def open_shell(batch: Batch) -> None:
    """Open a shell in the sandbox of the batch's job, with srun."""
    if not shutil.which("srun"):
        raise SchedulerError("srun is not on PATH", commands.MISSING_HINT)
    plan = sbatch_plan.read_plan(batch)
    allocation = plan.allocation(ArrayRequest.for_job(batch, 0)) | {"nodes": "1"}
    flags = options.to_flags({name: value for name, value in allocation.items() if name not in _SBATCH_ONLY_OPTIONS})
    script = ["bash", str(batch_folder(batch) / sbatch_plan.TASK_SCRIPT), str(batch_folder(batch)), "shell"]
    log.info("waiting for a node")
    command = plan.connect(batch).command("srun", *flags, *["--pty"] * os.isatty(0), *script)
    if subprocess.call(command, env=commands.clean_environment()) and not (batch.results / "logs").exists():
        raise SchedulerError("the interactive job did not run", "Slurm's reason is above")


def check_inputs(batch: Batch) -> Iterator[CheckResult]:
    """Yield an error for each input or image that Slurm jobs cannot get."""
    yield from shared_filesystem.check_input_urls(batch)
    if batch.payload.image.startswith(UNPUSHED_PREFIX):
        fix = "push it, and use `htsweep submit`"
        yield CheckResult("error", "these runs had an image that only one machine has", fix)


def check_cluster(batch: Batch) -> Iterator[CheckResult]:
    """Check the site's limits, and whether sbatch would accept each resource request and the controller job."""
    yield from check_inputs(batch)
    config = options.read_options(batch)
    site = sbatch_plan.find_site(batch, config)
    try:
        plan, warnings = sbatch_plan.make_plan(batch, config, site)
    except SchedulerError as error:
        yield CheckResult("error", str(error), error.hint)
        return
    yield CheckResult("ok", f"the cluster {site.name} answers, and takes arrays of {plan.max_array:,} jobs")
    yield from warnings
    if shared_filesystem.container_image(batch) and not shutil.which(config.apptainer):
        fix = "unless the nodes have it, load its module, or name the program under `slurm.apptainer`"
        yield CheckResult("warning", f"a container needs {config.apptainer}, which is not on PATH here", fix)
    if not all("time" in flags for flags in plan.options.values()):
        fix = "set `timeout`, or `slurm.time`"
        yield CheckResult("warning", "jobs get the partition's default time limit, which is short at many sites", fix)
    requests = sorted({ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs))})
    for gpus in plan.options:
        yield from _describe_limits(site, plan, gpus)
    if any(warning.level == "error" for warning in warnings):
        return
    for request in requests[:20]:
        yield _check_request(batch, config, site, plan, request)
    yield _check_controller(batch, plan)


def _describe_limits(site: Site, plan: SbatchPlan, gpus: int) -> Iterator[CheckResult]:
    limits, jobs = site.limits(plan.options[gpus]), "GPU jobs" if gpus else "jobs"
    found = [f"{units.format_duration(limits.seconds)} each"] if limits.seconds < math.inf else []
    counts = {"running": limits.running_jobs, "in the queue": limits.queued_jobs}
    found += [f"{count:,} {where}" for where, count in counts.items() if count < math.inf]
    if found:
        yield CheckResult("ok", f"the site's limits on your {jobs}: {', '.join(found)}")


def _check_request(
    batch: Batch, config: SlurmOptions, site: Site, plan: SbatchPlan, request: ArrayRequest
) -> CheckResult:
    size = f"{units.format_size(request.megabytes / 1024)} memory, "
    size += f"{units.plural(request.cpus, 'CPU')} and {units.plural(request.gpus, 'GPU')}"
    try:
        site.slurm.test(options.to_flags(plan.allocation(request)))
    except JobLimitReached as error:
        return CheckResult("warning", f"a job of {size} could not be tested: {error}", error.hint)
    except SchedulerError as error:
        problem = f"no job can have {size}: {error}"
        timed = replace(config, time=60 * int(plan.options[request.gpus].get("time", 0)))
        if isinstance(error, RequestRefused) and (found := _find_alternative(timed, site, request.gpus)):
            name, value = found
            fix = f"Slurm takes a job with `slurm.{name}: {value}`"
            if found == ("gpus_as", "none"):
                fix += "; use that only with a `slurm.gpu_partition` whose jobs get their node's GPUs without asking"
            return CheckResult("error", problem, fix, {f"slurm.{name}": value})
        return CheckResult("error", problem, "check the settings under `slurm`, and what the runs ask for")
    return CheckResult("ok", f"Slurm would take a job of {size}")


def _find_alternative(config: SlurmOptions, site: Site, gpus: int) -> tuple[str, str] | None:
    """If the site refuses even the smallest job, return a setting and a value with which it would take it."""

    def accepts(changed: SlurmOptions) -> bool:
        time = {"time": str(math.ceil(changed.time / 60))} if changed.time else {}
        flags = changed.for_runs(min(gpus, 1)) | time | options.size_options(100, 1, changed.memory_as)
        with suppress(SchedulerError):
            site.slurm.test(options.to_flags(flags))
            return True
        return False

    config = replace(config, gpu_type="")
    if accepts(config):
        return None
    return next(
        ((name, text) for name, text, value in _ALTERNATIVES if accepts(replace(config, **{name: value}))), None
    )


def _check_controller(batch: Batch, plan: SbatchPlan) -> CheckResult:
    assert plan.controller
    if not (problem := Controller(batch, plan).find_problem()):
        flags = " ".join(options.to_flags(plan.controller.options))
        return CheckResult("ok", f"Slurm would take the controller job, with {flags}")
    text = f"there is no controller job, since {problem.text}; `htsweep status` does its work"
    return problem._replace(level="warning" if problem.fix else "ok", text=text)
