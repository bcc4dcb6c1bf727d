"""The cluster for someone who is watching: interactive jobs, and checks of the set-up."""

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
    if not shutil.which("srun"):
        raise SchedulerError("srun is not on PATH", tools.ELSEWHERE)
    given = terms.read(batch).allocation(Request.of(batch, 0)) | {"nodes": "1"}
    words = options.words({name: value for name, value in given.items() if name not in _FOR_SBATCH_ALONE})
    script = ["bash", str(folder(batch) / terms.SCRIPT), str(folder(batch)), "shell"]
    log.info("waiting for a node")
    status = subprocess.call(["srun", *words, *["--pty"] * os.isatty(0), *script], env=tools.environment())
    if status and not (batch.results / "logs").exists():
        raise SchedulerError("the interactive job did not run", "Slurm's reason is above")


def obstacles(batch: Batch) -> Iterator[Finding]:
    yield from sandbox.unreachable(batch)
    if batch.payload.image.startswith(UNPUSHED):
        yield Finding("error", "these runs had an image that only one machine has", "push it, and use `htsweep submit`")


def examine(batch: Batch) -> Iterator[Finding]:
    yield from obstacles(batch)
    given, patience = options.read(batch), batch.settings.scheduler_timeout
    try:
        cluster = tools.cluster(patience)
        agreed, doubts = terms.of(batch, given, cluster)
    except SchedulerError as problem:
        yield Finding("error", str(problem), problem.hint)
        return
    yield Finding("ok", f"the cluster {cluster.name} answers, and takes arrays of {agreed.max_array:,} jobs")
    yield from doubts
    if sandbox.image(batch) and not shutil.which(given.apptainer):
        fix = "unless the nodes have it, load its module, or name the program under `slurm.apptainer`"
        yield Finding("warning", f"a container needs {given.apptainer}, which is not on PATH here", fix)
    if not all("time" in one for one in agreed.options.values()):
        fix = "set `timeout`, or `slurm.time`"
        yield Finding("warning", "jobs get the partition's default time limit, which is short at many sites", fix)
    for request in sorted({Request.of(batch, job) for job in range(len(batch.jobs))})[:20]:
        yield _room_for(request, options.words(agreed.allocation(request)), patience)


def _room_for(request: Request, words: list[str], patience: float) -> Finding:
    asked = f"{units.show_size(request.megabytes / 1024)} memory, "
    asked += f"{units.plural(request.cpus, 'CPU')} and {units.plural(request.gpus, 'GPU')}"
    try:
        tools.call(["sbatch", "--test-only", *words, "--wrap=true"], patience)
    except SchedulerError as problem:
        return Finding("error", f"no job can have {asked}: {problem}", "ask for less, or mend the keys under `slurm`")
    return Finding("ok", f"Slurm would take a job of {asked}")
