"""A batch as workflow files. OSMO renders these twice with Jinja, so users' text travels only as base64."""

from __future__ import annotations

import base64
import json
import math
import re
from dataclasses import dataclass
from typing import Any

from htsweep.backends import job_files, remote
from htsweep.config.schema import build, choice, key, named
from htsweep.config.settings import duration, label, matching, positive, variable
from htsweep.errors import HtsweepError
from htsweep.store import harvest
from htsweep.store.batch import Batch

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
    bucket: str = key(
        matching(r"(s3|gs|swift|azure|tos)://[\w./+=:@-]+", "must be a plain URL such as s3://lab/runs"), ""
    )
    pool: str = key(label, "")
    priority: str = key(choice("high", "normal", "low"), "")
    platform: str = key(matching(r"[\w.-]+", "must be a platform's name"), "")
    max_tasks: int = key(positive, 20)
    exec_timeout: float = key(duration, 86400)
    queue_timeout: float = key(duration, 2 * 86400)
    credentials: dict[str, dict[str, str]] = key(named(named(label, variable), label), {})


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


def _tasks(batch: Batch, given: Options, job: int, header: dict[str, Any]) -> list[dict[str, Any]]:
    settings, lead, runs = batch.settings, lead_name(job), job_files.runs(batch, job)
    hosts = {}
    companions: list[tuple[str, list[dict[str, Any]], dict[str, str]]] = []
    # A packed job keeps its services inside, since each of its runs starts its own.
    for index, (name, service) in enumerate(runs[0].get("services", {}).items() if len(runs) == 1 else ()):
        task, place = f"{lead}-service{index}", {"port": FIRST_PORT + index, "variable": f"HTSWEEP_HOST_{index}"}
        hosts[place["variable"]] = f"{{{{host:{task}}}}}"
        own = {k: v for k, v in runs[0].items() if k not in ("services", "then")}
        companions.append((task, [own | {"argv": service["argv"], "timeout": 0, "serve": place | {"name": name}}], {}))
        service.update(place)
    master = {"HTSWEEP_MASTER": f"{{{{host:{lead}}}}}"} if settings.nodes > 1 else {}
    nodes = [(f"{lead}-node{rank}", runs, {"HTSWEEP_NODE": str(rank)}) for rank in range(1, settings.nodes)]
    inputs = [file_url(given, file.name) for file in remote.shared_files(batch)] + [batch_url(batch, given, "control")]
    inputs += [batch_url(batch, given, f"source/{job}")] * bool(batch.jobs[job][0].command.source)
    tasks = []
    for index, (name, content, variables) in enumerate([(lead, runs, {}), *companions, *nodes]):
        alone = {"nodes": 1, "retries": 0, "checkpoint_every": 0, "job_timeout": 0} if "serve" in content[0] else {}
        alone |= {"retries": 0} if settings.nodes > 1 else {}  # the other nodes would be gone by then
        text = job_files.text(batch, header | alone, job, [content])
        if len(text) > MAX_FILE:
            raise HtsweepError(
                f"run {runs[0]['run']}'s job is over OSMO's limit of 1 MiB", "pass long values in a file"
            )
        files = {"/tmp/htsweep/entry.sh": ENTRY, "/tmp/htsweep/jobs.txt": text}
        arguments = [batch.payload.launcher, "/tmp/htsweep/jobs.txt", str(job), "{{output}}"]
        tasks.append(
            {
                "name": name,
                "command": ["bash", "/tmp/htsweep/entry.sh"],
                "args": arguments + [f"{{{{input:{n}}}}}" for n in range(len(inputs))],
                "environment": hosts | master | variables,
                "files": {path: base64.b64encode(data.encode()).decode() for path, data in files.items()},
                "inputs": inputs,
                "output": batch_url(batch, given, f"out/{job}/{index}"),
            }
        )
    return tasks


def render(batch: Batch) -> dict[str, str]:
    given, settings = options(batch), batch.settings
    image, limit = (
        remote.image(batch, given.image, "osmo.image"),
        remote.time_limit(batch, given.exec_timeout, "osmo.exec_timeout"),
    )
    variables = [name for names in given.credentials.values() for name in names]
    if lacking := [name for name in settings.secrets if name not in variables]:
        hint = (
            f"use `osmo credential set`, and in place of `secrets`, osmo.credentials: {{NAME: {{{lacking[0]}: KEY}}}}"
        )
        raise HtsweepError(f"the secret {lacking[0]} cannot travel in a workflow", hint)
    header = job_files.header(batch, **remote.worker_settings(batch, limit, variables))
    room = given.max_tasks // (size := settings.nodes + len(settings.services))
    if not room:
        raise HtsweepError(f"a run has {size} tasks, more than osmo.max_tasks", "raise that, if your pool allows")
    room, known = min(room, settings.max_parallel or room), harvest.read(batch.project)
    cost = [sum(known.get(harvest.key(run.command), {}).get("seconds", math.inf) for run in job) for job in batch.jobs]
    order = sorted(range(len(batch.jobs)), key=cost.__getitem__)
    plan: list[dict[str, Any]] = []
    files = {}
    for start in range(0, len(order), room):
        jobs, stem = order[start : start + room], re.sub(r"[^a-z0-9]+", "-", batch.sweep.lower())[:24].strip("-")
        name = f"hs-{stem or 'sweep'}-{batch.token}-w{len(plan)}"
        asked = {job: batch.jobs[job][0].command.resources for job in jobs}
        names = {one: f"size{n}" if n else "default" for n, one in enumerate(dict.fromkeys(asked.values()))}
        files[f"workflow-{len(plan)}.yaml"] = batch.project.render(
            "workflow.yaml.j2",
            name=name,
            image=image,
            exec_timeout=math.ceil(limit),
            queue_timeout=math.ceil(given.queue_timeout),
            platform=given.platform,
            credentials=given.credentials,
            resources={title: one for one, title in names.items()},
            groups=[
                {"name": f"group{j}", "resource": names[asked[j]], "tasks": _tasks(batch, given, j, header)}
                for j in jobs
            ],
        )
        plan.append({"name": name, "jobs": jobs})
    return files | {PLAN: json.dumps({"format": 1, "exec_timeout": math.ceil(limit), "workflows": plan}) + "\n"}
