"""Rendering a batch as an HTCondor submit file. It contains only paths that htsweep chose, and no command text."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from htsweep.backends import job_files
from htsweep.backends.base import scheduler_job_name
from htsweep.backends.condor import commands, results_link, retry_policy
from htsweep.backends.condor.schedd import Schedd, ScheddConfig
from htsweep.config import site_profile
from htsweep.config.site_profile import SiteProfile
from htsweep.model import units
from htsweep.model.constants import UNPUSHED_PREFIX
from htsweep.model.errors import HtsweepError, SchedulerError
from htsweep.model.values import Command, Resources
from htsweep.store.batch import Batch, Payload, StagedFile
from htsweep.worker import EXIT_CHECKPOINT, OUTBOX, PROGRESS_FILE
from htsweep.worker.outbox import checkpoint_name, job_statuses_name
from htsweep.worker.spec import LargeResults

SUBMIT_FILE, ITEMS_FILE, EVENTS_FILE = "job.sub", "items.txt", "events.log"
COLUMNS: tuple[str, ...] = ("job", "job_file", "job_memory", "job_disk", "job_cpus", "job_gpus")
JOB_INPUTS_COLUMN = "job_source"  # an extra column, used if jobs have input files of their own
TIME_TO_PACK = 300  # seconds that a stopped job gets after the grace period, to pack its outputs
# When an HTCondor 23 machine holds a job, the access point disconnects first. The slot must not wait for it then.
_HOLD_DISCONNECTS = '(TARGET.WANT_HOLD && versionLT(split(TARGET.CondorVersion)[1], "24")) =?= true'
_LIMITS = "concurrencylimits"
# Submit keys that users may not set, since status and retries depend on them, and what to use instead
PROTECTED_KEYS = {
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


def outbox_folders(batch: Batch) -> list[str]:
    """Return the folders that jobs return. They are transferred in empty, as a job may stop before it makes them."""
    return [OUTBOX, "large"] if batch.settings.stage_results_above else [OUTBOX]


@cache
def _access_point() -> str:
    try:
        return commands.call(["condor_config_val", "FULL_HOSTNAME"], 10).strip()
    except SchedulerError:
        return ""


@cache
def _resource_columns(request: Resources) -> str:
    return f"{math.ceil(request.memory_gb * 1024)} {math.ceil(request.disk_gb * 1024**2)} {request.cpus} {request.gpus}"


def _check_list_item(text: str) -> str:
    """Return `text` unchanged, or raise an error if it cannot be an item of a list in a submit file."""
    if re.search(r'[,;"$\n]', text):
        raise HtsweepError(f"HTCondor cannot be given {text!r}", 'use a path or URL without , ; " or $')
    return text


def _input_source(batch: Batch, site: SiteProfile, file: StagedFile) -> tuple[str, str]:
    """Return the path or URL from which a job gets a staged file, and the machine requirement for that."""
    if os.path.isabs(file.path) and (route := site.find_route(file.name, file.size)).url and file.role != "secrets":
        return _check_list_item(route.url.replace("{path}", file.path)), route.requirements
    path = os.path.realpath(batch.project.root / file.path)
    return _check_list_item(os.path.relpath(path, os.path.realpath(batch.results))), ""


def _refuse_protected(key: str) -> None:
    for pattern, instead in PROTECTED_KEYS.items():
        if re.fullmatch(pattern, site_profile.normalize_submit_key(key)):
            raise HtsweepError(f"the submit key {key} is set by htsweep", f"use {instead}" if instead else "remove it")


def _platform_requirements(payload: Payload) -> Iterator[str]:
    """Yield requirements for machines like the one that built the environment. With a container, any OS will do."""
    for file in payload.files:
        if file.arch:
            yield f'TARGET.Arch == "{file.arch}"'
        if file.system and not payload.has_container:
            yield f"TARGET.OpSysMajorVer == {file.system}"


def requirements_and_keys(batch: Batch, command: Command) -> tuple[list[str], dict[str, str]]:
    """Return a command's machine requirements and its other submit keys, from the site profile and the settings."""
    settings = batch.settings
    site = site_profile.load(batch.project, settings)
    staged = (*batch.payload.files, *batch.payload.own.values())
    requirements = [*(_input_source(batch, site, file)[1] for file in staged), *_platform_requirements(batch.payload)]
    if settings.stage_results_above:
        requirements.append(site.results_requirements)
    pairs = [*site.submit.items(), *(site.gpu_submit.items() if command.resources.gpus else ())]
    pairs += [pair for pair in settings.submit.items() if command.resources.gpus or not site.is_gpu_only_key(pair[0])]
    if site.job_length_key and (length := site.job_length(settings, command)):
        pairs.append((site.job_length_key, f'"{length}"'))
    keys = {}
    for key, value in pairs:
        _refuse_protected(key)
        if site_profile.is_requirements_key(key):
            requirements.append(value)
        else:
            keys[key] = value
    return list(dict.fromkeys(filter(None, requirements))), keys


@dataclass
class _SubmitFile:
    """A submit file under construction, for a batch or for an interactive job."""

    batch: Batch
    site: SiteProfile
    paths: dict[str, str]  # the path or URL of each staged file, by role
    columns: tuple[str, ...]
    items: list[str]  # the values of the columns, one row per job
    keys: dict[str, object]
    extra_inputs: list[str] = field(default_factory=list)
    factory_of: ScheddConfig | None = None  # the scheduler, if it will materialize the jobs

    @classmethod
    def from_batch(cls, batch: Batch) -> _SubmitFile:
        folder = os.path.realpath(batch.results)
        if re.search(r'\$\w*\(|["\n]', folder):
            raise HtsweepError(f"HTCondor cannot work in {folder}", "move the project to a path without quotes or $(")
        site = site_profile.load(batch.project, batch.settings)
        paths = {file.role: _input_source(batch, site, file)[0] for file in batch.payload.files}
        keys: dict[str, object] = {}
        if batch.payload.image.startswith(UNPUSHED_PREFIX):
            hint = "push it, and use `htsweep submit`"
            raise HtsweepError("these runs had an image that only this machine has", hint)
        if image := paths.pop("container", _check_list_item(batch.payload.image)):
            keys["container_image"] = image
        if "secrets" in paths:
            keys["encrypt_input_files"] = "secrets-*"
        return cls(batch, site, paths, *_item_table(batch, site, folder), keys)

    @property
    def records_folder(self) -> str:
        return self.batch.folder.relative_to(self.batch.results).as_posix()

    def render(self, executable: str, policy_keys: dict[str, str], queue: str, *also_required: str) -> str:
        requirements, user_keys = requirements_and_keys(self.batch, self.batch.runs[0].command)
        if self.factory_of:
            user_keys = _restate_for_each_job(user_keys, self.factory_of)
        requirements.append("TARGET.Cpus >= RequestCpus")  # HTCondor adds this only if the first job asks for several
        inputs = [*self.paths.values(), *map(_check_list_item, self.batch.payload.urls)]
        inputs += [f"{self.records_folder}/cancelled.json", f"{self.records_folder}/jobs/$(job_file)"]
        inputs += self.extra_inputs
        if JOB_INPUTS_COLUMN in self.columns:
            inputs.append(f"$({JOB_INPUTS_COLUMN})")
        return self.batch.project.render_template(
            "job.sub.j2",
            name=scheduler_job_name(self.batch),
            token=self.batch.token,
            records=self.records_folder,
            executable=executable,
            inputs=inputs,
            checkpoint_exit_code=EXIT_CHECKPOINT,
            requirements=[*requirements, *also_required],
            policy=policy_keys,
            extra=self.keys | user_keys,
            queue=queue,
        )


def _restate_for_each_job(keys: dict[str, str], schedd: ScheddConfig) -> dict[str, str]:
    """Return submit keys with which the site's transforms take effect only once on a job that is materialized late.

    The scheduler transforms the cluster, and then each job, which inherits the cluster's result. So a rule that adds
    a job's GPUs to its concurrency limits would count them twice. A key that uses a macro of the job is evaluated
    again for each job, and hides the inherited value. $(Item) is such a macro, and is empty.
    """
    attributes = {
        key: re.sub(r"^concurrency_limits(_expr)?$", _LIMITS, site_profile.normalize_submit_key(key)) for key in keys
    }
    if _LIMITS not in attributes.values() and (schedd.transform_builds_on(_LIMITS) or not schedd.values):
        # Not the empty string: the negotiator would take that for a limit that is reached, and match no machine.
        return _restate_for_each_job(keys | {"My.ConcurrencyLimits": '" "'}, schedd)
    restated = [key for key, name in attributes.items() if name == _LIMITS or schedd.transform_builds_on(name)]
    return keys | {key: f"{keys[key]}$(Item)" for key in restated}


def _item_table(batch: Batch, site: SiteProfile, results_dir: str) -> tuple[tuple[str, ...], list[str]]:
    """Return the column names and the rows of items.txt."""
    jobs = list(enumerate(batch.jobs))
    items = [f"{job} {job_files.file_name(job)} {_resource_columns(runs[0].command.resources)}" for job, runs in jobs]
    job_inputs = [_job_inputs(batch, site, results_dir, job) for job, _ in jobs] if batch.has_per_job_files else []
    if not any(job_inputs):
        return COLUMNS, items
    items = [f"{item} {','.join(files)}".rstrip() for item, files in zip(items, job_inputs)]
    return (*COLUMNS, JOB_INPUTS_COLUMN), items


def _job_inputs(batch: Batch, site: SiteProfile, results_dir: str, job: int) -> list[str]:
    staged, urls = batch.per_run_inputs(batch.jobs[job][0])
    # Resolve only the folder: the worker finds the file by its name, which may itself be a symlink.
    tarballs = [path.parent.resolve() / path.name for path in batch.job_tarballs(job)]
    paths = [*(os.path.relpath(path, results_dir) for path in tarballs), *urls]
    return [*map(_check_list_item, paths), *(_input_source(batch, site, file)[0] for file in staged)]


def _enable_large_results(draft: _SubmitFile) -> LargeResults | None:
    """Make jobs transfer large results to the site's staging area if the settings say so. Return the worker's spec."""
    batch = draft.batch
    if not batch.settings.stage_results_above:
        return None
    folder = str(draft.site.project_staging_folder(batch.project))
    url = _check_list_item(draft.site.results_url.replace("{path}", folder))
    draft.keys["transfer_output_files"] = f"out/, {PROGRESS_FILE}, large/"
    draft.keys["transfer_output_remaps"] = f'"{PROGRESS_FILE} = {os.devnull}; large = {url}"'
    return {"above": batch.settings.stage_results_above * units.GB, "folder": folder, "prefix": batch.token}


def _enable_monitoring(draft: _SubmitFile) -> None:
    """Have the outbox copied back from a stopped job too, and enable condor_tail and Chirp for a running job."""
    settings = draft.batch.settings
    draft.keys |= {
        "when_to_transfer_output": "ON_EXIT_OR_EVICT",
        "My.SpoolOnEvict": "false",
        "job_max_vacate_time": f"ifThenElse({_HOLD_DISCONNECTS}, 1, {math.ceil(settings.grace + TIME_TO_PACK)})",
        # condor_tail reads only files listed as outputs, and an output must exist however the job ends.
        "transfer_output_files": f"out/, {PROGRESS_FILE}",
        "transfer_output_remaps": f'"{PROGRESS_FILE} = {os.devnull}"',
    }
    draft.extra_inputs += [f"{draft.records_folder}/{name}" for name in (*outbox_folders(draft.batch), PROGRESS_FILE)]
    folders = _accessible_paths(draft)
    if settings.live_interval and not any(re.search(r'[,"$\\\n]', folder) for folder in folders):
        draft.keys |= {"My.WantIOProxy": "true", "My.LimitDirectoryAccess": f'"{",".join(folders)}"'}


def _accessible_paths(draft: _SubmitFile) -> list[str]:
    """Return the paths that jobs may access. Without this limit, Chirp would expose all the user's files."""
    batch, root = draft.batch, draft.batch.project.root
    paths = {path for job in range(len(batch.jobs)) for path in batch.per_job_files(job)}
    paths |= {root / file.path for file in batch.payload.files if file.role != "secrets"}
    folders = {root, batch.results, batch.project.results, *(path.resolve().parent for path in paths)}
    folders = {folder.resolve() for folder in folders}
    candidates = [*batch.settings.submit.values(), *draft.site.submit.values(), os.environ.get("X509_USER_PROXY", "")]
    candidates += [file.path for file in batch.payload.files if file.role == "secrets"]
    files = {os.path.realpath(path) + "*" for path in candidates if os.path.isabs(path) and os.path.isfile(path)}
    return sorted({str(folder) for folder in folders if folders.isdisjoint(folder.parents)} | files)


def render(batch: Batch, schedd: Schedd) -> dict[str, str]:
    draft, settings = _SubmitFile.from_batch(batch), batch.settings
    packed = len(batch.jobs) < len(batch.runs)  # if so, the worker retries a crashed run, not the scheduler
    _enable_monitoring(draft)
    draft.extra_inputs.append(checkpoint_name(batch.number, "$(job)"))  # empty until the job saves one on eviction
    if packed:
        draft.extra_inputs.append(job_statuses_name(batch.number, "$(job)"))
        draft.keys["My.WantRemoteUpdates"] = "true"  # lets the worker log which run it is running
    if settings.nodes > 1:
        if "container_image" in draft.keys:
            raise HtsweepError("HTCondor's parallel universe takes no container", "use packages or an archive instead")
        draft.keys |= {"universe": "parallel", "machine_count": settings.nodes}
    if is_factory(batch):
        draft.factory_of = schedd.config(settings.scheduler_timeout)
        draft.keys["max_idle"] = settings.max_idle
        if settings.max_parallel:
            draft.keys["max_materialize"] = settings.max_parallel
    features = job_files.SchedulerFeatures(
        keeps_checkpoints=True,
        retries_jobs=not packed,
        large_results=_enable_large_results(draft),
        report_route="chirp",
        max_grace=settings.grace,
    )
    draft.keys["initialdir"] = results_link.link_path(batch)
    text = draft.render(
        draft.paths.pop("job"),
        retry_policy.submit_keys(settings, retries=0 if packed else settings.retries),
        f"queue {','.join(draft.columns)} from {draft.records_folder}/{ITEMS_FILE}",
        retry_policy.avoid_failed_machines(settings, _access_point()),
    )
    items = "\n".join(draft.items) + "\n"
    return {SUBMIT_FILE: text, ITEMS_FILE: items, **job_files.render(batch, features), PROGRESS_FILE: ""}


def render_interactive(batch: Batch) -> dict[str, str]:
    """Return the files for `condor_submit -i`.

    It accepts a single plain job and replaces the executable with its own, so ours is transferred as an input too.
    """
    draft = _SubmitFile.from_batch(batch)
    draft.keys |= dict(zip(draft.columns, draft.items[0].split(" ", len(draft.columns) - 1)))
    text = draft.render(draft.paths["job"], {"request_memory": "$(job_memory)", "request_disk": "$(job_disk)"}, "queue")
    return {SUBMIT_FILE: text, **job_files.render(batch, job_files.SchedulerFeatures())}
