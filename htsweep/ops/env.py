"""Building the project's environment, and finding staged files that are no longer used."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from htsweep.config import site_profile
from htsweep.config.project import Project
from htsweep.config.settings import EnvironmentSettings
from htsweep.engine import utility_jobs
from htsweep.engine.state import search_state
from htsweep.engine.state.tracker import Tracker
from htsweep.engine.submit import stage_payload
from htsweep.staging import git, recipes
from htsweep.staging.environment import find_build, read_last_build, select_build
from htsweep.staging.images import pull
from htsweep.store.batch import Batch, Payload, StagedFile
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log

_STAGED_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.(tar\.gz|zip|sh|sif|bin)")


def build(*, backend: str | None, force: bool) -> tuple[StagedFile, bool]:
    """Build the project's environment for later batches. Return its file, and whether a build was needed."""
    project = Project.find()
    settings, environment = project.settings, project.settings.environment
    own_python = site_profile.load(project, settings).own_python and not recipes.build_base(environment)
    recipe = recipes.find_recipe(project.root, environment, own_python)
    record = None if force else find_build(project, recipe)
    needed = record is None
    if record is None:
        _mention_other_files(project.root, environment, recipe.source)
        backend_name = stage_payload.choose_backend(backend, settings)
        revision = git.working_tree(project.root)
        record = utility_jobs.build_environment(project, settings, revision, recipe, backend_name, force)
    if needed or record != read_last_build(project, recipe.role):
        select_build(project, record)
    return record.file, needed


def _mention_other_files(root: Path, environment: EnvironmentSettings, source: str) -> None:
    """Tell the user about environment and lock files that the build does not read."""
    if others := [name for name in recipes.find_sources(root, environment)[1:] if name not in recipes.FALLBACK_SOURCES]:
        log.info(f"building {source}, not {others[0]}; `environment.requirements` can name another")
    unread = [name for name in recipes.UNSUPPORTED_LOCKS if (root / name).is_file()]
    if unread and not source.endswith((".lock", ".txt")):
        hint = "to keep its versions, export a requirements.txt and name that under `environment.requirements`"
        log.warning(f"{unread[0]} is not read, so {source} is resolved from scratch; {hint}")


def find_unused_files(*, days: float, finished: bool) -> list[Path]:
    """Return the staged files older than `days` that no batch or environment uses.

    With `finished`, files that only done runs used count as unused too. A run's code snapshot is never returned,
    because git may not have that code.
    """
    project = Project.find()
    used = _used_file_names(project, finished)
    profile = site_profile.load(project, project.settings)
    folders = [project.staging]
    if os.path.isdir(profile.staging):
        folders.append(profile.project_staging_folder(project))
    staged = (path for folder in folders for path in sorted(folder.glob("*")) if _STAGED_NAME.fullmatch(path.name))
    return [path for path in staged if path.name not in used and path.stat().st_mtime <= time.time() - days * 86400]


def _code_files(batch: Batch) -> list[StagedFile]:
    """Return the files that hold a batch's code: its snapshot and, for a function sweep, the inputs."""
    is_function = any("htsweep.functions" in run.command.argv for run in batch.runs[:1])
    return [file for file in batch.payload.files if file.role == "code" or (is_function and file.role == "inputs")]


def _payload_file_names(project: Project, payloads: list[Payload]) -> set[str]:
    files = [file for payload in payloads for file in (*payload.files, *payload.own.values())]
    for image in {payload.image for payload in payloads}:
        files += pull.pulled_files(project, image)
    return {file.name for file in files}


def _used_file_names(project: Project, by_unfinished_only: bool) -> set[str]:
    utility_stores = [Store(project, folder) for folder in project.staging.glob("jobs/*")]
    batches, payloads, code = set(), [], set()
    for state in Tracker([*Store.all_sweeps(project), *utility_stores], may_write=False).poll(query_queue=False):
        if by_unfinished_only or state.store in utility_stores:
            batches |= {item.batch for item in state.runs.values() if item.batch and item.state != "done"}
        else:
            batches |= set(state.batches)
        if state.store not in utility_stores:
            code |= {file.name for batch in state.batches for file in _code_files(batch)}
        if state.search and state.searching:
            payloads += [variant.payload for variant in search_state.read_search_spec(state.search).variants]
    payloads += [batch.payload for batch in batches]
    used = code | _payload_file_names(project, payloads)
    for role in ("packages", "container"):
        if record := read_last_build(project, role):
            used |= {file.name for file in record.files}
    return used
