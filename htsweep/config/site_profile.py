"""Site profiles: the limits and paths of one pool, read from condor/NAME.yaml."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htsweep.config import backend_names, yaml_document
from htsweep.config.project import Project
from htsweep.config.schema import (
    boolean,
    dict_of,
    duration,
    key,
    key_readers,
    list_of,
    positive,
    read_dataclass,
    section,
    size,
    text,
)
from htsweep.config.settings import Settings, single_line, submit_keys
from htsweep.model import units
from htsweep.model.constants import BACKENDS
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import Command
from htsweep.util import shipped_files, whoami

# A project's copy of a profile inherits these keys if it lacks them. Queued batches need them to keep a site's rules.
_INHERITED_KEYS = ("own_python", "default_job_length", "max_gpus", "max_interactive_gpus")


@dataclass(frozen=True)
class Route:
    """One of a profile's `transfer` rules. Its repr is part of the staging cache's key."""

    up_to: float = key(size, math.inf)
    """The largest packed file that the rule applies to."""
    under: str = key(text, "")
    """The rule applies only if `staging` is below this folder."""
    only: str = key(text, "")
    """The rule applies only to this kind of file, such as `container`."""
    url: str = key(single_line, "")
    """The URL from which jobs fetch the file in `staging`, with `{path}` in it. Without a URL, the file is transferred
    from the project."""
    requirements: str = key(single_line, "")
    """What a machine needs in order to use `url`."""


@dataclass(frozen=True)
class SiteProfile:
    """The limits, paths and submit keys of one pool."""

    staging: str = key(text, "")
    """The folder for large files. Variables, `{user}` and `{host}` (the access point's short name) are filled in."""
    transfer: tuple[Route, ...] = key(list_of(section(Route)), (Route(),))
    """[Rules for where a file is staged](#transfer). The first rule that fits applies."""
    results_url: str = key(single_line, "file://{path}")
    """The URL to which jobs upload large results in `staging`."""
    results_requirements: str = key(single_line, "")
    """What a machine needs in order to use `results_url`."""
    submit: dict[str, str] = key(submit_keys, {})
    """Submit keys for every batch."""
    gpu_submit: dict[str, str] = key(submit_keys, {})
    """Submit keys for batches with GPUs."""
    build_submit: dict[str, str] = key(submit_keys, {})
    """Submit keys for build jobs."""
    job_length_key: str = key(single_line, "")
    """The submit key that names a GPU job's time-limit class."""
    job_lengths: dict[str, float] = key(dict_of(duration, single_line), {})
    """Each class's time limit."""
    default_job_length: str = key(single_line, "")
    """The class of a job with no `timeout`."""
    cpu_jobs_have_lengths: bool = key(boolean, False)
    """Whether the classes also apply to jobs without GPUs."""
    max_gpus: dict[str, int] = key(dict_of(positive, single_line), {})
    """The most GPUs for one job, by class."""
    max_interactive_gpus: float = key(positive, math.inf)
    """The most GPUs for `shell`."""
    max_jobs: float = key(positive, math.inf)
    """The most jobs in one submission."""
    max_runtime: float = key(duration, math.inf)
    """The time limit of a job that has no class."""
    max_transfer: float = key(size, math.inf)
    """The most data that one job may fetch."""
    max_staged_files: float = key(positive, math.inf)
    """The most files in your staging folder."""
    shortest_job: float = key(duration, 300)
    """For runs shorter than this, `submit` suggests `runs_per_job`."""
    wants_container: bool = key(boolean, False)
    """Whether `submit` warns about jobs that have no container."""
    wants_sif: bool = key(boolean, False)
    """Whether `submit` warns about a container that is not a `.sif` file."""
    own_python: bool = key(boolean, False)
    """Whether `env build` installs a separate Python even for a plain `requirements.txt`."""
    sections: dict[str, Any] = field(default_factory=dict)  # backend sections, which each backend reads

    def find_route(self, name: str, size: int) -> Route:
        """Return the first transfer rule that fits a staged file. `name` is its role, or starts with its role."""
        for route in self.transfer:
            if size <= route.up_to * units.GB and self.staging.startswith(route.under) and name.startswith(route.only):
                return route
        message = f"{name} is {units.format_size(size / units.GB)}, more than the site profile can transfer to a job"
        raise HtsweepError(message, "split it, or ask the site's staff and add a `transfer` rule to the profile")

    def project_staging_folder(self, project: Project) -> Path:
        """Return this project's folder in the site's staging area."""
        if not os.path.isdir(self.staging):
            hint = "ask the site for one, then set STAGING, or `staging` in htsweep.yaml"
            raise HtsweepError(f"large files need a staging area, and {self.staging or 'none'!r} is not a folder", hint)
        if not re.fullmatch(r"[\w./+@-]+", self.staging):
            raise HtsweepError(f"the staging area {self.staging!r} cannot be part of a URL", "use a plain path")
        name = re.sub(r"[^\w-]", "_", project.root.name, flags=re.A)
        return Path(self.staging, f"htsweep-{name}-{hashlib.sha256(bytes(project.root)).hexdigest()[:8]}")

    def job_length(self, settings: Settings, command: Command) -> str:
        """Return the time-limit class of this command's jobs, or an empty string if they have none.

        A class that the user named is used as it is; otherwise the shortest class that is long enough.
        """
        submit_values = {normalize_submit_key(name): value.strip('"') for name, value in settings.submit.items()}
        chosen = submit_values.get(normalize_submit_key(self.job_length_key), settings.job_length)
        if not (command.resources.gpus or self.cpu_jobs_have_lengths):
            return ""
        if chosen or not self.job_lengths:
            return self._find_job_length(chosen)
        needed = settings.time_limit(command) * settings.max_runs_per_job
        classes = sorted(self.job_lengths, key=self.job_lengths.__getitem__)
        fitting = next((name for name in classes if needed <= self.job_lengths[name]), classes[-1])
        return fitting if needed else self.default_job_length

    def _find_job_length(self, requested: str) -> str:
        by_lower_case = {name.lower(): name for name in self.job_lengths}
        if by_lower_case and requested.lower() not in by_lower_case:
            raise HtsweepError(f"the site has no job_length {requested!r}", suggest(requested, self.job_lengths))
        return by_lower_case.get(requested.lower(), requested)

    def time_limit(self, settings: Settings, command: Command) -> float:
        """Return the seconds after which the site ends this command's jobs. With no class, assume the longest."""
        if self.job_lengths and (command.resources.gpus or self.cpu_jobs_have_lengths):
            return self.job_lengths.get(self.job_length(settings, command), max(self.job_lengths.values()))
        return self.max_runtime

    def is_gpu_only_key(self, submit_key: str) -> bool:
        """Return whether a submit key is only for GPU jobs. A site may refuse other jobs that have it."""
        gpu_keys = [*self.gpu_submit, *([] if self.cpu_jobs_have_lengths else [self.job_length_key])]
        bare = normalize_submit_key(submit_key)
        return bare in map(normalize_submit_key, gpu_keys) or bool(re.fullmatch(r"gpus_\w+|require_?gpus", bare))

    def build_submit_keys(self, user_keys: Mapping[str, str]) -> dict[str, str]:
        """Return a build job's submit keys. The user's override the site's, but both requirements apply."""
        pairs = [*self.build_submit.items(), *user_keys.items()]
        keys = {name: value for name, value in pairs if not is_requirements_key(name)}
        if required := [f"({value})" for name, value in pairs if is_requirements_key(name) and value]:
            keys["requirements"] = " && ".join(required)
        return keys


def normalize_submit_key(submit_key: str) -> str:
    """Return a submit key in lower case, without the prefix `+` or `My.`."""
    return re.sub(r"^(\+|my\.)", "", submit_key.lower())


def is_requirements_key(submit_key: str) -> bool:
    return normalize_submit_key(submit_key) == "requirements"


def load(project: Project, settings: Settings) -> SiteProfile:
    """Read the profile that `settings.site` names. The project's copy overrides the built-in one."""
    name = f"condor/{settings.site}.yaml"
    path = shipped_files.find(project.root, name)
    if not path.is_file():
        roots = (project.root, shipped_files.root_folder())
        available = {file.stem for root in roots for file in root.glob("condor/*.yaml")}
        raise HtsweepError(f"there is no site profile {name}", suggest(settings.site, available))
    raw: dict[str, Any] = yaml_document.load(path, name)
    if path != (built_in := shipped_files.root_folder() / name) and built_in.is_file():
        original = yaml_document.load(built_in, name)
        raw = {inherited: original[inherited] for inherited in _INHERITED_KEYS if inherited in original} | raw
    own_keys = key_readers(SiteProfile)
    sections = {name: raw.pop(name) for name in list(raw) if backend_names.is_backend_section(name, own_keys)}
    site = replace(read_dataclass(SiteProfile, raw, other_keys=BACKENDS), sections=sections)
    return replace(site, staging=_expand_staging_folder(project, settings.staging or site.staging))


def _expand_staging_folder(project: Project, template: str) -> str:
    """Fill in {user}, {host}, ~ and variables, and make the path absolute unless a variable is not set."""
    folder = template.replace("{user}", whoami.user()).replace("{host}", whoami.host().partition(".")[0])
    folder = os.path.expandvars(os.path.expanduser(folder))
    return folder if "$" in folder or not folder else str(project.root / folder)
