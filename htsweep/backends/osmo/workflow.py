"""A batch as workflow files. OSMO renders these twice with Jinja, so users' text travels only as base64."""

from __future__ import annotations

import base64
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from htsweep.backends import job_files, remote
from htsweep.config.schema import build, choice, duration, key, named, positive
from htsweep.config.settings import label, matching, variable
from htsweep.errors import HtsweepError
from htsweep.store import harvest, records
from htsweep.store.batch import Batch
from htsweep.worker import spec

PLAN = "workflows.json"
FIRST_PORT, MAX_FILE = 8000, 1024**2
# Lays out a sandbox as HTCondor would: the inputs side by side, and the outbox.
ENTRY = """set -e
launcher=$1 jobs=$2 job=$3 output=$4
shift 4
cd "$(mktemp -d)"
for folder in "$@"; do ln -s "$folder"/* .; done
ln -s "$output" out
exec bash "$launcher" "$jobs" "$job"
"""


@dataclass(frozen=True)
class Options:
    image: str = key(matching(r"\S+", "must be an image's name"), "")
    """A `docker://` image under `environment.container`, or a side's, outranks it."""
    bucket: str = key(
        matching(r"(s3|gs|swift|azure|tos)://[\w./+=:@-]+", "must be a plain URL such as s3://lab/runs"), ""
    )
    """Where code and results pass through, such as `s3://lab/runs`."""
    pool: str = key(label, "")
    """By default OSMO's."""
    priority: str = key(choice("high", "normal", "low"), "")
    """`high`, `normal` or `low`; by default OSMO's."""
    platform: str = key(matching(r"[\w.-]+", "must be a platform's name"), "")
    """By default OSMO's."""
    max_tasks: int = key(positive, 20)
    """The pool's limit on tasks in a workflow."""
    exec_timeout: float = key(duration, 86400)
    """The worker stops a job ten minutes before it (or halfway, if that is later), to upload partial results."""
    queue_timeout: float = key(duration, 2 * 86400)
    """How long a workflow may wait."""
    credentials: dict[str, dict[str, str]] = key(named(named(label, variable), label), {})
    """`{NAME: {VARIABLE: KEY}}`, from OSMO's own store, in place of `secrets`."""


@dataclass
class Planned:
    name: str
    jobs: list[int]


@dataclass
class Workflows:
    exec_timeout: float
    workflows: list[Planned]


def options(batch: Batch) -> Options:
    given = build(Options, batch.settings.typed.get("osmo") or {}, "osmo")
    if not given.bucket:
        raise HtsweepError(
            "the osmo backend needs a bucket", "set osmo: {image: ..., bucket: s3://...} in htsweep.yaml"
        )
    return given


def file_url(given: Options, name: str) -> str:
    """Inputs are fetched by prefix, so each staged file has a folder."""
    return f"{given.bucket.rstrip('/')}/htsweep/files/{name}/"


def batch_url(batch: Batch, given: Options, rest: str) -> str:
    """A batch's token is new for every attempt at a run, so no output is ever written over."""
    return f"{given.bucket.rstrip('/')}/htsweep/batches/{batch.token}/{rest}/"


def lead_name(job: int) -> str:
    return f"job{job}"


class _Part(NamedTuple):
    """What one task of a job's group runs."""

    name: str
    header: spec.Header
    runs: list[spec.RunSpec]
    variables: dict[str, str]


def _services_apart(lead: _Part) -> list[_Part]:
    """The lead, and a task for each of its services. A packed job keeps them inside: each run starts its own."""
    if len(lead.runs) > 1:
        return [lead]
    run = lead.runs[0]
    alone = lead.header.copy()
    alone.update({"retries": 0, "checkpoint_every": 0, "job_timeout": 0})
    alone["steps"] = [step for step in lead.header["steps"] if step["kind"] != "nodes"]
    servers: list[_Part] = []
    hosts = {}
    for step in run["steps"]:
        if step["kind"] == "service":
            index = len(servers)
            task = f"{lead.name}-service{index}"
            address = step["elsewhere"] = spec.Address(host_variable=f"HTSWEEP_HOST_{index}", port=FIRST_PORT + index)
            hosts[address["host_variable"]] = f"{{{{host:{task}}}}}"
            serving = run.copy()
            serving.update({"argv": step["argv"], "timeout": 0})
            serving["steps"] = [other for other in run["steps"] if other["kind"] == "pick"]
            serving["steps"].append(spec.ServeSpec(kind="serve", name=step["name"], address=address))
            servers.append(_Part(task, alone, [serving], {}))
    return [part._replace(variables=hosts) for part in (lead, *servers)]


def _parts(batch: Batch, job: int, header: spec.Header) -> list[_Part]:
    lead, *servers = _services_apart(_Part(lead_name(job), header, job_files.runs(batch, job), {}))
    if batch.settings.nodes == 1:
        return [lead, *servers]
    once = header.copy()
    once["retries"] = 0  # the other nodes would be gone by then
    lead = lead._replace(header=once, variables=lead.variables | {"HTSWEEP_MASTER": f"{{{{host:{lead.name}}}}}"})
    nodes = [
        lead._replace(name=f"{lead.name}-node{rank}", variables=lead.variables | {"HTSWEEP_NODE": str(rank)})
        for rank in range(1, batch.settings.nodes)
    ]
    return [lead, *servers, *nodes]


def _tasks(batch: Batch, given: Options, job: int, header: spec.Header) -> list[dict[str, Any]]:
    """For the template."""
    inputs = [file_url(given, file.name) for file in remote.shared_files(batch)] + [batch_url(batch, given, "control")]
    if batch.own_files(job):
        inputs.append(batch_url(batch, given, f"source/{job}"))
    arguments = [batch.payload.launcher, "/tmp/htsweep/jobs.txt", str(job), "{{output}}"]
    tasks = []
    for index, part in enumerate(_parts(batch, job, header)):
        text = job_files.text(batch, part.header, job, [part.runs])
        if len(text) > MAX_FILE:
            problem = f"run {part.runs[0]['run']}'s job is over OSMO's limit of 1 MiB"
            raise HtsweepError(problem, "pass long values in a file")
        files = {"/tmp/htsweep/entry.sh": ENTRY, "/tmp/htsweep/jobs.txt": text}
        tasks.append(
            {
                "name": part.name,
                "command": ["bash", "/tmp/htsweep/entry.sh"],
                "args": arguments + [f"{{{{input:{n}}}}}" for n in range(len(inputs))],
                "environment": part.variables,
                "files": {path: base64.b64encode(data.encode()).decode() for path, data in files.items()},
                "inputs": inputs,
                "output": batch_url(batch, given, f"out/{job}/{index}"),
            }
        )
    return tasks


def _secret_variables(batch: Batch, given: Options) -> list[str]:
    variables = [name for names in given.credentials.values() for name in names]
    for name in batch.settings.secrets:
        if name not in variables:
            hint = f"use `osmo credential set`, and in place of `secrets`, osmo.credentials: {{NAME: {{{name}: KEY}}}}"
            raise HtsweepError(f"the secret {name} cannot travel in a workflow", hint)
    return variables


def _split(batch: Batch, given: Options) -> list[list[int]]:
    """Each workflow's jobs, the cheapest first."""
    settings, known = batch.settings, harvest.read(batch.project)
    size = settings.nodes + len(settings.services)
    room = given.max_tasks // size
    if not room:
        raise HtsweepError(f"a run has {size} tasks, more than osmo.max_tasks", "raise that, if your pool allows")
    room = min(room, settings.max_parallel or room)
    cost = [sum(known.of(run.command).get("seconds", math.inf) for run in job) for job in batch.jobs]
    order = sorted(range(len(batch.jobs)), key=cost.__getitem__)
    return [order[start : start + room] for start in range(0, len(order), room)]


def render(batch: Batch) -> dict[str, str]:
    given = options(batch)
    image = remote.image(batch, given.image, "osmo.image")
    limit = remote.time_limit(batch, given.exec_timeout, "osmo.exec_timeout")
    header = job_files.header(batch, remote.hosting(batch, limit, _secret_variables(batch, given)))
    stem = re.sub(r"[^a-z0-9]+", "-", batch.sweep.lower())[:24].strip("-") or "sweep"
    plan, files = [], {}
    for index, jobs in enumerate(_split(batch, given)):
        name = f"hs-{stem}-{batch.token}-w{index}"
        asked = {job: batch.jobs[job][0].command.resources for job in jobs}
        names = {one: f"size{n}" if n else "default" for n, one in enumerate(dict.fromkeys(asked.values()))}
        files[f"workflow-{index}.yaml"] = batch.project.render(
            "workflow.yaml.j2",
            name=name,
            image=image,
            exec_timeout=math.ceil(limit),
            queue_timeout=math.ceil(given.queue_timeout),
            platform=given.platform,
            credentials=given.credentials,
            resources={title: one for one, title in names.items()},
            groups=[
                {"name": f"group{job}", "resource": names[asked[job]], "tasks": _tasks(batch, given, job, header)}
                for job in jobs
            ],
        )
        plan.append(Planned(name, jobs))
    return files | {PLAN: records.text(Workflows(math.ceil(limit), plan))}
