"""The HTCondor side of `htsweep shell` and `htsweep doctor`."""

from __future__ import annotations

import functools
import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from htsweep.backends import job_files
from htsweep.backends.condor import commands, submit_file
from htsweep.backends.condor.event_log import EventLog
from htsweep.model import units
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.model.values import ACTIVE_STATES, Resources
from htsweep.store.batch import Batch
from htsweep.util.console import log

# The first release of each series in which a command given to condor_ssh_to_job runs inside the job's container.
_ENTERS_CONTAINERS = {(24, 0): 20, (24, 12): 20, (25, 0): 10}
_ALL_ENTER_CONTAINERS = (25, 10, 1)


def _version(batch: Batch) -> str:
    return commands.call(["condor_version"], batch.settings.scheduler_timeout).split()[1]


def check_shell_support(batch: Batch) -> None:
    """Raise an error, or warn, if this version of HTCondor cannot open a shell in the batch's container."""
    if not batch.payload.has_container:
        return
    version = _version(batch)
    major, minor, patch = numbers = tuple(map(int, version.split(".")))
    if numbers < (24, 0, 20):
        problem = f"a shell in a container needs HTCondor 24.0.20 or later, and this is {version}"
        raise SchedulerError(problem, "use --backend local, where apptainer, docker or podman is installed")
    if numbers < _ALL_ENTER_CONTAINERS and patch < _ENTERS_CONTAINERS.get((major, minor), math.inf):
        log.warning(f"HTCondor {version} may fail to open a shell in a container; 24.0.20, 24.12.20 and 25.0.10 can")


def open_shell(batch: Batch) -> None:
    """Submit an interactive job, and wait until its files are copied back.

    `condor_submit -i` finally calls condor_ssh_to_job, which it finds on PATH. A wrapper of that name adds the
    command that opens the worker's shell.
    """
    real_tool = shutil.which("condor_ssh_to_job")
    if not real_tool:
        raise SchedulerError("condor_ssh_to_job is not on PATH", commands.MISSING_HINT)
    with tempfile.TemporaryDirectory(dir=batch.folder) as folder:
        wrapper = Path(folder, "condor_ssh_to_job")
        enter = f"bash {batch.payload.launcher} {job_files.file_name(0)} shell"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(real_tool)} -ssh "ssh -t" "$@" "{enter}"\n')
        wrapper.chmod(0o755)
        command = ["condor_submit", "-i", os.path.relpath(batch.folder / submit_file.SUBMIT_FILE, batch.results)]
        subprocess.call(command, cwd=batch.results, env={**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"})
    events = EventLog(batch.folder / submit_file.EVENTS_FILE)
    events.read_new_events()
    if not events.jobs:
        raise SchedulerError("the interactive job was not accepted", "HTCondor's reason is above")
    log.info("waiting for the job's files to be copied back")
    while (job := events.jobs[0]).state in ACTIVE_STATES:
        if job.state != "running":
            commands.call(["condor_rm", str(events.cluster)], batch.settings.scheduler_timeout)
            raise SchedulerError(f"the interactive job did not run: {job.detail or job.state}", "see `htsweep doctor`")
        time.sleep(0.5)
        events.read_new_events()


def check_pool(batch: Batch) -> Iterator[CheckResult]:
    """Check that the scheduler responds, and that some machine fits each resource request."""
    command_by_request = {run.command.resources: run.command for run in batch.runs}
    machines = functools.cache(functools.partial(_query_machines, batch))
    try:
        commands.call(["condor_q", "-totals"], batch.settings.scheduler_timeout)
        yield CheckResult("ok", f"the scheduler answers (HTCondor {_version(batch)})")
        for request in sorted(command_by_request, key=repr)[:20]:
            requirements, _ = submit_file.requirements_and_keys(batch, command_by_request[request])
            if batch.payload.has_container:
                requirements.append("HasSingularity =?= true || HasDocker =?= true")
            terms = [re.sub(r"(?i)target[.]", "", term) for term in ["DynamicSlot =!= true", *requirements]]
            constraint = " && ".join(f"({term})" for term in terms)
            if not machines(constraint):
                fix = "loosen `submit.requirements`, choose another `site`, or rebuild: `htsweep env build --force`"
                yield CheckResult("error", f"no machine meets {constraint}", fix)
                return
            yield _check_request(request, machines(constraint), " && ".join(terms[1:]))
    except SchedulerError as error:
        fix = "log in to the access point, or tell the site's staff; or fix the `submit` setting"
        yield CheckResult("error", str(error), fix)


def _query_machines(batch: Batch, constraint: str) -> list[tuple[float, ...]]:
    """Return the memory, disk, cores and GPUs of each machine that matches the constraint."""
    sizes = [f"TotalSlot{name} ?: 0" for name in ("Memory", "Disk", "Cpus", "GPUs")]
    command = ["condor_status", "-constraint", constraint, "-af", *sizes]
    output = commands.call(command, batch.settings.scheduler_timeout)
    return [tuple(map(float, line.split())) for line in output.splitlines()]


def _check_request(resources: Resources, machines: list[tuple[float, ...]], required: str) -> CheckResult:
    need = (resources.memory_gb * 1024, resources.disk_gb * 1024**2, resources.cpus, resources.gpus)
    count = sum(all(available >= needed for available, needed in zip(machine, need)) for machine in machines)
    request = f"{units.format_size(resources.memory_gb)} memory, {units.format_size(resources.disk_gb)} disk"
    request += f", {units.plural(resources.cpus, 'CPU')} and {units.plural(resources.gpus, 'GPU')}"
    if count:
        return CheckResult("ok", f"{units.plural(count, 'machine')} can give {request}")
    memory, disk, cpus, gpus = map(max, zip(*machines))
    largest = f"{units.format_size(memory / 1024)}, {units.format_size(disk / 1024**2)}, {cpus:g} and {gpus:g}"
    largest += f", among machines with {required}" if required else ""
    return CheckResult("error", f"no machine can give {request}", f"ask for less; the largest available are {largest}")
