"""The `osmo` section of the settings, and the workflow files of a batch.

OSMO renders these files twice with Jinja, so users' text is included only as base64.
"""

from __future__ import annotations

import base64
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from htsweep.backends import job_files, object_storage
from htsweep.backends.run_specs import run_specs
from htsweep.config.schema import choice, dict_of, duration, key, positive, read_dataclass
from htsweep.config.settings import matching, simple_name, variable_name
from htsweep.model.errors import HtsweepError
from htsweep.store import harvest, records
from htsweep.store.batch import Batch
from htsweep.worker import spec

PLAN_FILE = "workflows.json"
FIRST_PORT, MAX_FILE_BYTES = 8000, 1024**2
# Each task's entry script. It builds the sandbox that HTCondor would: all inputs in one folder, and the outbox.
ENTRY_SCRIPT = """set -e
launcher=$1 jobs=$2 job=$3 output=$4
shift 4
cd "$(mktemp -d)"
for folder in "$@"; do ln -s "$folder"/* .; done
ln -s "$output" out
exec bash "$launcher" "$jobs" "$job"
"""


@dataclass(frozen=True)
class OsmoOptions:
    image: str = key(matching(r"\S+", "must be an image's name"), "")
    """The container image. A `docker://` image in `environment.container`, also a group's, is used instead."""
    bucket: str = key(
        matching(r"(s3|gs|swift|azure|tos)://[\w./+=:@-]+", "must be a plain URL such as s3://lab/runs"), ""
    )
    """The bucket through which code and results are transferred, such as `s3://lab/runs`."""
    pool: str = key(simple_name, "")
    """The OSMO pool; by default OSMO chooses."""
    priority: str = key(choice("high", "normal", "low"), "")
    """`high`, `normal` or `low`; by default OSMO chooses."""
    platform: str = key(matching(r"[\w.-]+", "must be a platform's name"), "")
    """The platform within the pool; by default OSMO chooses."""
    max_tasks: int = key(positive, 20)
    """The pool's limit on tasks in a workflow."""
    exec_timeout: float = key(duration, 86400)
    """A job's time limit. The worker stops ten minutes earlier (halfway at the earliest) to upload partial results."""
    queue_timeout: float = key(duration, 2 * 86400)
    """How long a workflow may wait in the queue."""
    credentials: dict[str, dict[str, str]] = key(dict_of(dict_of(simple_name, variable_name), simple_name), {})
    """`{NAME: {VARIABLE: KEY}}`, from OSMO's own store, in place of `secrets`."""


@dataclass
class PlannedWorkflow:
    name: str
    jobs: list[int]


@dataclass
class WorkflowPlan:
    """The record workflows.json: how a batch's jobs are divided among workflows."""

    exec_timeout: float
    workflows: list[PlannedWorkflow]


def read_options(batch: Batch) -> OsmoOptions:
    config = read_dataclass(OsmoOptions, batch.settings.raw.get("osmo") or {}, "osmo")
    if not config.bucket:
        hint = "set osmo: {image: ..., bucket: s3://...} in htsweep.yaml"
        raise HtsweepError("the osmo backend needs a bucket", hint)
    return config


def file_url(config: OsmoOptions, name: str) -> str:
    """Return the URL of a staged file's folder. OSMO fetches inputs by prefix, so each file has a folder."""
    return f"{config.bucket.rstrip('/')}/htsweep/files/{name}/"


def batch_url(batch: Batch, config: OsmoOptions, subfolder: str) -> str:
    """Return the URL of a folder of the batch. Each batch has a new token, so no output is ever overwritten."""
    return f"{config.bucket.rstrip('/')}/htsweep/batches/{batch.token}/{subfolder}/"


def lead_task_name(job: int) -> str:
    return f"job{job}"


class _GroupTask(NamedTuple):
    """One task in a job's group: the lead task, a service, or a further node."""

    name: str
    header: spec.JobHeader
    runs: list[spec.RunSpec]
    variables: dict[str, str]


def _split_off_services(lead: _GroupTask) -> list[_GroupTask]:
    """Return the lead task and a task for each service. In a packed job, each run starts its own services instead."""
    if len(lead.runs) > 1:
        return [lead]
    run = lead.runs[0]
    service_header = lead.header.copy()
    service_header.update({"retries": 0, "checkpoint_every": 0, "job_timeout": 0})
    service_header["steps"] = [step for step in lead.header["steps"] if step["kind"] != "nodes"]
    services: list[_GroupTask] = []
    hosts = {}
    for step in run["steps"]:
        if step["kind"] == "service":
            index = len(services)
            task = f"{lead.name}-service{index}"
            address = spec.ServiceAddress(host_variable=f"HTSWEEP_HOST_{index}", port=FIRST_PORT + index)
            step["elsewhere"] = address
            hosts[address["host_variable"]] = f"{{{{host:{task}}}}}"
            service_run = run.copy()
            service_run.update({"argv": step["argv"], "timeout": 0})
            service_run["steps"] = [other for other in run["steps"] if other["kind"] == "pick"]
            service_run["steps"].append(spec.ServeSpec(kind="serve", name=step["name"], address=address))
            services.append(_GroupTask(task, service_header, [service_run], {}))
    return [part._replace(variables=hosts) for part in (lead, *services)]


def _group_tasks(batch: Batch, job: int, header: spec.JobHeader) -> list[_GroupTask]:
    lead, *services = _split_off_services(_GroupTask(lead_task_name(job), header, run_specs(batch, job), {}))
    if batch.settings.nodes == 1:
        return [lead, *services]
    no_retries = header.copy()
    no_retries["retries"] = 0  # the other nodes would have exited before a retry
    lead = lead._replace(header=no_retries, variables=lead.variables | {"HTSWEEP_MASTER": f"{{{{host:{lead.name}}}}}"})
    nodes = [
        lead._replace(name=f"{lead.name}-node{rank}", variables=lead.variables | {"HTSWEEP_NODE": str(rank)})
        for rank in range(1, batch.settings.nodes)
    ]
    return [lead, *services, *nodes]


def _template_tasks(batch: Batch, config: OsmoOptions, job: int, header: spec.JobHeader) -> list[dict[str, Any]]:
    """Return the tasks of a job's group, in the form that the workflow template expects."""
    inputs = [file_url(config, file.name) for file in object_storage.shared_files(batch)]
    inputs.append(batch_url(batch, config, "control"))
    if batch.per_job_files(job):
        inputs.append(batch_url(batch, config, f"source/{job}"))
    arguments = [batch.payload.launcher, "/tmp/htsweep/jobs.txt", str(job), "{{output}}"]
    tasks = []
    for index, task in enumerate(_group_tasks(batch, job, header)):
        text = job_files.format_file(batch, task.header, job, [task.runs])
        if len(text) > MAX_FILE_BYTES:
            problem = f"run {task.runs[0]['run']}'s job is over OSMO's limit of 1 MiB"
            raise HtsweepError(problem, "pass long values in a file")
        files = {"/tmp/htsweep/entry.sh": ENTRY_SCRIPT, "/tmp/htsweep/jobs.txt": text}
        tasks.append(
            {
                "name": task.name,
                "command": ["bash", "/tmp/htsweep/entry.sh"],
                "args": arguments + [f"{{{{input:{n}}}}}" for n in range(len(inputs))],
                "environment": task.variables,
                "files": {path: base64.b64encode(data.encode()).decode() for path, data in files.items()},
                "inputs": inputs,
                "output": batch_url(batch, config, f"out/{job}/{index}"),
            }
        )
    return tasks


def _secret_variables(batch: Batch, config: OsmoOptions) -> list[str]:
    variables = [name for names in config.credentials.values() for name in names]
    for name in batch.settings.secrets:
        if name not in variables:
            hint = f"use `osmo credential set`, and in place of `secrets`, osmo.credentials: {{NAME: {{{name}: KEY}}}}"
            raise HtsweepError(f"the secret {name} cannot be put in a workflow", hint)
    return variables


def _split_into_workflows(batch: Batch, config: OsmoOptions) -> list[list[int]]:
    """Divide the jobs among workflows, shortest first according to the times that `harvest` recorded."""
    settings, measured = batch.settings, harvest.read(batch.project)
    tasks = settings.nodes + len(settings.services)
    jobs_per_workflow = config.max_tasks // tasks
    if not jobs_per_workflow:
        raise HtsweepError(f"a run has {tasks} tasks, more than osmo.max_tasks", "raise it, if your pool allows")
    jobs_per_workflow = min(jobs_per_workflow, settings.max_parallel or jobs_per_workflow)
    seconds = [sum(measured.lookup(run.command).get("seconds", math.inf) for run in job) for job in batch.jobs]
    order = sorted(range(len(batch.jobs)), key=seconds.__getitem__)
    return [order[start : start + jobs_per_workflow] for start in range(0, len(order), jobs_per_workflow)]


def render(batch: Batch) -> dict[str, str]:
    config = read_options(batch)
    image = object_storage.image_name(batch, config.image, "osmo.image")
    limit = object_storage.job_time_limit(batch, config.exec_timeout, "osmo.exec_timeout")
    features = object_storage.scheduler_features(batch, limit, _secret_variables(batch, config))
    header = job_files.make_header(batch, features)
    stem = re.sub(r"[^a-z0-9]+", "-", batch.sweep.lower())[:24].strip("-") or "sweep"
    plan, files = [], {}
    for index, jobs in enumerate(_split_into_workflows(batch, config)):
        name = f"hs-{stem}-{batch.token}-w{index}"
        requests = {job: batch.jobs[job][0].command.resources for job in jobs}
        sizes = {request: f"size{n}" if n else "default" for n, request in enumerate(dict.fromkeys(requests.values()))}
        groups = [
            {"name": f"group{job}", "resource": sizes[request], "tasks": _template_tasks(batch, config, job, header)}
            for job, request in requests.items()
        ]
        files[f"workflow-{index}.yaml"] = batch.project.render_template(
            "workflow.yaml.j2",
            name=name,
            image=image,
            exec_timeout=math.ceil(limit),
            queue_timeout=math.ceil(config.queue_timeout),
            platform=config.platform,
            credentials=config.credentials,
            resources={size: request for request, size in sizes.items()},
            groups=groups,
        )
        plan.append(PlannedWorkflow(name, jobs))
    return files | {PLAN_FILE: records.to_json(WorkflowPlan(math.ceil(limit), plan))}
