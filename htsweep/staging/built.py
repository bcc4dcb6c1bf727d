"""Records of built or saved environments: one for each recipe, and one for the environment that batches use."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.config.project import Project
from htsweep.config.settings import Environment
from htsweep.staging import recipes
from htsweep.staging.recipes import Recipe
from htsweep.store import records
from htsweep.store.batch import Staged


@dataclass
class Built:
    """The record of an environment that `env build` built or that was saved from `shell`."""

    base: str
    recipe: str  # the recipe's digest; empty if the environment was only saved from a shell
    file: Staged
    source: str = ""
    under: Optional[Staged] = None  # the built archive on top of which the saved packages are installed

    @property
    def files(self) -> list[Staged]:
        return [self.under, self.file] if self.under else [self.file]

    @property
    def archive(self) -> Staged | None:
        return next((file for file in self.files if file.role == "archive"), None)

    def is_whole(self, project: Project) -> bool:
        return not any(file.fault(project) for file in self.files)


def path(project: Project, role: str) -> Path:
    """Return the path of the record of the selected build. Archives and packages share one record."""
    return project.staging / ("container.json" if role == "container" else "packages.json")


def last(project: Project, role: str) -> Built | None:
    return records.read(path(project, role), Built)


def current(project: Project, environment: Environment, role: str) -> Built | None:
    """Return the last build or save, if it has the base that the settings name and its file still exists."""
    record = last(project, role)
    usable = record and record.base == recipes.base(environment) and (project.root / record.file.path).exists()
    return record if usable else None


def use(project: Project, record: Built) -> None:
    """Make this build the one that new batches use."""
    records.write(path(project, record.file.role), record)


def keep(project: Project, environment: Environment, recipe: Recipe, file: Staged) -> Built:
    """Record the file that a recipe has produced."""
    record = Built(recipes.base(environment), recipe.digest, file, recipe.source)
    records.write(project.staging / "builds" / f"{recipe.digest}.json", record)
    return record


def of(project: Project, recipe: Recipe) -> Built | None:
    """Return a recipe's intact build, if there is one, including any packages saved on top of it in a shell."""
    saved = records.read_if_whole(project.staging / "builds" / f"{recipe.digest}.json", Built)
    for record in (last(project, recipe.role), saved):
        if record and record.recipe == recipe.digest and record.is_whole(project):
            return record
    return None
