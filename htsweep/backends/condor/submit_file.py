"""A batch as a submit file. Its paths are relative and of our own making; no command's text gets in."""

from __future__ import annotations

import math
import os
import re
from functools import cache

from htsweep import units
from htsweep.backends import job_files
from htsweep.backends.condor import home, policy, tools
from htsweep.config import site as sites
from htsweep.config.site import Site
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.store.batch import Batch, Staged
from htsweep.values import Resources
from htsweep.worker import EXIT_CHECKPOINT

SUBMIT_FILE, ITEMS, EVENTS = "job.sub", "items.txt", "events.log"
COLUMNS: tuple[str, ...] = ("job", "job_file", "job_memory", "job_disk", "job_cpus", "job_gpus")
# Keys that status and recovery depend on, and the setting that does the job instead, where there is one.
PROTECTED = {
    r"request_?(memory|disk|cpus|gpus)|retry_request_\w+": "the command file's columns",
    r"transfer_?input(_files)?": "`inputs`",
    r"environment|env": "`env`",
    r"(container|docker)_?image|universe": "`environment.container`",
    r"max_retries|retry_until|success_exit_code|on_?exit_?(remove|hold)": "`retries`",
    r"periodic_?(release|remove)": "`recovery`",
    r"max_idle|max_materialize|materialize_max_idle": "`max_idle` and `max_parallel`",
    r"transfer_?output\w*|output_?destination": "`stage_results_above`",
    r"executable|cmd|arguments|args|(user)?log|output|out|error|err|initial_?dir|iwd|queue|stream_\w+|htsweep\w*"
    r"|job(_file|_memory|_disk|_cpus|_gpus|_source|_machine_attrs\w*)?|\w*checkpoint\w*|should_transfer_files"
    r"|when_to_transfer_output|transfer_executable|preserve_relative_paths|machine_count": "",
}


def is_factory(batch: Batch) -> bool:
    """Whether the scheduler makes the jobs as it goes (late materialization), and not all at once."""
    return batch.purpose != "wait" and len(batch.jobs) > min(
        batch.settings.max_idle, batch.settings.max_parallel or math.inf
    )


def queue_name(batch: Batch) -> str:
    return re.sub(r"[^\w.+-]", "_", batch.sweep, flags=re.A)


@cache
def _access_point() -> str:
    try:
        return tools.call(["condor_config_val", "FULL_HOSTNAME"], 10).strip()
    except SchedulerError:
        return ""


@cache
def _columns(asked: Resources) -> str:
    return f"{math.ceil(asked.memory_gb * 1024)} {math.ceil(asked.disk_gb * 1024**2)} {asked.cpus} {asked.gpus}"


def _listable(text: str) -> str:
    if re.search(r'[,;"$\n]', text):
        raise HtsweepError(f"HTCondor cannot be given {text!r}", 'use a path or URL without , ; " or $')
    return text


def _address(batch: Batch, site: Site, file: Staged) -> tuple[str, str]:
    """How a job gets a staged file, and what that requires of its machine."""
    if os.path.isabs(file.path) and (route := site.route(file.name, file.size)).url and file.role != "secrets":
        return _listable(route.url.replace("{path}", file.path)), route.requirements
    path = os.path.realpath(batch.project.root / file.path)
    return _listable(os.path.relpath(path, os.path.realpath(batch.results))), ""


def demands(batch: Batch) -> tuple[list[str], dict[str, str]]:
    """What the site and the user require of machines, and their other submit keys."""
    settings = batch.settings
    site = sites.load(batch.project, settings)
    requirements = [_address(batch, site, file)[1] for file in batch.payload.files]
    requirements += [site.results_requirements] * bool(settings.stage_results_above)
    layers = [site.submit, *[site.build_submit] * (batch.purpose == "build")]
    if any(runs[0].command.resources.gpus for runs in batch.jobs):
        length = site.job_length_key and site.job_length(settings)
        layers += [site.gpu_submit, {site.job_length_key: f'"{length}"'} if length else {}]
    keys = {}
    for key, value in (pair for layer in (*layers, settings.submit) for pair in layer.items()):
        bare = re.sub(r"^(\+|my\.)", "", key.lower())
        for pattern, instead in PROTECTED.items():
            if re.fullmatch(pattern, bare):
                raise HtsweepError(
                    f"the submit key {key} is set by htsweep", f"use {instead}" if instead else "remove it"
                )
        if bare == "requirements":
            requirements.append(value)
        else:
            keys[key] = value
    return list(dict.fromkeys(filter(None, requirements))), keys


def render(batch: Batch) -> dict[str, str]:
    settings, payload = batch.settings, batch.payload
    if re.search(r'\$\w*\(|["\n]', here := os.path.realpath(batch.results)):
        raise HtsweepError(f"HTCondor cannot work in {here}", "move the project to a path without quotes or $(")
    site, records = sites.load(batch.project, settings), batch.folder.relative_to(batch.results).as_posix()
    requirements, raw = demands(batch)
    paths = {file.role: _address(batch, site, file)[0] for file in payload.files}
    items = [
        f"{job} {job_files.name(job)} {_columns(runs[0].command.resources)}" for job, runs in enumerate(batch.jobs)
    ]
    keys: dict[str, object] = {}
    packed = len(batch.jobs) < len(batch.runs)  # then the worker repeats a crashed run, and not the scheduler the job
    spec: dict[str, object] = {"scheduler_checkpoints": True, "scheduler_retries": not packed}
    if packed:
        keys["My.WantRemoteUpdates"] = "true"  # so that the worker can log which run is under way
    if image := paths.pop("container", _listable(payload.image)):
        keys["container_image"] = image
    columns, inputs = (
        COLUMNS,
        [*map(_listable, payload.urls), f"{records}/cancelled.json", f"{records}/jobs/$(job_file)"],
    )
    if batch.runs[0].command.source:
        sources = (os.path.relpath(os.path.realpath(str(batch.source(runs[0]))), here) for runs in batch.jobs)
        items = [f"{item} {_listable(source)}" for item, source in zip(items, sources)]
        columns, inputs = (*COLUMNS, "job_source"), [*inputs, "$(job_source)"]
    if settings.nodes > 1 and batch.purpose == "runs":
        keys |= {"universe": "parallel", "machine_count": settings.nodes}
        if image:
            raise HtsweepError("HTCondor's parallel universe takes no container", "use packages or an archive instead")
    if "secrets" in paths:
        keys["encrypt_input_files"] = "secrets-*"
    if is_factory(batch):
        keys["max_idle"] = settings.max_idle
        keys |= {"max_materialize": settings.max_parallel} if settings.max_parallel else {}
    if settings.stage_results_above and batch.purpose == "runs":
        folder = site.area(batch.project)
        url = _listable(site.results_url.replace("{path}", str(folder)))
        keys |= {"transfer_output_files": "out/, large/", "transfer_output_remaps": f'"large = {url}"'}
        spec["large"] = {"above": settings.stage_results_above * units.GB, "folder": str(folder), "prefix": batch.token}
    if batch.purpose == "shell":  # condor_submit -i takes one plain job, and puts its own executable in place of ours
        executable, queue = paths["job"], "queue"
        keys |= dict(zip(columns, items[0].split(" ", len(columns) - 1)))
        recovery = {"request_memory": "$(job_memory)", "request_disk": "$(job_disk)"}
    else:
        executable, queue = paths.pop("job"), f"queue {','.join(columns)} from {records}/{ITEMS}"
        keys["initialdir"] = home.path(batch)
        recovery = policy.expressions(settings, retries=0 if packed else settings.retries)
        requirements.append(policy.avoidance(settings, _access_point()))
    text = batch.project.render(
        "job.sub.j2",
        name=queue_name(batch),
        token=batch.token,
        records=records,
        executable=executable,
        inputs=[*paths.values(), *inputs],
        checkpoint_exit_code=EXIT_CHECKPOINT,
        requirements=requirements or ["true"],
        policy=recovery,
        extra=keys | raw,
        queue=queue,
    )
    return {SUBMIT_FILE: text, ITEMS: "\n".join(items) + "\n", **job_files.render(batch, **spec)}
