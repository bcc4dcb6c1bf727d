"""Which environment a batch gets: the one that the settings name, or the one last built or saved."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.config.settings import Environment
from htsweep.errors import HtsweepError
from htsweep.files import read_text, write_text
from htsweep.progress import log
from htsweep.staging.area import Area
from htsweep.store import records
from htsweep.store.batch import Staged
from htsweep.worker.pack import walk


@dataclass
class Built:
    """The packages or the container that were last built or saved."""

    base: str
    recipe: str
    file: Staged


def existing(project: Project, setting: str, name: str) -> Path:
    path = project.root / os.path.expandvars(os.path.expanduser(name))
    if not path.exists():
        hint = "create it, or mend htsweep.yaml"
        if ":" in name:
            hint += f"; an image in a registry is docker://{name}"
        raise HtsweepError(f"{setting} names {name}, which does not exist", hint)
    return path


def _base(environment: Environment) -> str:
    """What supplies the Python that packages are built for."""
    return environment.container or environment.definition or environment.archive


def recipe(project: Project, environment: Environment, role: str) -> str:
    """A hash of what a build of this role reads: the file itself, and those of the project that it names."""
    setting = "definition" if role == "container" else "requirements"
    paths = [existing(project, f"environment.{setting}", getattr(environment, setting))]
    sha = hashlib.sha256(_base(environment).encode())
    for path in paths:
        sha.update(path.read_bytes())
        if path is paths[0] or path.suffix in (".txt", ".in"):
            named = re.findall(r"^\s*(?:(?:-[rc]|--requirement|--constraint)[ =]*)?(\S+)", read_text(path), re.M)
            near = (folder / name for name in named if len(name) < 200 for folder in (path.parent, project.root))
            files = (file.resolve() for file in near if file.is_file())
            paths += dict.fromkeys(file for file in files if file.is_relative_to(project.root) and file not in paths)
    return sha.hexdigest()[:12]


def last_built(project: Project, role: str) -> Built | None:
    return records.read(project.staging / f"{role}.json", Built)


def built(project: Project, environment: Environment, role: str) -> Built | None:
    """The last build or save, if it is for today's kind of environment and its file is still there."""
    record = last_built(project, role)
    usable = record and record.base == _base(environment) and (project.root / record.file.path).exists()
    return record if usable else None


def adopt(area: Area, environment: Environment, role: str, source: Path, recipe: str) -> Staged:
    """Stage what a build or a shell sent back, and make it the environment of later batches."""
    staged = area.freeze(role, source)
    records.write(area.project.staging / f"{role}.json", Built(_base(environment), recipe, staged))
    source.unlink()
    return staged


def _from_record(project: Project, environment: Environment, role: str, record: Built) -> Staged:
    source = environment.definition if role == "container" else environment.requirements
    if record.recipe and (project.root / source).exists() and record.recipe != recipe(project, environment, role):
        log.warning(f"{source} has changed since the environment was built; `htsweep env build` builds it anew")
    return record.file


def _given(area: Area, role: str, path: Path, inside: str) -> Staged:
    if path.is_dir():
        return area.pack(role, [entry for entry in walk(os.path.realpath(path), inside) if entry[1]], keep_times=True)
    return area.freeze(role, path)


def interpreter(area: Area, environment: Environment) -> tuple[list[Staged], str]:
    """The staged container or archive if there is one, and the URL of a container that is not ours to stage."""
    project, files = area.project, []
    if environment.archive:
        files.append(_given(area, "archive", existing(project, "environment.archive", environment.archive), ""))
    if "://" in environment.container:
        return files, environment.container
    if environment.container:
        files.append(area.freeze("container", existing(project, "environment.container", environment.container)))
    elif environment.definition:
        if not (record := built(project, environment, "container")):
            raise HtsweepError(f"no image has been built from {environment.definition}", "run `htsweep env build`")
        files.append(_from_record(project, environment, "container", record))
    return files, ""


def packages(area: Area, environment: Environment) -> list[Staged]:
    """Of the user's own tarball and the last one built or saved, the newer."""
    project = area.project
    if environment.packages == "none":
        return []
    own = project.staging / "packages.tar.gz"
    if environment.packages:
        own = existing(project, "environment.packages", environment.packages)
    record = built(project, environment, "packages")
    if record and not (own.exists() and own.stat().st_mtime > (project.staging / "packages.json").stat().st_mtime):
        return [_from_record(project, environment, "packages", record)]
    return [_given(area, "packages", own, "packages")] if own.exists() else []


def pip_variables() -> dict[str, str]:
    """The submitter's pip settings. An index's URL may hold a password, so they travel as secrets do."""
    return {name: value for name, value in os.environ.items() if name.startswith("PIP_")}


def secret_values(names: Iterable[str]) -> dict[str, str]:
    for name in names:
        if not os.environ.get(name):
            raise HtsweepError(f"the secret {name} is not set", f"run `export {name}=...` in this shell first")
    return {name: os.environ[name] for name in names}


def secrets(area: Area, values: Mapping[str, str]) -> Staged:
    """A file that only its owner can read, away from the project. A new value replaces the old for queued jobs too."""
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    if not state.is_absolute():
        raise HtsweepError("secrets wait in your home folder, and you have none here", "set HOME or XDG_STATE_HOME")
    name = hashlib.sha256(repr((str(area.project.root), sorted(values))).encode()).hexdigest()[:16]
    path = state / "htsweep" / f"secrets-{name}.json"
    if not area.scratch:
        write_text(path, json.dumps(dict(values)), mode=0o600)
    return Staged("secrets", str(path), 0, 0)
