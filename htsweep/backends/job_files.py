"""The files that tell the worker what to run. Users' text travels in these as JSON, and in nothing else."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep import units, whoami
from htsweep.store import digests
from htsweep.store.batch import Batch, Staged
from htsweep.sweeps import seeds
from htsweep.values import Run
from htsweep.worker import JOB_FORMAT, spec
from htsweep.worker.outbox import ended_name

JOBS_PER_FILE = 100
HURRIED_GRACE = 5  # seconds, where whoever stops a worker does not wait for long


@dataclass(frozen=True)
class Hosting:
    """What the scheduler does for a job. The worker does the rest itself."""

    places_nodes: bool = True
    checkpoints: bool = False  # it keeps a checkpoint, and starts the job again
    retries: bool = False
    time_limit: float = 0  # when the worker must stop, to be in time for the scheduler's own limit
    secret_variables: Sequence[str] | None = None  # if it sets the secrets, in place of their file
    large: spec.LargeResults | None = None
    route: spec.Route = ""
    patience: float = HURRIED_GRACE  # the most grace that fits in its wait for a job that it stops
    signals_all: bool = False  # it stops a job with SIGCONT and SIGTERM to each of its processes
    own_cgroup: bool = False  # it may kill just one of a job's processes for memory

    def files(self, batch: Batch) -> list[Staged]:
        return [file for file in batch.payload.files if file.role != "secrets" or self.secret_variables is None]


def name(job: int) -> str:
    return f"jobs-{job // JOBS_PER_FILE}.txt"


def job_log(batch: Batch, job: int | str, stream: str) -> Path:
    """The job's own stream, which holds something only if the job failed outside any run."""
    return batch.folder / "jobs" / f"{job}.{stream}"


def fetched_as(url: str) -> str:
    return url.partition("?")[0].rstrip("/").rpartition("/")[2]


def max_log(batch: Batch) -> int:
    """Return the limit in bytes, or 0 for none. A log from which the metric is read is never cut."""
    metric = batch.settings.metric
    return 0 if metric.pattern and not metric.file else int(batch.settings.max_log * units.GB)


def _live(batch: Batch) -> spec.LiveSpec:
    settings, metric = batch.settings, batch.settings.metric
    at_once = min(len(batch.jobs), settings.max_parallel or len(batch.jobs))
    return {
        "kind": "live",
        "interval": max(settings.live_interval, 1),
        "spacing": max(settings.live_interval, 1, at_once / digests.A_SECOND),
        "metric": {"name": metric.name, "file": metric.file, "step": metric.step, "pattern": metric.pattern},
    }


def _shared_steps(batch: Batch, hosting: Hosting) -> list[spec.StepSpec]:
    settings = batch.settings
    steps: list[spec.StepSpec] = []
    if settings.nodes > 1:
        key = hashlib.sha256(f"{batch.token}{batch.created}".encode()).hexdigest()[:16]
        steps.append(spec.NodesSpec(kind="nodes", count=settings.nodes, key=key, spawn=not hosting.places_nodes))
    steps.append(spec.UnpackSpec(kind="unpack"))
    built_here = batch.payload.file("archive") and not settings.environment.archive
    if lines := [*([". ../env/bin/activate"] if built_here else []), *settings.setup]:
        steps.append(spec.SetupSpec(kind="setup", lines=lines))
    if batch.payload.leftovers:
        steps.append(spec.LeftoversSpec(kind="leftovers", names=list(batch.payload.leftovers)))
    if hosting.route and settings.live_interval:
        steps.append(_live(batch))
    return steps


def _resume(batch: Batch, run: Run) -> list[spec.StepSpec]:
    """A run's own earlier attempt holds what it took from another run."""
    settings = batch.settings
    tarballs = [batch.earlier(run.number)] if run.number in batch.resumed else []
    tarballs += [batch.tarball_of(given) for given in run.command.inputs if given.resume]
    if not (tarballs or settings.resume_args):
        return []
    words = seeds.arguments(run, (), settings.resume_args) if settings.resume_args else []
    step: spec.ResumeSpec = {
        "kind": "resume",
        "tarball": str(tarballs[0]) if tarballs else "",
        "arguments": words,
        "patterns": list(settings.checkpoint),
    }
    return [step]


def _own_steps(batch: Batch, run: Run) -> list[spec.StepSpec]:
    settings = batch.settings
    steps: list[spec.StepSpec] = []
    for given in run.command.inputs:
        steps.append(
            spec.PickSpec(kind="pick", input=given.role, origin=given.name, patterns=list(settings.checkpoint))
        )
    steps += _resume(batch, run)
    for title, service in settings.services.items():
        steps.append(
            spec.ServiceSpec(
                kind="service",
                name=title,
                argv=seeds.arguments(run, (), service.command),
                ready=service.ready,
                ready_timeout=service.ready_timeout,
                elsewhere=None,
            )
        )
    if settings.then:
        commands = {title: seeds.arguments(run, (), argv) for title, argv in settings.then.items()}
        steps.append(spec.FollowUpSpec(kind="follow_up", commands=commands, patterns=list(settings.checkpoint)))
    return steps


def _run(batch: Batch, run: Run) -> spec.RunSpec:
    staged, urls = batch.own_inputs(run)
    return {
        "run": run.number,
        "seed": run.seed,
        "argv": seeds.arguments(run, batch.settings.seed_args),
        "cpus": run.command.resources.cpus,
        "gpus": run.command.resources.gpus,
        "timeout": batch.timeout(run),
        "inputs": {given.role: str(batch.tarball_of(given)) for given in run.command.inputs},
        "files": [str(batch.project.root / file.path) for file in staged],
        "links": list(map(fetched_as, urls)),
        "values": run.command.remarks,
        "steps": _own_steps(batch, run),
    }


def runs(batch: Batch, job: int) -> list[spec.RunSpec]:
    return [_run(batch, run) for run in batch.jobs[job]]


def header(batch: Batch, hosting: Hosting) -> spec.Header:
    settings, payload = batch.settings, batch.payload
    in_work = [file for file in payload.files if file.role in ("code", "inputs")]  # the worker measures these itself
    return {
        "format": JOB_FORMAT,
        "first_job": 0,
        "batch": batch.number,
        "stamp": batch.stamp,
        "user": whoami.user(),
        "files": [(file.role, file.name) for file in hosting.files(batch)],
        "links": list(map(fetched_as, payload.urls)),
        "imports": list(payload.imports),
        "python": payload.python if payload.packages else "",
        "environment_bytes": payload.footprint - sum(file.unpacked for file in in_work),
        "env": settings.env,
        "secret_variables": list(hosting.secret_variables or ()),
        "steps": _shared_steps(batch, hosting),
        "outputs": None if settings.outputs is None else list(settings.outputs),
        "max_outputs": int(settings.max_outputs * units.GB),
        "max_log": max_log(batch),
        "metric_file": settings.metric.file,
        "private": batch.is_private,
        "large": hosting.large,
        "grace": settings.grace,
        "grace_if_stopped": min(settings.grace, hosting.patience),
        "route": hosting.route,
        "job_timeout": hosting.time_limit,
        "retries": settings.retries,
        "scheduler_retries": hosting.retries,
        "checkpoint_every": settings.checkpoint_every,
        "max_checkpoints": settings.recovery.max_checkpoints,
        "scheduler_checkpoints": hosting.checkpoints,
        "signals_all": hosting.signals_all,
        "own_cgroup": hosting.own_cgroup,
    }


def text(batch: Batch, shared: spec.Header, first: int, jobs: list[list[spec.RunSpec]]) -> str:
    lines = [{**shared, "first_job": first}, *jobs]
    return "\n".join([batch.payload.python, *map(json.dumps, lines), ""])


def render(batch: Batch, hosting: Hosting) -> dict[str, str]:
    shared, jobs, files = header(batch, hosting), range(len(batch.jobs)), {}
    for first in jobs[::JOBS_PER_FILE]:
        some = [runs(batch, job) for job in jobs[first : first + JOBS_PER_FILE]]
        files[f"jobs/{name(first)}"] = text(batch, shared, first, some)
    packed = [job for job in jobs if hosting.route and len(batch.runs) > len(batch.jobs)]
    return files | {f"jobs/{Path(ended_name(batch.number, job)).name}": "[]" for job in packed}
