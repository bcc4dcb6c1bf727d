"""The files that tell the worker what to run. Users' text travels in these as JSON, and in nothing else."""

from __future__ import annotations

import getpass
import hashlib
import json
from pathlib import Path
from typing import Any

from htsweep import units
from htsweep.store.batch import Batch
from htsweep.sweeps import seeds
from htsweep.values import Run
from htsweep.worker import JOB_FORMAT

JOBS_PER_FILE = 100


def name(job: int) -> str:
    return f"jobs-{job // JOBS_PER_FILE}.txt"


def job_log(batch: Batch, job: int | str, stream: str) -> Path:
    """The job's own stream, which holds something only if the job failed outside any run."""
    return batch.folder / "jobs" / f"{job}.{stream}"


def _run(batch: Batch, run: Run) -> dict[str, Any]:
    argv = seeds.arguments(run, batch.settings.seed_args)
    settings, source, trained = batch.settings, batch.source(run), run.command.source
    more: dict[str, Any] = {"source": {"path": str(source), "name": trained.name}} if trained else {}
    if settings.then:
        more["then"] = {name: seeds.arguments(run, (), argv) for name, argv in settings.then.items()}
    if settings.services:
        more["services"] = {
            name: {
                "argv": seeds.arguments(run, (), one.command),
                "ready": one.ready,
                "ready_timeout": one.ready_timeout,
            }
            for name, one in settings.services.items()
        }
    return {
        **more,
        "run": run.number,
        "seed": run.seed,
        "argv": argv,
        "cpus": run.command.resources.cpus,
        "timeout": batch.timeout(run),
    }


def runs(batch: Batch, job: int) -> list[dict[str, Any]]:
    return [_run(batch, run) for run in batch.jobs[job]]


def header(batch: Batch, **overrides: Any) -> dict[str, Any]:
    settings = batch.settings
    in_work = map(batch.payload.file, ("code", "inputs"))  # the worker measures these itself
    return {
        "format": JOB_FORMAT,
        "batch": batch.number,
        "stamp": batch.stamp,
        "key": hashlib.sha256(f"{batch.token}{batch.created}".encode()).hexdigest()[
            :16
        ],  # by which nodes know each other
        "spawn": False,
        "user": getpass.getuser(),
        "files": [(file.role, file.name) for file in batch.payload.files],
        "links": [url.partition("?")[0].rstrip("/").rpartition("/")[2] for url in batch.payload.urls],
        "environment_bytes": batch.payload.footprint - sum(file.unpacked for file in in_work if file),
        "max_checkpoints": settings.recovery.max_checkpoints,
        "max_outputs": int(settings.max_outputs * units.GB),
        "max_log": int(settings.max_log * units.GB),
        "imports": batch.payload.imports,
        "scheduler_checkpoints": False,
        "scheduler_retries": False,
        **{
            key: getattr(settings, key)
            for key in ("retries", "checkpoint_every", "grace", "setup", "env", "checkpoint", "nodes", "outputs")
        },
        **overrides,
    }


def text(batch: Batch, spec: dict[str, Any], first: int, jobs: list[list[dict[str, Any]]]) -> str:
    return "\n".join([batch.payload.python, *map(json.dumps, [{**spec, "first_job": first}, *jobs]), ""])


def render(batch: Batch, **overrides: Any) -> dict[str, str]:
    spec, jobs = header(batch, **overrides), range(len(batch.jobs))
    return {
        f"jobs/{name(first)}": text(
            batch, spec, first, [runs(batch, job) for job in jobs[first : first + JOBS_PER_FILE]]
        )
        for first in jobs[::JOBS_PER_FILE]
    }
