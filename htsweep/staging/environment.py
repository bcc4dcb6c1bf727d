"""The environment that a batch gets: the one named in the settings, or else the one last built or saved.

Each recipe's build has a record, and one more record says which build new batches use.
"""

from __future__ import annotations

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.config.project import Project
from htsweep.config.settings import EnvironmentSettings, Settings
from htsweep.model.errors import HtsweepError
from htsweep.staging import recipes
from htsweep.staging.git import Revision
from htsweep.staging.images import pull
from htsweep.staging.images.pin_digest import pin_image
from htsweep.staging.recipes import Recipe, require_existing
from htsweep.staging.staging_area import StagingArea
from htsweep.store import records
from htsweep.store.batch import StagedFile
from htsweep.util.console import log
from htsweep.util.files import state_folder, write_text
from htsweep.worker.logs import MIN_SECRET_LENGTH

USER_PACKAGES = "staging/packages.tar.gz"
_INSTALLER_VARIABLES = (
    "PIP_", "UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_FIND_LINKS", "UV_HTTP_", "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS", "UV_TORCH_BACKEND", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
)  # fmt: skip


@dataclass
class BuildRecord:
    """The record of an environment that `env build` built or that was saved from `shell`."""

    base: str
    recipe: str  # the recipe's digest; empty if the environment was only saved from a shell
    file: StagedFile
    source: str = ""
    under: Optional[StagedFile] = None  # the built archive on top of which the saved packages are installed

    @property
    def files(self) -> list[StagedFile]:
        return [self.under, self.file] if self.under else [self.file]

    @property
    def archive(self) -> StagedFile | None:
        return next((file for file in self.files if file.role == "archive"), None)

    def is_intact(self, project: Project) -> bool:
        return not any(file.find_problem(project) for file in self.files)


def _selected_build_path(project: Project, role: str) -> Path:
    """Return the record of the build that new batches use. Archives and packages share one record."""
    return project.staging / ("container.json" if role == "container" else "packages.json")


def read_last_build(project: Project, role: str) -> BuildRecord | None:
    return records.read(_selected_build_path(project, role), BuildRecord)


def find_usable_build(project: Project, environment: EnvironmentSettings, role: str) -> BuildRecord | None:
    """Return the last build or save, if it has the base that the settings name and its file still exists."""
    record = read_last_build(project, role)
    usable = record and record.base == recipes.build_base(environment) and (project.root / record.file.path).exists()
    return record if usable else None


def select_build(project: Project, record: BuildRecord) -> None:
    """Make this build the one that new batches use."""
    records.write(_selected_build_path(project, record.file.role), record)


def record_build(project: Project, environment: EnvironmentSettings, recipe: Recipe, file: StagedFile) -> BuildRecord:
    record = BuildRecord(recipes.build_base(environment), recipe.digest, file, recipe.source)
    records.write(project.staging / "builds" / f"{recipe.digest}.json", record)
    return record


def find_build(project: Project, recipe: Recipe) -> BuildRecord | None:
    """Return a recipe's intact build, if there is one, including any packages saved on top of it in a shell."""
    saved = records.read_if_valid(project.staging / "builds" / f"{recipe.digest}.json", BuildRecord)
    for record in (read_last_build(project, recipe.role), saved):
        if record and record.recipe == recipe.digest and record.is_intact(project):
            return record
    return None


def stage_files(area: StagingArea, settings: Settings, revision: Revision) -> list[StagedFile]:
    """Stage and return the container, archive and packages that jobs get."""
    return _stage_base(area, settings.environment, revision) + _stage_packages(area, settings, revision)


def image_url(area: StagingArea, settings: Settings) -> str:
    """Return the container's URL, pinned to a digest if possible, or an empty string if the container has no URL."""
    container = settings.environment.container
    return pin_image(area.project, container, area.runs_here) if "://" in container else ""


def pull_for_jobs(area: StagingArea, url: str) -> None:
    """Pull an image here if jobs can use the file. Compute nodes may have no internet, and registries limit pulls."""
    if area.scratch or not (area.apptainer and pull.is_in_registry(url)):
        return
    if shutil.which(area.apptainer):
        pull.pull_image(area.project, url, area.apptainer)
    elif not (area.runs_here or pull.find_pulled(area.project, url)):
        hint = "load its module before you submit, and the image is pulled only once"
        log.warning(f"{area.apptainer} is not on PATH here, so each job pulls {url} itself; {hint}")


def _current_recipe(folder: Path, environment: EnvironmentSettings, record: BuildRecord) -> Recipe | None:
    """Return the recipe that repeating the recorded build would use for the files in this folder."""
    sources = recipes.find_sources(folder, environment)
    if not record.source and "requirements.txt" in sources:  # old records have no source: it was always this file
        sources = ["requirements.txt"]
    if not (record.recipe and sources and (folder / sources[0]).is_file()):
        return None
    return recipes.read_recipe(folder, environment, sources[0], own_python=bool(record.archive))


def _matching_build_files(
    project: Project, environment: EnvironmentSettings, record: BuildRecord, folder: Path
) -> list[StagedFile]:
    """Return the build that matches the current dependency files, or else the recorded build, with a warning."""
    recipe = _current_recipe(folder, environment, record)
    record = (recipe and find_build(project, recipe)) or record
    for file in record.files:
        if damage := file.find_problem(project):
            raise HtsweepError(f"the environment {file.path} {damage}", "run `htsweep env build`")
    if recipe and recipe.digest != record.recipe:
        changed = f"{recipe.source}, or a setting for it,"
        log.warning(f"{changed} has changed since the environment was built; `htsweep env build` rebuilds it")
    return record.files


def _stage_base(area: StagingArea, environment: EnvironmentSettings, revision: Revision) -> list[StagedFile]:
    """Stage the archive and the container, on top of which packages are installed."""
    project = area.project
    staged = []
    if environment.archive:
        archive = require_existing(project.root, "archive", environment.archive)
        staged.append(area.stage_environment("archive", archive, ""))
    if "://" in environment.container:
        return staged
    if environment.container:
        staged.append(area.stage_copy("container", require_existing(project.root, "container", environment.container)))
    elif environment.definition:
        if not (record := find_usable_build(project, environment, "container")):
            raise HtsweepError(f"no image has been built from {environment.definition}", "run `htsweep env build`")
        staged += _matching_build_files(project, environment, record, revision.folder)
    return staged


def _active_packages(project: Project, environment: EnvironmentSettings) -> BuildRecord | Path | None:
    """Return the user's own packages or the last build or save, whichever is newer."""
    if environment.packages == "none":
        return None
    user_packages = project.root / USER_PACKAGES
    if environment.packages:
        user_packages = require_existing(project.root, "packages", environment.packages)
    record = find_usable_build(project, environment, "packages")
    if not user_packages.exists():
        return record
    if record and user_packages.stat().st_mtime <= _selected_build_path(project, "packages").stat().st_mtime:
        return record
    return user_packages


def recipe_for_revision(area: StagingArea, settings: Settings, revision: Revision) -> Recipe | None:
    """Return the recipe for a commit's or a side's own environment, or None if it gets no separate one.

    It gets one if the project uses a built environment, or if no environment is set up and it has a lock file.
    """
    project, environment = area.project, settings.environment
    if not (revision.checkout_root or settings.sides):
        return None
    active = _active_packages(project, environment)
    if isinstance(active, BuildRecord):
        return _current_recipe(revision.folder, environment, active)
    if active or environment.packages or recipes.build_base(environment) or area.has_image:
        return None
    lock = next(iter(recipes.find_sources(revision.folder, environment)), "")
    if not (lock.endswith(".lock") and (revision.folder / lock).is_file()):
        return None
    # Without micromamba, assume that the user's own Python satisfies the current lock file, but no other.
    if _matches_working_tree(project, revision, lock) and not find_micromamba():
        return None
    return recipes.read_recipe(revision.folder, environment, lock, own_python=True)


def _matches_working_tree(project: Project, revision: Revision, name: str) -> bool:
    current, at_revision = project.root / name, revision.folder / name
    return current.is_file() and at_revision.is_file() and filecmp.cmp(current, at_revision, shallow=False)


def _warn_if_dependencies_differ(area: StagingArea, settings: Settings, revision: Revision) -> None:
    environment = settings.environment
    if not revision.checkout_root or environment.packages or recipes.build_base(environment) or area.has_image:
        return
    for name in recipes.find_sources(revision.folder, environment)[:1]:
        if not _matches_working_tree(area.project, revision, name):
            hint = "after `htsweep env build`, each commit gets its own"
            log.warning(f"{settings.commit} has a different {name}, but gets the current environment; {hint}")


def _stage_packages(area: StagingArea, settings: Settings, revision: Revision) -> list[StagedFile]:
    """Stage the packages, and the Python that they were built with if they have their own."""
    recipe = recipe_for_revision(area, settings, revision)
    if recipe and (record := find_build(area.project, recipe)):
        return record.files
    if recipe and area.scratch:  # a dry run builds nothing
        return []
    active = _active_packages(area.project, settings.environment)
    if not isinstance(active, BuildRecord):
        _warn_if_dependencies_differ(area, settings, revision)
        return [area.stage_environment("packages", active, "packages")] if active else []
    if revision.checkout_root and active.recipe:
        source = active.source or "requirements.txt"
        log.warning(f"{settings.commit} has no {source}, so it gets the current environment")
    return _matching_build_files(area.project, settings.environment, active, revision.folder)


def find_micromamba() -> str | None:
    """Return micromamba's path, or None. When it is a shell function, MAMBA_EXE holds the path."""
    from_shell = os.environ.get("MAMBA_EXE", "")
    return shutil.which("micromamba") or (shutil.which(from_shell) if Path(from_shell).name == "micromamba" else None)


def require_micromamba() -> Path:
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
        if max(map(len, os.environ[name].splitlines())) < MIN_SECRET_LENGTH:
            message = f"the secret {name} has under {MIN_SECRET_LENGTH} characters, too few to be masked in logs"
            raise HtsweepError(message, "use a longer one; or, if it is not secret, set it under `env`")
    return {name: os.environ[name] for name in names}


def write_secrets_file(area: StagingArea, values: Mapping[str, str]) -> StagedFile:
    """Write the secrets to a private file outside the project. Queued jobs get new values too."""
    name = hashlib.sha256(repr((str(area.project.root), sorted(values))).encode()).hexdigest()[:16]
    path = state_folder() / f"secrets-{name}.json"
    if not area.scratch:
        write_text(path, json.dumps(dict(values)), mode=0o600)
    return StagedFile("secrets", str(path), 0, 0)
