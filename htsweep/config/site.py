"""Site profiles: the facts about one pool, as data in condor/NAME.yaml."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htsweep import assets, units, whoami
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import boolean, build, duration, key, many, named, positive, section, size, text
from htsweep.config.settings import Settings, line, submit_keys
from htsweep.errors import HtsweepError, suggest
from htsweep.names import BACKENDS
from htsweep.values import Command

# A project's copy of a profile may be older than these keys, and then takes them from the built-in one.
_SINCE_RELEASE = ("own_python", "default_job_length", "max_gpus", "max_interactive_gpus")


@dataclass(frozen=True)
class Route:
    up_to: float = key(size, math.inf)
    """The largest packed file that it is for."""
    under: str = key(text, "")
    """It holds only if `staging` is below this folder."""
    only: str = key(text, "")
    """It holds only for this kind of file, such as `container`."""
    url: str = key(line, "")
    """How jobs fetch the file from `staging`, with `{path}` in it. Without one, it travels from the project."""
    requirements: str = key(line, "")
    """What a machine needs for that."""


@dataclass(frozen=True)
class Site:
    staging: str = key(text, "")
    """The folder for large files. Variables, `{user}` and `{host}` (the access point's short name) are filled in."""
    transfer: tuple[Route, ...] = key(many(section(Route)), (Route(),))
    """[Rules for where a file goes](#transfer), of which the first that fits applies."""
    results_url: str = key(line, "file://{path}")
    """How jobs send large results to `staging`."""
    results_requirements: str = key(line, "")
    """What a machine needs for that."""
    submit: dict[str, str] = key(submit_keys, {})
    """Submit keys for every batch."""
    gpu_submit: dict[str, str] = key(submit_keys, {})
    """Those for batches with GPUs."""
    build_submit: dict[str, str] = key(submit_keys, {})
    """Those for builds."""
    job_length_key: str = key(line, "")
    """The submit key that names a GPU job's class."""
    job_lengths: dict[str, float] = key(named(duration, line), {})
    """Each class's time limit."""
    default_job_length: str = key(line, "")
    """The class of a job with no `timeout`."""
    cpu_jobs_have_lengths: bool = key(boolean, False)
    """Whether the classes are for all jobs."""
    max_gpus: dict[str, int] = key(named(positive, line), {})
    """By class."""
    max_interactive_gpus: float = key(positive, math.inf)
    """For `shell`."""
    max_jobs: float = key(positive, math.inf)
    """In one submission."""
    max_runtime: float = key(duration, math.inf)
    """Of a job that has no class."""
    max_transfer: float = key(size, math.inf)
    """Of what one job fetches."""
    max_staged_files: float = key(positive, math.inf)
    """In your staging folder."""
    shortest_job: float = key(duration, 300)
    """For shorter runs, `submit` suggests packing."""
    wants_container: bool = key(boolean, False)
    """Whether `submit` warns of jobs that have none."""
    wants_sif: bool = key(boolean, False)
    """Whether it warns of a container that is no `.sif` file."""
    own_python: bool = key(boolean, False)
    """Whether `env build` gives even a `requirements.txt` a Python of its own."""
    sections: dict[str, Any] = field(default_factory=dict)  # those that are named after a backend, for it to read

    def route(self, what: str, size: int) -> Route:
        """`what` is a staged file's role, or its name, which starts with that."""
        for route in self.transfer:
            if size <= route.up_to * units.GB and self.staging.startswith(route.under) and what.startswith(route.only):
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

    def job_length(self, settings: Settings, command: Command) -> str:
        """The class of this command's jobs, if they have one: that which is named, else the shortest that will do."""
        raw = {bare_key(name): value.strip('"') for name, value in settings.submit.items()}
        chosen = raw.get(bare_key(self.job_length_key), settings.job_length)
        if not (command.resources.gpus or self.cpu_jobs_have_lengths):
            return ""
        if chosen or not self.job_lengths:
            return self._class_named(chosen)
        needed = settings.time_limit(command) * settings.job_size
        classes = sorted(self.job_lengths, key=self.job_lengths.__getitem__)
        fitting = next((name for name in classes if needed <= self.job_lengths[name]), classes[-1])
        return fitting if needed else self.default_job_length

    def _class_named(self, word: str) -> str:
        known = {name.lower(): name for name in self.job_lengths}
        if known and word.lower() not in known:
            raise HtsweepError(f"no job_length {word!r} here", suggest(word, self.job_lengths))
        return known.get(word.lower(), word)

    def time_limit(self, settings: Settings, command: Command) -> float:
        """When the site ends a job of this command. A profile that names no default class is taken at its longest."""
        if self.job_lengths and (command.resources.gpus or self.cpu_jobs_have_lengths):
            return self.job_lengths.get(self.job_length(settings, command), max(self.job_lengths.values()))
        return self.max_runtime

    def is_for_gpus(self, submit_key: str) -> bool:
        """A site may refuse a job that has such a key and asks for no GPU."""
        own = [*self.gpu_submit, *([] if self.cpu_jobs_have_lengths else [self.job_length_key])]
        bare = bare_key(submit_key)
        return bare in map(bare_key, own) or bool(re.fullmatch(r"gpus_\w+|require_?gpus", bare))

    def keys_for_build(self, own: Mapping[str, str]) -> dict[str, str]:
        """The user's `submit` keys, over the site's for a build. The requirements of both must hold."""
        given = [*self.build_submit.items(), *own.items()]
        keys = {name: value for name, value in given if not is_requirements(name)}
        if required := [f"({value})" for name, value in given if is_requirements(name) and value]:
            keys["requirements"] = " && ".join(required)
        return keys


def bare_key(submit_key: str) -> str:
    return re.sub(r"^(\+|my\.)", "", submit_key.lower())


def is_requirements(submit_key: str) -> bool:
    return bare_key(submit_key) == "requirements"


def load(project: Project, settings: Settings) -> Site:
    name = f"condor/{settings.site}.yaml"
    path = assets.find(project.root, name)
    if not path.is_file():
        known = {path.stem for root in (project.root, assets.shipped()) for path in root.glob("condor/*.yaml")}
        raise HtsweepError(f"there is no site profile {name}", suggest(settings.site, known))
    built_in = assets.shipped() / name
    later = document.load(built_in, name) if path != built_in and built_in.is_file() else {}
    typed = {one: later[one] for one in _SINCE_RELEASE if one in later} | document.load(path, name)
    sections = {one: typed.pop(one) for one in BACKENDS if one in typed}
    site = replace(build(Site, typed, elsewhere=BACKENDS), sections=sections)
    folder = (settings.staging or site.staging).replace("{user}", whoami.user())
    folder = os.path.expandvars(os.path.expanduser(folder.replace("{host}", whoami.host().partition(".")[0])))
    return replace(site, staging=folder if "$" in folder or not folder else str(project.root / folder))
