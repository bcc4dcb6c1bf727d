"""The Slurm side of `htsweep shell` and `htsweep doctor`."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator

from htsweep import units
from htsweep.backends import sandbox
from htsweep.backends.slurm import options, terms, tools
from htsweep.backends.slurm.places import folder
from htsweep.backends.slurm.terms import Request
from htsweep.errors import Finding, SchedulerError
from htsweep.names import UNPUSHED
from htsweep.progress import log
from htsweep.store.batch import Batch

_FOR_SBATCH_ALONE = ("signal", "requeue", "no-requeue", "mail-type", "mail-user")


def shell(batch: Batch) -> None:
    """Open a shell in the sandbox of the batch's job, with srun."""
    if not shutil.which("srun"):
        raise SchedulerError("srun is not on PATH", tools.ELSEWHERE)
    allocation = terms.read(batch).allocation(Request.of(batch, 0)) | {"nodes": "1"}
    flags = options.words({name: value for name, value in allocation.items() if name not in _FOR_SBATCH_ALONE})
    script = ["bash", str(folder(batch) / terms.SCRIPT), str(folder(batch)), "shell"]
    log.info("waiting for a node")
    status = subprocess.call(["srun", *flags, *["--pty"] * os.isatty(0), *script], env=tools.environment())
    if status and not (batch.results / "logs").exists():
        raise SchedulerError("the interactive job did not run", "Slurm's reason is above")


def obstacles(batch: Batch) -> Iterator[Finding]:
    """Yield an error for each input or image that Slurm jobs cannot get."""
    yield from sandbox.unreachable(batch)
    if batch.payload.image.startswith(UNPUSHED):
        yield Finding("error", "these runs had an image that only one machine has", "push it, and use `htsweep submit`")


def examine(batch: Batch) -> Iterator[Finding]:
    """Check the cluster's limits, and whether sbatch would accept each resource request."""
    yield from obstacles(batch)
    config, timeout = options.read(batch), batch.settings.scheduler_timeout
    try:
        cluster = tools.cluster(timeout)
        plan, warnings = terms.of(batch, config, cluster)
    except SchedulerError as error:
        yield Finding("error", str(error), error.hint)
        return
    yield Finding("ok", f"the cluster {cluster.name} answers, and takes arrays of {plan.max_array:,} jobs")
    yield from warnings
    if sandbox.image(batch) and not shutil.which(config.apptainer):
        fix = "unless the nodes have it, load its module, or name the program under `slurm.apptainer`"
        yield Finding("warning", f"a container needs {config.apptainer}, which is not on PATH here", fix)
    if not all("time" in flags for flags in plan.options.values()):
        fix = "set `timeout`, or `slurm.time`"
        yield Finding("warning", "jobs get the partition's default time limit, which is short at many sites", fix)
    for request in sorted({Request.of(batch, job) for job in range(len(batch.jobs))})[:20]:
        yield _room_for(request, options.words(plan.allocation(request)), timeout)


def _room_for(request: Request, flags: list[str], timeout: float) -> Finding:
    size = f"{units.show_size(request.megabytes / 1024)} memory, "
    size += f"{units.plural(request.cpus, 'CPU')} and {units.plural(request.gpus, 'GPU')}"
    try:
        tools.call(["sbatch", "--test-only", *flags, "--wrap=true"], timeout)
    except SchedulerError as error:
        return Finding("error", f"no job can have {size}: {error}", "ask for less, or fix the settings under `slurm`")
    return Finding("ok", f"Slurm would take a job of {size}")
