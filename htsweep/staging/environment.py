"""Which environment a batch gets: the one that the settings name, or the one last built or saved."""

from __future__ import annotations

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Environment, Settings
from htsweep.errors import HtsweepError
from htsweep.files import state_folder, write_text
from htsweep.progress import log
from htsweep.staging import built, recipes
from htsweep.staging.area import Area
from htsweep.staging.built import Built
from htsweep.staging.git import Revision
from htsweep.staging.images.pinning import pinned
from htsweep.staging.recipes import Recipe, existing
from htsweep.store.batch import Staged
from htsweep.worker.logs import SHORTEST_SECRET

OWN_PACKAGES = "staging/packages.tar.gz"
_INSTALLER_VARIABLES = (
    "PIP_", "UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_FIND_LINKS", "UV_HTTP_", "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS", "UV_TORCH_BACKEND", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
)  # fmt: skip


def _recipe_now(folder: Path, environment: Environment, record: Built) -> Recipe | None:
    """What a build like the recorded one would read in this folder."""
    found = recipes.sources(folder, environment)
    if not record.source and "requirements.txt" in found:  # a record from before any other file could be built
        found = ["requirements.txt"]
    if not (record.recipe and found and (folder / found[0]).is_file()):
        return None
    return recipes.read(folder, environment, found[0], own_python=bool(record.archive))


def _from_record(project: Project, environment: Environment, record: Built, folder: Path) -> list[Staged]:
    """The environment of the files as they are, if that was ever built, and else the recorded one."""
    recipe = _recipe_now(folder, environment, record)
    record = (recipe and built.of(project, recipe)) or record
    for file in record.files:
        if fault := file.fault(project):
            raise HtsweepError(f"the environment {file.path} {fault}", "run `htsweep env build`")
    if recipe and recipe.digest != record.recipe:
        changed = f"{recipe.source}, or a setting for it,"
        log.warning(f"{changed} has changed since the environment was built; `htsweep env build` builds it anew")
    return record.files


def files(area: Area, settings: Settings, revision: Revision) -> list[Staged]:
    """Return the container, archive and packages that jobs get, staged."""
    return _interpreter(area, settings.environment, revision) + _packages(area, settings, revision)


def image(area: Area, settings: Settings) -> str:
    """Return the URL of a container that is not ours to stage, if there is one."""
    container = settings.environment.container
    return pinned(area.project, container, area.runs_here) if "://" in container else ""


def _interpreter(area: Area, environment: Environment, revision: Revision) -> list[Staged]:
    project, found = area.project, []
    if environment.archive:
        found.append(area.environment("archive", existing(project.root, "archive", environment.archive), ""))
    if "://" in environment.container:
        return found
    if environment.container:
        found.append(area.freeze("container", existing(project.root, "container", environment.container)))
    elif environment.definition:
        if not (record := built.current(project, environment, "container")):
            raise HtsweepError(f"no image has been built from {environment.definition}", "run `htsweep env build`")
        found += _from_record(project, environment, record, revision.folder)
    return found


def _in_use(project: Project, environment: Environment) -> Built | Path | None:
    """Of the user's own packages and the last build or save, the newer."""
    if environment.packages == "none":
        return None
    own = project.root / OWN_PACKAGES
    if environment.packages:
        own = existing(project.root, "packages", environment.packages)
    record = built.current(project, environment, "packages")
    if not own.exists():
        return record
    return record if record and own.stat().st_mtime <= built.path(project, "packages").stat().st_mtime else own


def of_revision(area: Area, settings: Settings, revision: Revision) -> Recipe | None:
    """A commit or a side has its own environment if the project builds one; or, with none set up, if it has a lock."""
    project, environment = area.project, settings.environment
    if not (revision.top or settings.sides):
        return None
    in_use = _in_use(project, environment)
    if isinstance(in_use, Built):
        return _recipe_now(revision.folder, environment, in_use)
    if in_use or environment.packages or recipes.base(environment) or area.has_image:
        return None
    lock = next(iter(recipes.sources(revision.folder, environment)), "")
    if not (lock.endswith(".lock") and (revision.folder / lock).is_file()):
        return None
    # With nothing to build it, the submitter's own Python stands for today's lock, and for no other.
    if _as_today(project, revision, lock) and not find_micromamba():
        return None
    return recipes.read(revision.folder, environment, lock, True)


def _as_today(project: Project, revision: Revision, name: str) -> bool:
    today, then = project.root / name, revision.folder / name
    return today.is_file() and then.is_file() and filecmp.cmp(today, then, shallow=False)


def _warn_of_other_dependencies(area: Area, settings: Settings, revision: Revision) -> None:
    given = settings.environment
    if not revision.top or given.packages or recipes.base(given) or area.has_image:
        return
    for name in recipes.sources(revision.folder, given)[:1]:
        if not _as_today(area.project, revision, name):
            hint = "after `htsweep env build`, each commit gets its own"
            log.warning(f"{settings.commit} has another {name} than today's, but gets today's environment; {hint}")


def _packages(area: Area, settings: Settings, revision: Revision) -> list[Staged]:
    """With the Python that they were built with, if they have their own."""
    recipe = of_revision(area, settings, revision)
    if recipe and (record := built.of(area.project, recipe)):
        return record.files
    if recipe and area.scratch:  # a dry run builds nothing
        return []
    in_use = _in_use(area.project, settings.environment)
    if not isinstance(in_use, Built):
        _warn_of_other_dependencies(area, settings, revision)
        return [area.environment("packages", in_use, "packages")] if in_use else []
    if revision.top and in_use.recipe:
        log.warning(f"{settings.commit} has no {in_use.source or 'requirements.txt'}, so it gets today's environment")
    return _from_record(area.project, settings.environment, in_use, revision.folder)


def find_micromamba() -> str | None:
    """Its shell function leaves the program's place in MAMBA_EXE."""
    named = os.environ.get("MAMBA_EXE", "")
    return shutil.which("micromamba") or (shutil.which(named) if Path(named).name == "micromamba" else None)


def micromamba() -> Path:
    if found := find_micromamba():
        return Path(found)
    hint = "install it, which is one file and needs no root (docs/environments.md says how, and how to do without)"
    raise HtsweepError("micromamba, which gives an environment its own Python, is not on PATH", hint)


def installer_variables() -> dict[str, str]:
    """The submitter's settings for pip and uv. A URL may hold a password, so they travel as secrets do."""
    return {name: value for name, value in os.environ.items() if name.startswith(_INSTALLER_VARIABLES)}


def secret_values(names: Iterable[str]) -> dict[str, str]:
    for name in names:
        if not os.environ.get(name):
            raise HtsweepError(f"the secret {name} is not set", f"run `export {name}=...` in this shell first")
        if max(map(len, os.environ[name].splitlines())) < SHORTEST_SECRET:
            problem = f"the secret {name} has under {SHORTEST_SECRET} characters, too few to be masked in logs"
            raise HtsweepError(problem, "use a longer one; or, if it is no secret, set it under `env`")
    return {name: os.environ[name] for name in names}


def secrets(area: Area, values: Mapping[str, str]) -> Staged:
    """A file that only its owner can read, away from the project. A new value replaces the old for queued jobs too."""
    name = hashlib.sha256(repr((str(area.project.root), sorted(values))).encode()).hexdigest()[:16]
    path = state_folder() / f"secrets-{name}.json"
    if not area.scratch:
        write_text(path, json.dumps(dict(values)), mode=0o600)
    return Staged("secrets", str(path), 0, 0)
