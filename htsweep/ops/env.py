"""Building the environment, and clearing out old ones."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from htsweep.config import site
from htsweep.config.project import Project
from htsweep.config.settings import Environment
from htsweep.engine import builds, prepare
from htsweep.engine.resolve import Where
from htsweep.engine.searches import books
from htsweep.engine.tracker import Tracker
from htsweep.progress import log
from htsweep.staging import built, git, recipes
from htsweep.store.batch import Batch, Staged
from htsweep.store.folder import Store

_STAGED_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.(tar\.gz|zip|sh|sif|bin)")


def build(*, backend: str | None = None, force: bool = False, project: Where = None) -> tuple[Staged, bool]:
    """Build what the project describes, and have later batches use it. Also says whether a build was needed."""
    project = Project.find(project)
    settings, given = project.settings, project.settings.environment
    own_python = site.load(project, settings).own_python and not recipes.base(given)
    recipe = recipes.find(project.root, given, own_python)
    record = None if force else built.of(project, recipe)
    needed = record is None
    if record is None:
        _mention_other_files(project.root, given, recipe.source)
        name = prepare.choose_backend(backend, settings)
        record = builds.build(project, settings, git.as_it_is(project.root), recipe, name, force)
    if needed or record != built.last(project, recipe.role):
        built.use(project, record)
    return record.file, needed


def _mention_other_files(root: Path, given: Environment, source: str) -> None:
    if others := [name for name in recipes.sources(root, given)[1:] if name not in recipes.LAST_RESORTS]:
        log.info(f"building {source}, not {others[0]}; `environment.requirements` can name another")
    unread = [name for name in recipes.UNREAD_LOCKS if (root / name).is_file()]
    if unread and not source.endswith((".lock", ".txt")):
        hint = "to keep its versions, export a requirements.txt and name that under `environment.requirements`"
        log.warning(f"{unread[0]} is not read, so {source} is solved anew; {hint}")


def unreferenced(*, days: float = 7, finished: bool = False, project: Where = None) -> list[Path]:
    """Staged files older than `days` that no batch or environment uses; with `finished`, no unfinished one.

    The code behind a run is never among them, since git may not have it.
    """
    project = Project.find(project)
    used, profile, folders = _used(project, finished), site.load(project, project.settings), [project.staging]
    if os.path.isdir(profile.staging):
        folders.append(profile.area(project))
    staged = (path for folder in folders for path in sorted(folder.glob("*")) if _STAGED_NAME.fullmatch(path.name))
    return [path for path in staged if path.name not in used and path.stat().st_mtime <= time.time() - days * 86400]


def _code(batch: Batch) -> list[Staged]:
    """Return its snapshot; and of a sweep of Python functions, the inputs, which hold the function."""
    is_function = any("htsweep.functions" in run.command.argv for run in batch.runs[:1])
    return [file for file in batch.payload.files if file.role == "code" or (is_function and file.role == "inputs")]


def _used(project: Project, by_unfinished_only: bool) -> set[str]:
    errands = [Store(project, folder) for folder in project.staging.glob("jobs/*")]
    batches, payloads, code = set(), [], set()
    for survey in Tracker([*Store.every(project), *errands], write=False).look(ask=False):
        if by_unfinished_only or survey.store in errands:
            batches |= {item.batch for item in survey.runs.values() if item.batch and item.state != "done"}
        else:
            batches |= set(survey.batches)
        if survey.store not in errands:
            code |= {file.name for batch in survey.batches for file in _code(batch)}
        if survey.search and survey.searching:
            payloads += [variant.payload for variant in books.mandate(survey.search).variants]
    payloads += [batch.payload for batch in batches]
    used = code | {file.name for payload in payloads for file in (*payload.files, *payload.own.values())}
    for role in ("packages", "container"):
        if record := built.last(project, role):
            used |= {file.name for file in record.files}
    return used
