"""Site profiles: the facts about one pool, as data in condor/NAME.yaml."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from htsweep import assets, units
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import boolean, build, key, many, named, section, text
from htsweep.config.settings import Settings, duration, line, positive, size, submit_keys
from htsweep.errors import HtsweepError, suggest


@dataclass(frozen=True)
class Route:
    up_to: float = key(size, math.inf)
    under: str = key(text, "")
    url: str = key(line, "")
    requirements: str = key(line, "")


@dataclass(frozen=True)
class Site:
    staging: str = key(text, "")
    transfer: tuple[Route, ...] = key(many(section(Route)), (Route(),))
    results_url: str = key(line, "file://{path}")
    results_requirements: str = key(line, "")
    submit: dict[str, str] = key(submit_keys, {})
    gpu_submit: dict[str, str] = key(submit_keys, {})
    build_submit: dict[str, str] = key(submit_keys, {})
    job_length_key: str = key(line, "")
    job_lengths: dict[str, float] = key(named(duration, line), {})
    max_jobs: float = key(positive, math.inf)
    max_runtime: float = key(duration, math.inf)
    max_transfer: float = key(size, math.inf)
    max_staged_files: float = key(positive, math.inf)
    shortest_job: float = key(duration, 300)
    wants_container: bool = key(boolean, False)

    def route(self, what: str, size: int) -> Route:
        for route in self.transfer:
            if size <= route.up_to * units.GB and self.staging.startswith(route.under):
                return route
        problem = f"{what} is {units.show_size(size / units.GB)}, more than the site profile can send to a job"
        raise HtsweepError(problem, "split it, or ask the site's staff and add a `transfer` rule to the profile")

    def area(self, project: Project) -> Path:
        """This project's own folder in the site's staging area."""
        if not os.path.isdir(self.staging):
            hint = "ask the site for one, then set STAGING, or `staging` in htsweep.yaml"
            raise HtsweepError(f"large files need a staging area, and {self.staging or 'none'!r} is no folder", hint)
        if not re.fullmatch(r"[\w./+@-]+", self.staging):
            raise HtsweepError(f"the staging area {self.staging!r} cannot be part of a URL", "use a plain path")
        name = re.sub(r"[^\w-]", "_", project.root.name, flags=re.A)
        return Path(self.staging, f"htsweep-{name}-{hashlib.sha256(bytes(project.root)).hexdigest()[:8]}")

    def job_length(self, settings: Settings) -> str:
        """The class that the settings name, else the shortest that the timeout fits in, else none."""
        if settings.job_length and self.job_lengths and settings.job_length not in self.job_lengths:
            raise HtsweepError(
                f"no job_length {settings.job_length!r} here", suggest(settings.job_length, self.job_lengths)
            )
        fitting = [name for name, limit in self.job_lengths.items() if 0 < settings.timeout <= limit]
        return settings.job_length or min(fitting, key=self.job_lengths.__getitem__, default="")

    def keys_for_build(self, own: Mapping[str, str]) -> dict[str, str]:
        """The user's `submit` keys, over the site's for a build. The requirements of both must hold."""
        given = [*self.build_submit.items(), *own.items()]
        keys = {name: value for name, value in given if not is_requirements(name)}
        if required := [f"({value})" for name, value in given if is_requirements(name) and value]:
            keys["requirements"] = " && ".join(required)
        return keys


def is_requirements(submit_key: str) -> bool:
    return bool(re.fullmatch(r"(\+|my\.)?requirements", submit_key, re.I))


def load(project: Project, settings: Settings) -> Site:
    name = f"condor/{settings.site}.yaml"
    path = assets.find(project.root, name)
    if not path.is_file():
        known = {path.stem for root in (project.root, assets.shipped()) for path in root.glob("condor/*.yaml")}
        raise HtsweepError(f"there is no site profile {name}", suggest(settings.site, known))
    site = build(Site, document.load(path, name))
    folder = os.path.expandvars(os.path.expanduser(settings.staging or site.staging))
    return replace(site, staging=folder if "$" in folder or not folder else str(project.root / folder))
