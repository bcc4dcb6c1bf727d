"""The environment that a batch gets: the one named in the settings, or else the one last built or saved."""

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
    """Return the recipe that repeating the recorded build would use for the files in this folder."""
    sources = recipes.sources(folder, environment)
    if not record.source and "requirements.txt" in sources:  # old records have no source: it was always this file
        sources = ["requirements.txt"]
    if not (record.recipe and sources and (folder / sources[0]).is_file()):
        return None
    return recipes.read(folder, environment, sources[0], own_python=bool(record.archive))


def _from_record(project: Project, environment: Environment, record: Built, folder: Path) -> list[Staged]:
    """Return the build that matches the current dependency files, or else the recorded build, with a warning."""
    recipe = _recipe_now(folder, environment, record)
    record = (recipe and built.of(project, recipe)) or record
    for file in record.files:
        if damage := file.fault(project):
            raise HtsweepError(f"the environment {file.path} {damage}", "run `htsweep env build`")
    if recipe and recipe.digest != record.recipe:
        changed = f"{recipe.source}, or a setting for it,"
        log.warning(f"{changed} has changed since the environment was built; `htsweep env build` rebuilds it")
    return record.files


def files(area: Area, settings: Settings, revision: Revision) -> list[Staged]:
    """Stage and return the container, archive and packages that jobs get."""
    return _interpreter(area, settings.environment, revision) + _packages(area, settings, revision)


def image(area: Area, settings: Settings) -> str:
    """Return the container's URL, pinned to a digest if possible, or an empty string if the container has no URL."""
    container = settings.environment.container
    return pinned(area.project, container, area.runs_here) if "://" in container else ""


def _interpreter(area: Area, environment: Environment, revision: Revision) -> list[Staged]:
    project = area.project
    staged = []
    if environment.archive:
        staged.append(area.environment("archive", existing(project.root, "archive", environment.archive), ""))
    if "://" in environment.container:
        return staged
    if environment.container:
        staged.append(area.freeze("container", existing(project.root, "container", environment.container)))
    elif environment.definition:
        if not (record := built.current(project, environment, "container")):
            raise HtsweepError(f"no image has been built from {environment.definition}", "run `htsweep env build`")
        staged += _from_record(project, environment, record, revision.folder)
    return staged


def _in_use(project: Project, environment: Environment) -> Built | Path | None:
    """Return the user's own packages or the last build or save, whichever is newer."""
    if environment.packages == "none":
        return None
    user_packages = project.root / OWN_PACKAGES
    if environment.packages:
        user_packages = existing(project.root, "packages", environment.packages)
    record = built.current(project, environment, "packages")
    if not user_packages.exists():
        return record
    if record and user_packages.stat().st_mtime <= built.path(project, "packages").stat().st_mtime:
        return record
    return user_packages


def of_revision(area: Area, settings: Settings, revision: Revision) -> Recipe | None:
    """Return the recipe for a commit's or a side's own environment, or None if it gets no separate one.

    It gets one if the project uses a built environment, or if no environment is set up and it has a lock file.
    """
    project, environment = area.project, settings.environment
    if not (revision.top or settings.sides):
        return None
    active = _in_use(project, environment)
    if isinstance(active, Built):
        return _recipe_now(revision.folder, environment, active)
    if active or environment.packages or recipes.base(environment) or area.has_image:
        return None
    lock = next(iter(recipes.sources(revision.folder, environment)), "")
    if not (lock.endswith(".lock") and (revision.folder / lock).is_file()):
        return None
    # Without micromamba, assume that the user's own Python satisfies the current lock file, but no other.
    if _as_today(project, revision, lock) and not find_micromamba():
        return None
    return recipes.read(revision.folder, environment, lock, True)


def _as_today(project: Project, revision: Revision, name: str) -> bool:
    current, at_revision = project.root / name, revision.folder / name
    return current.is_file() and at_revision.is_file() and filecmp.cmp(current, at_revision, shallow=False)


def _warn_of_other_dependencies(area: Area, settings: Settings, revision: Revision) -> None:
    environment = settings.environment
    if not revision.top or environment.packages or recipes.base(environment) or area.has_image:
        return
    for name in recipes.sources(revision.folder, environment)[:1]:
        if not _as_today(area.project, revision, name):
            hint = "after `htsweep env build`, each commit gets its own"
            log.warning(f"{settings.commit} has a different {name}, but gets the current environment; {hint}")


def _packages(area: Area, settings: Settings, revision: Revision) -> list[Staged]:
    """Stage the packages, and the Python that they were built with if they have their own."""
    recipe = of_revision(area, settings, revision)
    if recipe and (record := built.of(area.project, recipe)):
        return record.files
    if recipe and area.scratch:  # a dry run builds nothing
        return []
    active = _in_use(area.project, settings.environment)
    if not isinstance(active, Built):
        _warn_of_other_dependencies(area, settings, revision)
        return [area.environment("packages", active, "packages")] if active else []
    if revision.top and active.recipe:
        log.warning(
            f"{settings.commit} has no {active.source or 'requirements.txt'}, so it gets the current environment"
        )
    return _from_record(area.project, settings.environment, active, revision.folder)


def find_micromamba() -> str | None:
    """Return micromamba's path, or None. When it is a shell function, MAMBA_EXE holds the path."""
    from_shell = os.environ.get("MAMBA_EXE", "")
    return shutil.which("micromamba") or (shutil.which(from_shell) if Path(from_shell).name == "micromamba" else None)


def micromamba() -> Path:
    if program := find_micromamba():
        return Path(program)
    hint = "install micromamba, which is one file and needs no root; docs/environments.md has steps and alternatives"
    raise HtsweepError("micromamba, which gives an environment its own Python, is not on PATH", hint)


def installer_variables() -> dict[str, str]:
    """Return the user's variables for pip and uv. They are passed as secrets: URLs may hold passwords."""
    return {name: value for name, value in os.environ.items() if name.startswith(_INSTALLER_VARIABLES)}


def secret_values(names: Iterable[str]) -> dict[str, str]:
    """Read the secrets from this process's environment, and check that they are long enough to mask."""
    for name in names:
        if not os.environ.get(name):
            raise HtsweepError(f"the secret {name} is not set", f"run `export {name}=...` in this shell first")
        if max(map(len, os.environ[name].splitlines())) < SHORTEST_SECRET:
            message = f"the secret {name} has under {SHORTEST_SECRET} characters, too few to be masked in logs"
            raise HtsweepError(message, "use a longer one; or, if it is not secret, set it under `env`")
    return {name: os.environ[name] for name in names}


def secrets(area: Area, values: Mapping[str, str]) -> Staged:
    """Write the secrets to a private file outside the project. Queued jobs get new values too."""
    name = hashlib.sha256(repr((str(area.project.root), sorted(values))).encode()).hexdigest()[:16]
    path = state_folder() / f"secrets-{name}.json"
    if not area.scratch:
        write_text(path, json.dumps(dict(values)), mode=0o600)
    return Staged("secrets", str(path), 0, 0)
