"""The pool for someone who is watching: interactive jobs, and checks of the set-up."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from htsweep import units
from htsweep.backends import job_files
from htsweep.backends.condor import submit_file, tools
from htsweep.backends.condor.events import EventLog
from htsweep.errors import Finding, SchedulerError
from htsweep.progress import log
from htsweep.store.batch import Batch
from htsweep.values import LIVE


def shell(batch: Batch) -> None:
    """condor_submit -i ends by calling condor_ssh_to_job, found on PATH. Ours adds the command that enters the run."""
    real = shutil.which("condor_ssh_to_job")
    if not real:
        raise SchedulerError("condor_ssh_to_job is not on PATH", tools.ELSEWHERE)
    with tempfile.TemporaryDirectory(dir=batch.folder) as folder:
        wrapper = Path(folder, "condor_ssh_to_job")
        enter = f"bash {batch.payload.launcher} {job_files.name(0)} shell"
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(real)} -ssh "ssh -t" "$@" "{enter}"\n')
        wrapper.chmod(0o755)
        command = ["condor_submit", "-i", os.path.relpath(batch.folder / submit_file.SUBMIT_FILE, batch.results)]
        subprocess.call(command, cwd=batch.results, env={**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"})
    events = EventLog(batch.folder / submit_file.EVENTS)
    events.catch_up()
    if not events.jobs:
        raise SchedulerError("the interactive job was not accepted", "HTCondor's reason is above")
    log.info("waiting for the job to send its files back")
    while (job := events.jobs[0]).state in LIVE:
        if job.state != "running":
            tools.call(["condor_rm", str(events.cluster)], batch.settings.scheduler_timeout)
            raise SchedulerError(f"the interactive job did not run: {job.detail or job.state}", "see `htsweep doctor`")
        time.sleep(0.5)
        events.catch_up()


def examine(batch: Batch) -> Iterator[Finding]:
    patience = batch.settings.scheduler_timeout
    requirements, _ = submit_file.demands(batch)
    try:
        tools.call(["condor_q", "-totals"], patience)
        yield Finding("ok", f"the scheduler answers (HTCondor {tools.call(['condor_version'], patience).split()[1]})")
        wanted = " && ".join(
            f"({re.sub(r'(?i)target[.]', '', one)})" for one in ["DynamicSlot =!= true", *requirements]
        )
        if batch.payload.image or batch.payload.file("container"):
            wanted += " && (HasSingularity =?= true || HasDocker =?= true)"
        sizes = [f"TotalSlot{name} ?: 0" for name in ("Memory", "Disk", "Cpus", "GPUs")]
        answer = tools.call(["condor_status", "-constraint", wanted, "-af", *sizes], patience)
    except SchedulerError as problem:
        yield Finding("error", str(problem), "log in to the access point, or tell the site's staff; or mend `submit`")
        return
    slots = [tuple(map(float, line.split())) for line in answer.splitlines()]
    for asked in sorted({run.command.resources for run in batch.runs}, key=repr)[:20]:
        need = (asked.memory_gb * 1024, asked.disk_gb * 1024**2, asked.cpus, asked.gpus)
        count = sum(all(has >= needs for has, needs in zip(slot, need)) for slot in slots)
        request = f"{units.show_size(asked.memory_gb)} memory, {units.show_size(asked.disk_gb)} disk"
        request += f", {units.plural(asked.cpus, 'CPU')} and {units.plural(asked.gpus, 'GPU')}"
        if count:
            yield Finding("ok", f"{units.plural(count, 'machine')} can give {request}")
        elif slots:
            memory, disk, cpus, gpus = map(max, zip(*slots))
            most = f"{units.show_size(memory / 1024)}, {units.show_size(disk / 1024**2)}, {cpus:g} and {gpus:g}"
            yield Finding("error", f"no machine can give {request}", f"ask for less; the most of each is {most}")
        else:
            yield Finding(
                "error", f"no machine meets {wanted}", "loosen `submit.requirements`, or choose another `site`"
            )
            return
