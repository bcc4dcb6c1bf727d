"""The HTCondor side of `htsweep shell` and `htsweep doctor`."""

from __future__ import annotations

import math
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from htsweep.backends import job_files
from htsweep.backends.condor import commands, schedd, site_limits, submit_file
from htsweep.backends.condor.event_log import EventLog
from htsweep.backends.condor.machines import Machines, required_of_machine
from htsweep.model.errors import CheckResult, SchedulerError
from htsweep.model.values import ACTIVE_STATES
from htsweep.store.batch import Batch
from htsweep.util.console import log

# The first release of each series in which a command given to condor_ssh_to_job runs inside the job's container.
_ENTERS_CONTAINERS = {(24, 0): 20, (24, 12): 20, (25, 0): 10}
_ALL_ENTER_CONTAINERS = (25, 10, 1)
# An interactive job runs a placeholder, which HTCondor kills at login, but not in a container. There the usual one
# lasts three minutes. This one ends with the shell, or else once that time is over and nobody is connected.
_SHELL_ENDED = ".shell-ended"
_PLACEHOLDER = (
    "cd ${_CONDOR_SCRATCH_DIR}; { sleep 180; : >.waited; } & "
    f"until test -e {_SHELL_ENDED} || test -e .waited -a ! -d .condor_ssh_to_job_1; do sleep 1; done"
)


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
        enter = f"bash {batch.payload.launcher} {job_files.file_name(0)} shell; : >{_SHELL_ENDED}"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(real_tool)} -ssh "ssh -t" "$@" "{enter}"\n')
        wrapper.chmod(0o755)
        command = ["condor_submit", "-i", os.path.relpath(batch.folder / submit_file.SUBMIT_FILE, batch.results)]
        env = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
        if batch.payload.has_container:
            env["_CONDOR_INTERACTIVE_SUBMIT_ARGS_OVERRIDE"] = f"\"-c '{_PLACEHOLDER}'\""
        subprocess.call(command, cwd=batch.results, env=env)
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
    """Check that the scheduler responds, that its limits are known, and that some machine fits each request."""
    command_by_request = {run.command.resources: run.command for run in batch.runs}
    timeout = batch.settings.scheduler_timeout
    machines = Machines(timeout)
    try:
        commands.call(["condor_q", "-totals"], timeout)
        yield CheckResult("ok", f"the scheduler answers (HTCondor {_version(batch)})")
        yield from site_limits.check_limits(batch, schedd.query_config(timeout, expand_macros=True))
        for request in sorted(command_by_request, key=repr)[:20]:
            requirements = required_of_machine(batch, command_by_request[request])
            yield machines.check(requirements, request)
            if not machines.matching(requirements):
                return
    except SchedulerError as error:
        fix = "log in to the access point, or tell the site's staff; or fix the `submit` setting"
        yield CheckResult("error", str(error), fix)
