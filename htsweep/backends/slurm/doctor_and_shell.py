"""The Slurm side of `htsweep shell` and `htsweep doctor`."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator

from htsweep.backends import shared_filesystem
from htsweep.backends.slurm import commands, options, sbatch_plan
from htsweep.backends.slurm.commands import batch_folder
from htsweep.backends.slurm.sbatch_plan import ArrayRequest
from htsweep.model import units
from htsweep.model.constants import UNPUSHED_PREFIX
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.store.batch import Batch
from htsweep.util.console import log

_SBATCH_ONLY_OPTIONS = ("signal", "requeue", "no-requeue", "mail-type", "mail-user")


def open_shell(batch: Batch) -> None:
    """Open a shell in the sandbox of the batch's job, with srun."""
    if not shutil.which("srun"):
        raise SchedulerError("srun is not on PATH", commands.MISSING_HINT)
    allocation = sbatch_plan.read_plan(batch).allocation(ArrayRequest.for_job(batch, 0)) | {"nodes": "1"}
    flags = options.to_flags({name: value for name, value in allocation.items() if name not in _SBATCH_ONLY_OPTIONS})
    script = ["bash", str(batch_folder(batch) / sbatch_plan.TASK_SCRIPT), str(batch_folder(batch)), "shell"]
    log.info("waiting for a node")
    status = subprocess.call(["srun", *flags, *["--pty"] * os.isatty(0), *script], env=commands.clean_environment())
    if status and not (batch.results / "logs").exists():
        raise SchedulerError("the interactive job did not run", "Slurm's reason is above")


def check_inputs(batch: Batch) -> Iterator[CheckResult]:
    """Yield an error for each input or image that Slurm jobs cannot get."""
    yield from shared_filesystem.check_input_urls(batch)
    if batch.payload.image.startswith(UNPUSHED_PREFIX):
        fix = "push it, and use `htsweep submit`"
        yield CheckResult("error", "these runs had an image that only one machine has", fix)


def check_cluster(batch: Batch) -> Iterator[CheckResult]:
    """Check the cluster's limits, and whether sbatch would accept each resource request."""
    yield from check_inputs(batch)
    config, timeout = options.read_options(batch), batch.settings.scheduler_timeout
    try:
        cluster = commands.query_cluster(timeout)
        plan, warnings = sbatch_plan.make_plan(batch, config, cluster)
    except SchedulerError as error:
        yield CheckResult("error", str(error), error.hint)
        return
    yield CheckResult("ok", f"the cluster {cluster.name} answers, and takes arrays of {plan.max_array:,} jobs")
    yield from warnings
    if shared_filesystem.container_image(batch) and not shutil.which(config.apptainer):
        fix = "unless the nodes have it, load its module, or name the program under `slurm.apptainer`"
        yield CheckResult("warning", f"a container needs {config.apptainer}, which is not on PATH here", fix)
    if not all("time" in flags for flags in plan.options.values()):
        fix = "set `timeout`, or `slurm.time`"
        yield CheckResult("warning", "jobs get the partition's default time limit, which is short at many sites", fix)
    for request in sorted({ArrayRequest.for_job(batch, job) for job in range(len(batch.jobs))})[:20]:
        yield _check_request(request, options.to_flags(plan.allocation(request)), timeout)


def _check_request(request: ArrayRequest, flags: list[str], timeout: float) -> CheckResult:
    size = f"{units.format_size(request.megabytes / 1024)} memory, "
    size += f"{units.plural(request.cpus, 'CPU')} and {units.plural(request.gpus, 'GPU')}"
    try:
        commands.call(["sbatch", "--test-only", *flags, "--wrap=true"], timeout)
    except SchedulerError as error:
        fix = "ask for less, or fix the settings under `slurm`"
        return CheckResult("error", f"no job can have {size}: {error}", fix)
    return CheckResult("ok", f"Slurm would take a job of {size}")
