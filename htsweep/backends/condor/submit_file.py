"""Rendering a batch as an HTCondor submit file. It contains only paths that htsweep chose, and no command text."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from htsweep import units
from htsweep.backends import job_files
from htsweep.backends.base import queue_name
from htsweep.backends.condor import home, policy, tools
from htsweep.config import site as sites
from htsweep.config.site import Site
from htsweep.errors import HtsweepError, SchedulerError
from htsweep.names import UNPUSHED
from htsweep.store.batch import Batch, Payload, Staged
from htsweep.values import Command, Resources
from htsweep.worker import EXIT_CHECKPOINT, OUTBOX, PEEK_FILE
from htsweep.worker.outbox import checkpoint_name, ended_name
from htsweep.worker.spec import LargeResults

SUBMIT_FILE, ITEMS, EVENTS = "job.sub", "items.txt", "events.log"
COLUMNS: tuple[str, ...] = ("job", "job_file", "job_memory", "job_disk", "job_cpus", "job_gpus")
OWN_FILES = "job_source"  # an extra column, used if jobs have input files of their own
TIME_TO_PACK = 300  # seconds that a stopped job gets after the grace period, to pack its outputs
# When an HTCondor 23 machine holds a job, the access point disconnects first. The slot must not wait for it then.
_CUT_OFF = '(TARGET.WANT_HOLD && versionLT(split(TARGET.CondorVersion)[1], "24")) =?= true'
# Submit keys that users may not set, since status and retries depend on them, and what to use instead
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
    r"|when_to_transfer_output|spoolonevict|transfer_executable|preserve_relative_paths|machine_count": "",
}


def is_factory(batch: Batch) -> bool:
    """Return whether the scheduler creates the jobs gradually (late materialization) instead of all at once."""
    return len(batch.jobs) > min(batch.settings.max_idle, batch.settings.max_parallel or math.inf)


def outboxes(batch: Batch) -> list[str]:
    """Return the folders that jobs return. They are transferred in empty, as a job may stop before it makes them."""
    return [OUTBOX, "large"] if batch.settings.stage_results_above else [OUTBOX]


@cache
def _access_point() -> str:
    try:
        return tools.call(["condor_config_val", "FULL_HOSTNAME"], 10).strip()
    except SchedulerError:
        return ""


@cache
def _columns(request: Resources) -> str:
    return f"{math.ceil(request.memory_gb * 1024)} {math.ceil(request.disk_gb * 1024**2)} {request.cpus} {request.gpus}"


def _listable(text: str) -> str:
    """Return `text` unchanged, or raise an error if it cannot be an item of a list in a submit file."""
    if re.search(r'[,;"$\n]', text):
        raise HtsweepError(f"HTCondor cannot be given {text!r}", 'use a path or URL without , ; " or $')
    return text


def _address(batch: Batch, site: Site, file: Staged) -> tuple[str, str]:
    """Return the path or URL from which a job gets a staged file, and the machine requirement for that."""
    if os.path.isabs(file.path) and (route := site.route(file.name, file.size)).url and file.role != "secrets":
        return _listable(route.url.replace("{path}", file.path)), route.requirements
    path = os.path.realpath(batch.project.root / file.path)
    return _listable(os.path.relpath(path, os.path.realpath(batch.results))), ""


def _refuse_protected(key: str) -> None:
    for pattern, instead in PROTECTED.items():
        if re.fullmatch(pattern, sites.bare_key(key)):
            raise HtsweepError(f"the submit key {key} is set by htsweep", f"use {instead}" if instead else "remove it")


def _platform(payload: Payload) -> Iterator[str]:
    """Yield requirements for machines like the one that built the environment. With a container, any OS will do."""
    for file in payload.files:
        if file.arch:
            yield f'TARGET.Arch == "{file.arch}"'
        if file.system and not payload.has_container:
            yield f"TARGET.OpSysMajorVer == {file.system}"


def demands(batch: Batch, command: Command) -> tuple[list[str], dict[str, str]]:
    """Return a command's machine requirements and its other submit keys, from the site profile and the settings."""
    settings = batch.settings
    site = sites.load(batch.project, settings)
    staged = (*batch.payload.files, *batch.payload.own.values())
    requirements = [*(_address(batch, site, file)[1] for file in staged), *_platform(batch.payload)]
    if settings.stage_results_above:
        requirements.append(site.results_requirements)
    pairs = [*site.submit.items(), *(site.gpu_submit.items() if command.resources.gpus else ())]
    pairs += [pair for pair in settings.submit.items() if command.resources.gpus or not site.is_for_gpus(pair[0])]
    if site.job_length_key and (length := site.job_length(settings, command)):
        pairs.append((site.job_length_key, f'"{length}"'))
    keys = {}
    for key, value in pairs:
        _refuse_protected(key)
        if sites.is_requirements(key):
            requirements.append(value)
        else:
            keys[key] = value
    return list(dict.fromkeys(filter(None, requirements))), keys


@dataclass
class _Draft:
    """A submit file under construction, for a batch or for an interactive job."""

    batch: Batch
    site: Site
    paths: dict[str, str]  # the path or URL of each staged file, by role
    columns: tuple[str, ...]
    items: list[str]  # the values of the columns, one row per job
    keys: dict[str, object]
    more_inputs: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, batch: Batch) -> _Draft:
        folder = os.path.realpath(batch.results)
        if re.search(r'\$\w*\(|["\n]', folder):
            raise HtsweepError(f"HTCondor cannot work in {folder}", "move the project to a path without quotes or $(")
        site = sites.load(batch.project, batch.settings)
        paths = {file.role: _address(batch, site, file)[0] for file in batch.payload.files}
        keys: dict[str, object] = {}
        if batch.payload.image.startswith(UNPUSHED):
            hint = "push it, and use `htsweep submit`"
            raise HtsweepError("these runs had an image that only this machine has", hint)
        if image := paths.pop("container", _listable(batch.payload.image)):
            keys["container_image"] = image
        if "secrets" in paths:
            keys["encrypt_input_files"] = "secrets-*"
        return cls(batch, site, paths, *_table(batch, site, folder), keys)

    @property
    def records(self) -> str:
        return self.batch.folder.relative_to(self.batch.results).as_posix()

    def text(self, executable: str, policy_keys: dict[str, str], queue: str, *also_required: str) -> str:
        requirements, user_keys = demands(self.batch, self.batch.runs[0].command)
        requirements.append("TARGET.Cpus >= RequestCpus")  # HTCondor adds this only if the first job asks for several
        inputs = [*self.paths.values(), *map(_listable, self.batch.payload.urls)]
        inputs += [f"{self.records}/cancelled.json", f"{self.records}/jobs/$(job_file)", *self.more_inputs]
        if OWN_FILES in self.columns:
            inputs.append(f"$({OWN_FILES})")
        return self.batch.project.render(
            "job.sub.j2",
            name=queue_name(self.batch),
            token=self.batch.token,
            records=self.records,
            executable=executable,
            inputs=inputs,
            checkpoint_exit_code=EXIT_CHECKPOINT,
            requirements=[*requirements, *also_required],
            policy=policy_keys,
            extra=self.keys | user_keys,
            queue=queue,
        )


def _table(batch: Batch, site: Site, results_dir: str) -> tuple[tuple[str, ...], list[str]]:
    """Return the column names and the rows of items.txt."""
    jobs = list(enumerate(batch.jobs))
    items = [f"{job} {job_files.name(job)} {_columns(runs[0].command.resources)}" for job, runs in jobs]
    job_inputs = [_own_files(batch, site, results_dir, job) for job, _ in jobs] if batch.jobs_differ else []
    if not any(job_inputs):
        return COLUMNS, items
    return (*COLUMNS, OWN_FILES), [f"{item} {','.join(files)}".rstrip() for item, files in zip(items, job_inputs)]


def _own_files(batch: Batch, site: Site, results_dir: str, job: int) -> list[str]:
    staged, urls = batch.own_inputs(batch.jobs[job][0])
    tarballs = [_with_real_folder(path) for path in batch.other_runs_files(job)]
    paths = [*(os.path.relpath(path, results_dir) for path in tarballs), *urls]
    return [*map(_listable, paths), *(_address(batch, site, file)[0] for file in staged)]


def _with_real_folder(path: Path) -> Path:
    """Resolve symlinks in the folder only. The worker finds the file by its name, which may itself be a symlink."""
    return path.parent.resolve() / path.name


def _large_results(draft: _Draft) -> LargeResults | None:
    """Make jobs transfer large results to the site's staging area if the settings say so. Return the worker's spec."""
    batch = draft.batch
    if not batch.settings.stage_results_above:
        return None
    folder = str(draft.site.area(batch.project))
    url = _listable(draft.site.results_url.replace("{path}", folder))
    draft.keys["transfer_output_files"] = f"out/, {PEEK_FILE}, large/"
    draft.keys["transfer_output_remaps"] = f'"{PEEK_FILE} = {os.devnull}; large = {url}"'
    return {"above": batch.settings.stage_results_above * units.GB, "folder": folder, "prefix": batch.token}


def _seeing_in(draft: _Draft) -> None:
    """Have the outbox copied back from a stopped job too, and enable condor_tail and Chirp for a running job."""
    settings = draft.batch.settings
    draft.keys |= {
        "when_to_transfer_output": "ON_EXIT_OR_EVICT",
        "My.SpoolOnEvict": "false",
        "job_max_vacate_time": f"ifThenElse({_CUT_OFF}, 1, {math.ceil(settings.grace + TIME_TO_PACK)})",
        # condor_tail reads only files listed as outputs, and an output must exist however the job ends.
        "transfer_output_files": f"out/, {PEEK_FILE}",
        "transfer_output_remaps": f'"{PEEK_FILE} = {os.devnull}"',
    }
    draft.more_inputs += [f"{draft.records}/{name}" for name in (*outboxes(draft.batch), PEEK_FILE)]
    folders = _reach(draft)
    if settings.live_interval and not any(re.search(r'[,"$\\\n]', folder) for folder in folders):
        draft.keys |= {"My.WantIOProxy": "true", "My.LimitDirectoryAccess": f'"{",".join(folders)}"'}


def _reach(draft: _Draft) -> list[str]:
    """Return the paths that jobs may access. Without this limit, Chirp would expose all the user's files."""
    batch, root = draft.batch, draft.batch.project.root
    paths = {path for job in range(len(batch.jobs)) for path in batch.own_files(job)}
    paths |= {root / file.path for file in batch.payload.files if file.role != "secrets"}
    folders = {root, batch.results, batch.project.results, *(path.resolve().parent for path in paths)}
    folders = {folder.resolve() for folder in folders}
    candidates = [*batch.settings.submit.values(), *draft.site.submit.values(), os.environ.get("X509_USER_PROXY", "")]
    candidates += [file.path for file in batch.payload.files if file.role == "secrets"]
    files = {os.path.realpath(path) + "*" for path in candidates if os.path.isabs(path) and os.path.isfile(path)}
    return sorted({str(folder) for folder in folders if folders.isdisjoint(folder.parents)} | files)


def render(batch: Batch) -> dict[str, str]:
    draft, settings = _Draft.of(batch), batch.settings
    packed = len(batch.jobs) < len(batch.runs)  # if so, the worker retries a crashed run, not the scheduler
    _seeing_in(draft)
    draft.more_inputs.append(checkpoint_name(batch.number, "$(job)"))  # empty until the job saves one on eviction
    if packed:
        draft.more_inputs.append(ended_name(batch.number, "$(job)"))
        draft.keys["My.WantRemoteUpdates"] = "true"  # lets the worker log which run it is running
    if settings.nodes > 1:
        if "container_image" in draft.keys:
            raise HtsweepError("HTCondor's parallel universe takes no container", "use packages or an archive instead")
        draft.keys |= {"universe": "parallel", "machine_count": settings.nodes}
    if is_factory(batch):
        draft.keys["max_idle"] = settings.max_idle
        if settings.max_parallel:
            draft.keys["max_materialize"] = settings.max_parallel
    features = job_files.Hosting(
        checkpoints=True, retries=not packed, large=_large_results(draft), route="chirp", patience=settings.grace
    )
    draft.keys["initialdir"] = home.path(batch)
    text = draft.text(
        draft.paths.pop("job"),
        policy.expressions(settings, retries=0 if packed else settings.retries),
        f"queue {','.join(draft.columns)} from {draft.records}/{ITEMS}",
        policy.avoidance(settings, _access_point()),
    )
    return {SUBMIT_FILE: text, ITEMS: "\n".join(draft.items) + "\n", **job_files.render(batch, features), PEEK_FILE: ""}


def render_interactive(batch: Batch) -> dict[str, str]:
    """Return the files for `condor_submit -i`.

    It accepts a single plain job and replaces the executable with its own, so ours is transferred as an input too.
    """
    draft = _Draft.of(batch)
    draft.keys |= dict(zip(draft.columns, draft.items[0].split(" ", len(draft.columns) - 1)))
    text = draft.text(draft.paths["job"], {"request_memory": "$(job_memory)", "request_disk": "$(job_disk)"}, "queue")
    return {SUBMIT_FILE: text, **job_files.render(batch, job_files.Hosting())}
