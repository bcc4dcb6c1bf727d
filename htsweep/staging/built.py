"""Records of built or saved environments: one for each recipe, and one for the environment that batches use."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.config.project import Project
from htsweep.config.settings import EnvironmentSettings
from htsweep.staging import recipes
from htsweep.staging.recipes import Recipe
from htsweep.store import records
from htsweep.store.batch import StagedFile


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


def build_record_path(project: Project, role: str) -> Path:
    """Return the path of the record of the selected build. Archives and packages share one record."""
    return project.staging / ("container.json" if role == "container" else "packages.json")


def read_last_build(project: Project, role: str) -> BuildRecord | None:
    return records.read(build_record_path(project, role), BuildRecord)


def find_usable_build(project: Project, environment: EnvironmentSettings, role: str) -> BuildRecord | None:
    """Return the last build or save, if it has the base that the settings name and its file still exists."""
    record = read_last_build(project, role)
    usable = record and record.base == recipes.build_base(environment) and (project.root / record.file.path).exists()
    return record if usable else None


def select_build(project: Project, record: BuildRecord) -> None:
    """Make this build the one that new batches use."""
    records.write(build_record_path(project, record.file.role), record)


def record_build(project: Project, environment: EnvironmentSettings, recipe: Recipe, file: StagedFile) -> BuildRecord:
    """Record the file that a recipe has produced."""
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
