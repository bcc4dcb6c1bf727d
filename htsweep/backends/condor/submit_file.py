"""A batch as a submit file. Every path in it is relative and of our own making; no user's text gets in."""

from __future__ import annotations

import math
import os
import re
from functools import cache

from htsweep.backends import job_files
from htsweep.backends.condor import policy, tools
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.store.batch import Batch
from htsweep.values import Resources
from htsweep.worker import EXIT_CHECKPOINT

SUBMIT_FILE, ITEMS, EVENTS = "job.sub", "items.txt", "events.log"


def is_factory(batch: Batch) -> bool:
    """Whether the scheduler makes the jobs as it goes (late materialization), and not all at once."""
    return len(batch.jobs) > min(batch.settings.max_idle, batch.settings.max_parallel or math.inf)


@cache
def _access_point() -> str:
    try:
        return tools.call(["condor_config_val", "FULL_HOSTNAME"], 10).strip()
    except SchedulerError:
        return ""


@cache
def _columns(asked: Resources) -> str:
    return f"{math.ceil(asked.memory_gb * 1024)} {math.ceil(asked.disk_gb * 1024**2)} {asked.cpus} {asked.gpus}"


def render(batch: Batch) -> dict[str, str]:
    settings, here = batch.settings, os.path.realpath(batch.results)
    if re.search(r'\$\w*\(|["\n]', here):
        raise HtsweepError(f"HTCondor cannot work in {here}", "move the project to a path without quotes or $(")
    paths = {
        file.role: os.path.relpath(os.path.realpath(batch.project.root / file.path), here)
        for file in batch.payload.files
    }
    records = batch.folder.relative_to(batch.results).as_posix()
    executable = paths.pop("job")
    throttle = {}
    if is_factory(batch):
        throttle = {"max_idle": settings.max_idle} | (
            {"max_materialize": settings.max_parallel} if settings.max_parallel else {}
        )
    text = batch.project.render(
        "job.sub.j2",
        name=re.sub(r"[^\w.+-]", "_", batch.sweep, flags=re.A),
        token=batch.token,
        records=records,
        executable=executable,
        inputs=[*paths.values(), f"{records}/cancelled.json", f"{records}/jobs/$(job_file)"],
        checkpoint_exit_code=EXIT_CHECKPOINT,
        requirements=[policy.avoidance(settings, _access_point())],
        policy=policy.expressions(settings, retries=settings.retries),
        extra=throttle,
        columns="job,job_file,job_memory,job_disk,job_cpus,job_gpus",
    )
    items = "".join(
        f"{job} {job_files.name(job)} {_columns(runs[0].command.resources)}\n" for job, runs in enumerate(batch.jobs)
    )
    specs = job_files.render(batch, scheduler_checkpoints=True, scheduler_retries=True)
    return {SUBMIT_FILE: text, ITEMS: items, **specs}
