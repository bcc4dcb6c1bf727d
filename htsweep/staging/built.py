"""The records of environments that were built or saved: one for each recipe, and one of that which batches use."""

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
    base: str
    recipe: str  # its digest; none if it was only saved in a shell
    file: Staged
    source: str = ""
    under: Optional[Staged] = None  # the built archive that saved packages lie on

    @property
    def files(self) -> list[Staged]:
        return [self.under, self.file] if self.under else [self.file]

    @property
    def archive(self) -> Staged | None:
        return next((file for file in self.files if file.role == "archive"), None)

    def is_whole(self, project: Project) -> bool:
        return not any(file.fault(project) for file in self.files)


def path(project: Project, role: str) -> Path:
    """An archive takes the place of packages."""
    return project.staging / ("container.json" if role == "container" else "packages.json")


def last(project: Project, role: str) -> Built | None:
    return records.read(path(project, role), Built)


def current(project: Project, environment: Environment, role: str) -> Built | None:
    """The last build or save, if it is for today's kind of environment and its file is still there."""
    record = last(project, role)
    usable = record and record.base == recipes.base(environment) and (project.root / record.file.path).exists()
    return record if usable else None


def use(project: Project, record: Built) -> None:
    records.write(path(project, record.file.role), record)


def keep(project: Project, environment: Environment, recipe: Recipe, file: Staged) -> Built:
    record = Built(recipes.base(environment), recipe.digest, file, recipe.source)
    records.write(project.staging / "builds" / f"{recipe.digest}.json", record)
    return record


def of(project: Project, recipe: Recipe) -> Built | None:
    """What a recipe has made, with whatever was since saved on it in a shell."""
    kept = records.read_if_whole(project.staging / "builds" / f"{recipe.digest}.json", Built)
    known = (last(project, recipe.role), kept)
    return next((one for one in known if one and one.recipe == recipe.digest and one.is_whole(project)), None)
