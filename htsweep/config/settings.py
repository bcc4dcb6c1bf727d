"""The settings of htsweep.yaml. docs/settings.md is generated from the string below each field."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from htsweep.config import backend_names, stored_settings, yaml_document
from htsweep.config.analysis_settings import PROJECT_ONLY_KEYS, Metric, read_metric, read_metrics
from htsweep.config.schema import (
    boolean,
    count,
    dict_of,
    duration,
    key,
    key_readers,
    list_of,
    positive,
    read_dataclass,
    scalar,
    section,
    setting_error,
    size,
    text,
    word_list_of,
)
from htsweep.config.search_settings import TuneSettings, UntilDecidedSettings, switchable_section
from htsweep.model import command_line
from htsweep.model.constants import BACKENDS
from htsweep.model.values import Command, Resources
from htsweep.worker import CHECKPOINT_PATTERNS

GROWTH_CEILING = 8  # how far a memory or disk request may grow by default, as a multiple of itself
IMAGE_NAME = r"\w[\w./:@-]*"
CONFIG_KEY = "base_config"  # holds a sweep's `config_file` among the raw settings; users do not write it
KEY_ALIASES = {"num_gpu": "gpus", "num_gpus": "gpus", "num_cpu": "cpus", "num_cpus": "cpus", "num_nodes": "nodes"}


def _read_words(value: Any, path: str) -> tuple[str, ...]:
    return tuple(value.split()) if isinstance(value, str) else list_of(text)(value, path)


def _parse_number(word: str) -> float:
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", word, re.I):
        raise ValueError(f"must be a number, got {word!r}")
    return float(word)


def matching(pattern: str, problem: str) -> Any:
    """Return a reader for a string that must match a regular expression."""

    def convert(word: str) -> str:
        if not re.fullmatch(pattern, word.strip()):
            raise ValueError(problem)
        return word.strip()

    return scalar(convert, str.strip)


single_line = matching(r"(.*[^\\\n])?", "must be one line")
variable_name = matching(r"[A-Za-z_][A-Za-z0-9_]*", "must be the name of an environment variable")
submit_keys = dict_of(single_line, matching(r"\+?[A-Za-z_][\w.]*", "is not a submit key"))
simple_name = matching(r"\w[\w-]*", "must be a name of letters, digits, - and _")
image_name = matching(IMAGE_NAME, "must be the name of an image, such as registry/name:tag")


def read_command_line(value: Any, path: str) -> tuple[str, ...]:
    """Read a command given as a line of a command file, or as a list of arguments."""
    try:
        if isinstance(value, list):
            return command_line.add_implied_program(list_of(text)(value, path))
        joined = text(value, path).replace("\\\n", " ").replace("\n", " ")
        return command_line.split(joined, check_mistakes=not isinstance(value, stored_settings.StoredString))
    except ValueError as error:
        raise setting_error(value, path, f"is not a command: {error}") from None


def _read_follow_ups(value: Any, path: str) -> dict[str, tuple[str, ...]]:
    if isinstance(value, dict):
        return dict_of(read_command_line, simple_name)(value, path)
    return {f"step{number}": argv for number, argv in enumerate(list_of(read_command_line)(value, path), 1)}


def _check_relative_pattern(word: str) -> str:
    bare = word.strip().removeprefix("!")
    if not bare or bare.startswith("/") or ".." in bare.split("/"):
        raise ValueError(f'must be a path or pattern inside the run\'s folder, such as runs/ or "*.pt", got {word!r}')
    return word.strip()


def _read_patterns(value: Any, path: str) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [yaml_document.with_origin(value, part) for part in value.split(",") if part.strip()]
    return list_of(scalar(_check_relative_pattern, str.strip))(value, path)


def _check_folder_template(word: str) -> str:
    for name in re.findall(r"\{([^{}]*)\}", word):
        if name not in ("seed", "run") and not name.startswith("param."):
            raise ValueError(f"can use {{seed}}, {{run}} and {{param.NAME}}, but not {{{name}}}")
    if word.startswith("/") or ".." in word.split("/") or "\0" in word:
        raise ValueError("must be a folder inside merged/")
    return word


def _check_input(word: str) -> str:
    if "{run}" in word:
        reason = "inputs are staged before runs have numbers"
        raise ValueError(f"can use {{seed}} and {{param.NAME}}, but not {{run}}, since {reason}")
    return word


def _read_false_flag(value: Any, path: str) -> str | dict[str, str]:
    if isinstance(value, dict):
        return dict_of(text)(value, path)
    read = matching(r"|.*\{name\}.*", "must hold {name}, as in --no-{name}, or give a spelling for each switch")
    return read(value, path)


@dataclass(frozen=True)
class ServiceSettings:
    command: tuple[str, ...] = key(read_command_line, ())
    """The service's command line, with `{bind}` and `{port}` in it."""
    ready: str = key(matching(r"/[!-~]*", "must be a path such as /health"), "")
    """An HTTP path that answers once the service is ready. Without it, the port must accept a connection."""
    ready_timeout: float = key(duration, 600)
    """How long the service may take to become ready."""


def _read_service(value: Any, path: str) -> ServiceSettings:
    service = read_dataclass(ServiceSettings, value if isinstance(value, dict) else {"command": value}, path)
    if not service.command:
        raise setting_error(value, path, "has no `command`")
    return service


@dataclass(frozen=True)
class SideSettings:
    commit: str = key(text, "")
    """The side's git revision; by default the sweep's `commit`, or else the current code."""
    image: str = key(text, "")
    """The side's container."""

    @property
    def overrides(self) -> dict[str, Any]:
        changes: dict[str, Any] = {"commit": self.commit} if self.commit else {}
        return changes | ({"environment": {"container": self.image}} if self.image else {})


@dataclass(frozen=True)
class EnvironmentSettings:
    requirements: str = key(text, "", scope="build")
    """The file that `env build` installs, instead of the first one that it finds. The file's extension shows its
    kind."""
    python: str = key(matching(r"3\.\d+(\.\d+)?|machine", "must be a version such as 3.12, or `machine`"), "", "build")
    """A Python version, which overrides `.python-version`. `machine` installs `requirements.txt` for the Python of the
    job's machine."""
    extras: tuple[str, ...] = key(word_list_of(text), (), scope="build")
    """The extras of `pyproject.toml` to install."""
    groups: tuple[str, ...] | None = key(word_list_of(text), scope="build")
    """The dependency groups to install. By default `uv.lock` and Poetry projects get their default groups, and any
    other `pyproject.toml` gets none."""
    cuda: str = key(matching(r"\d+(\.\d+)?", "must be a version such as 12.4"), "", scope="build")
    """The CUDA version that `environment.yml` is solved for, such as 12.4. Build machines have no GPU, so without this
    setting conda chooses CPU packages."""
    base_image: str = key(image_name, "", scope="build")
    """The image that [`env image`](images.md) builds on; by default `debian:12-slim`."""
    dockerfile: str = key(text, "", scope="build")
    """Your own Dockerfile for `env image`; by default the project's `Dockerfile`."""
    packages: str = key(text, "")
    """Your own `pip install --target` folder, or a tarball of it; by default `staging/packages.tar.gz`. Jobs use this
    or the last build, whichever is newer. `none` uses neither."""
    archive: str = key(text, "")
    """A relocatable environment with its own `bin/python`, as from conda-pack. It is `env/` in the run's folder."""
    container: str = key(text, "")
    """[`docker://...`](images.md#tags-and-digests), a `.sif` file, or the URL of one. It needs bash, tar and Python."""
    definition: str = key(text, "")
    """An Apptainer definition file. `env build` then builds a `.sif` image instead of packages."""
    build_memory: float = key(size, 8, scope="build")
    """The build job's memory."""
    build_disk: float = key(size, 20, scope="build")
    """The build job's disk."""
    build_cpus: int = key(positive, 2, scope="build")
    """The build job's cores."""


def growth_ceiling(requested: float, limit: float) -> float:
    """Return how far a request may grow. `limit` is `recovery.max_memory` or `max_disk`, in the same unit."""
    return max(requested, limit) if limit else GROWTH_CEILING * requested


@dataclass(frozen=True)
class RecoverySettings:
    max_memory: float = key(size, 0)
    """How far a job's memory request may grow; by default 8 times the request. A job that requests more than any
    machine has waits for ever."""
    max_disk: float = key(size, 0)
    """How far a job's disk request may grow; by default 8 times the request."""
    releases: int = key(count, 3)
    """How often a held job is released. This does not apply to holds for memory, disk or time, or to holds made by
    hand."""
    release_delay: float = key(duration, 10)
    """The wait before the first release. Each later wait is four times longer, except after a time limit."""
    machine_retries: int = key(count, 3)
    """Retries after a problem with the machine, or an eviction for an error. They are counted separately from
    `retries`."""
    avoid_machine: float = key(duration, 3600)
    """How long a retried job avoids the machines that it has already tried."""
    max_starts: int = key(positive, 50)
    """The most starts of one job, including restarts after evictions. On HTCondor, a checkpoint resets the count."""
    max_checkpoints: int = key(count, 1000)
    """The most checkpoints in one attempt."""


@dataclass(frozen=True)
class BaseConfig:
    """A sweep's `config_file`, as it was at submission."""

    name: str  # its path in a job
    text: str
    seed_keys: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    """The validated settings of a project, a sweep or a batch."""

    exclude: tuple[str, ...] = key(list_of(text), (), scope="project")
    """Patterns, as in `.gitignore`, for files to keep out of the [snapshot](environments.md#code)."""
    max_snapshot: float = key(size, 2, scope="project")
    """The size limit of the snapshot."""
    environment: EnvironmentSettings = key(section(EnvironmentSettings), EnvironmentSettings(), scope="project")
    """[Python, packages and containers](#environment)."""
    inputs: tuple[str, ...] = key(list_of(scalar(_check_input, str)), (), scope="project")
    """[Files, folders and URLs](environments.md#setup-variables-inputs-and-secrets) that jobs get beside the code."""
    secrets: tuple[str, ...] = key(list_of(variable_name), (), scope="project")
    """Environment variables that jobs get from your shell. Their values are never recorded."""
    commit: str = key(text, "", scope="project")
    """A git revision to run instead of the current code."""
    sides: dict[str, SideSettings] = key(
        dict_of(lambda value, path: read_dataclass(SideSettings, value or {}, path), simple_name), {}, scope="project"
    )
    """Named [revisions or images to compare](#sides)."""
    false_flag: str | dict[str, str] = key(_read_false_flag, "", scope="project")
    """[The flag for a false switch](sweeps.md#false-switches), such as `--no-{name}`; by default no flag."""
    tune: TuneSettings | None = key(switchable_section(TuneSettings), scope="project")
    """[Tunes hyperparameters by successive halving](#tune)."""
    until_decided: UntilDecidedSettings | None = key(switchable_section(UntilDecidedSettings), scope="project")
    """[Adds seeds until the methods differ significantly](#until_decided)."""

    backend: str = key(scalar(backend_names.parse_backend, str.lower), "", scope="batch")
    """[Where runs are submitted](backends.md); by default `condor` if `condor_submit` is on PATH, else `local`."""
    max_parallel: int = key(positive, 0, scope="batch")
    """The most jobs of a batch that run at once; by default no limit, or locally as many as the cores and memory
    allow."""
    runs_per_job: int = key(positive, 1, scope="batch")
    """[Packs several short runs into one job](sweeps.md#short-runs)."""
    max_idle: int = key(positive, 1000, scope="batch")
    """For a batch with more jobs than this, HTCondor creates the jobs gradually (late materialization)."""
    scheduler_timeout: float = key(duration, 20, scope="batch")
    """How long to wait for the scheduler to answer a query. A submission waits three times as long."""
    recovery: RecoverySettings = key(section(RecoverySettings), RecoverySettings(), scope="batch")
    """[Limits on automatic restarts](#recovery)."""
    site: str = key(text, "plain", scope="batch")
    """The [site profile](sites.md) in `condor/`."""
    staging: str = key(text, "", scope="batch")
    """The folder for [large files](sites.md#large-files); by default the one in the site profile."""
    stage_results_above: float = key(size, 0, scope="batch")
    """A results tarball larger than this is stored in the `staging` folder."""
    job_length: str = key(matching(r"\w+", "must be one word"), "", scope="batch")
    """The site's [class of time limit](sites.md#gpus-and-time-limits); by default the shortest that fits `timeout`."""
    submit: dict[str, str] = key(submit_keys, {}, scope="batch")
    """[Raw keys](sites.md#raw-submit-keys) for HTCondor's submit file."""
    preflight: bool = key(boolean, True, scope="batch")
    """`false` skips the [checks before a submission](environments.md#checks), and never [holds jobs for lack of disk
    space](space.md)."""
    follow_interval: float = key(duration, 60, scope="batch")
    """The shortest time between two checks by a controller job, and between two queries of a waiting command."""
    live_interval: float = key(duration, 30, scope="batch")
    """The time between two [progress reports](running.md#what-it-costs) of a run; `off` disables them."""
    quota: float = key(size, 0, scope="batch")
    """[The disk space available for results](space.md#running-out-of-disk-space); by default what the file system
    and the site's tools report."""

    seed_args: tuple[str, ...] = key(_read_words, ("--seed", "{seed}"), scope="run")
    """[Appended to each command](sweeps.md#seeds). In Hydra's style the default is `seed={seed}`."""
    resume_args: tuple[str, ...] = key(_read_words, (), scope="run")
    """Appended to the command of a run that [continues from its own files](running.md#continue)."""
    memory: float = key(size, Resources.memory_gb, scope="run")
    """The memory for commands that do not request their own. With `-s`, it applies to all commands."""
    disk: float = key(size, Resources.disk_gb, scope="run")
    """The disk space of a run. It applies as `memory` does."""
    cpus: int = key(positive, 1, scope="run")
    """The CPU cores of a run. It applies as `memory` does."""
    gpus: int = key(count, 0, scope="run")
    """The GPUs of a run. It applies as `memory` does."""
    outputs: tuple[str, ...] | None = key(_read_patterns, scope="run")
    """[Saves only](results.md#what-is-saved) `results/` and these patterns; by default everything is saved."""
    max_outputs: float = key(size, 0, scope="run")
    """A run with larger outputs [fails](results.md#saving-less), and returns only its logs and metrics."""
    max_log: float = key(size, 0, scope="run")
    """A [log](results.md#logs) longer than this keeps only its start and end; by default logs are kept whole."""
    merge_as: str = key(scalar(_check_folder_template, str), "", scope="run")
    """[Each run's folder](results.md#collect) under `merged/`; by default `run_{run}`, if the runs need one each."""
    timeout: float = key(duration, 0, scope="run")
    """The time limit after which all of a run's processes are ended; by default the budget that `harvest --write`
    stored, else `none`."""
    retries: int = key(count, 0, scope="run")
    """How often a run is retried after its program crashes."""
    checkpoint_every: float = key(duration, 0, scope="run")
    """How often to [restart a program that saves its own checkpoints](failures.md#checkpoints)."""
    grace: float = key(duration, 30, scope="run")
    """The time between SIGTERM and SIGKILL, for every process of a run."""
    setup: tuple[str, ...] = key(list_of(text), (), scope="run")
    """Lines of bash that run before each run."""
    env: dict[str, str] = key(dict_of(text, variable_name), {}, scope="run")
    """Environment variables for each run."""
    baseline: float | None = key(scalar(_parse_number, float), scope="run")
    """A score that `table` shows beside the measured ones; by default what `harvest --write` stored."""
    then: dict[str, tuple[str, ...]] = key(_read_follow_ups, {}, scope="run")
    """[Commands that run after](experiments.md#follow-up-steps) the run's command, in the same job."""
    checkpoint: tuple[str, ...] = key(list_of(text), CHECKPOINT_PATTERNS, scope="run")
    """Patterns for the file that [`{checkpoint}`](experiments.md#evaluation) stands for, tried in this order."""
    services: dict[str, ServiceSettings] = key(dict_of(_read_service, simple_name), {}, scope="run")
    """Named [programs that run beside the command](#services)."""
    nodes: int = key(positive, 1, scope="run")
    """[The number of machines for each run](experiments.md#several-nodes)."""

    metric: Metric = key(read_metrics, Metric(), scope="analysis")
    """[The metric of tables, plots and comparisons](#metric), or [a list](figures.md#several-metrics) whose first is
    the main one; by default a guess."""
    select_by: Metric = key(read_metric, Metric(), scope="analysis")
    """[The metric used to choose](comparing.md#choose-on-validation-report-on-test) configurations and steps. It has
    the form of one `metric`."""
    repeats: tuple[str, ...] | None = key(word_list_of(text), scope="analysis")
    """[Parameters that count as repeats](comparing.md#what-counts-as-a-repeat) of one configuration; by default `fold`
    and names that end in `seed`."""
    defaults: dict[str, str] = key(dict_of(text), {}, scope="analysis")
    """[The values of flags that a command omits](versions.md#add-a-flag), such as `{sigma: 0.2}`."""
    version_ignore: tuple[str, ...] = key(_read_patterns, (), scope="analysis")
    """Patterns for files whose changes [make no run stale](versions.md#what-counts-as-a-change)."""

    raw: dict[str, Any] = field(default_factory=dict)  # the unvalidated YAML values, which a batch stores
    globbed: tuple[str, ...] = ()  # the files that a sweep's globs match now; they stay out of the snapshot

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.disk, self.cpus, self.gpus)

    @cached_property
    def config(self) -> BaseConfig | None:
        stored = self.raw.get(CONFIG_KEY)
        return stored and BaseConfig(str(stored["name"]), str(stored["text"]), tuple(stored["seed_keys"]))

    @cached_property
    def version_settings(self) -> dict[str, str]:
        """The settings that are part of a version, as strings, by the names that messages use."""
        values = {f"env.{name}": f"{name}={value}" for name, value in self.env.items()}
        values |= {"setup": "\n".join(self.setup), "seed_args": shlex.join(self.seed_args)}
        values |= {f"then.{name}": shlex.join(argv) for name, argv in self.then.items()}
        values |= {f"services.{name}": shlex.join(service.command) for name, service in self.services.items()}
        values["inputs"] = "\n".join(sorted(name for name in self.inputs if "://" in name))
        if self.config:
            values |= {self.config.name: self.config.text, "seed_key": " ".join(self.config.seed_keys)}
        return {name: value for name, value in values.items() if value}

    @property
    def start_folder(self) -> str:
        """The folder of the project in which the command starts, as far as plain `cd` lines in `setup` show it."""
        folder = "."
        for line in self.setup:
            if match := re.fullmatch(r"cd +('[^'/][^']*'|[\w.][\w./-]*) *", line):
                folder = posixpath.normpath(posixpath.join(folder, match[1].strip("'")))
        return folder

    @property
    def has_search(self) -> bool:
        """Whether later runs depend on the results of earlier ones."""
        return bool(self.tune or self.until_decided)

    @property
    def off_by_default(self) -> list[str]:
        """The switches for which the user has declared that omitting the flag means false."""
        return [] if isinstance(self.false_flag, str) else [name for name, text in self.false_flag.items() if not text]

    @property
    def max_runs_per_job(self) -> int:
        """The most runs that can share one job."""
        return self.runs_per_job if self.nodes == 1 else 1

    def time_limit(self, command: Command) -> float:
        """Return the time limit of one run in seconds, or 0 for no limit."""
        return self.timeout if self.raw.get("timeout") is not None else command.budget

    def with_overrides(self, overrides: dict[str, Any]) -> Settings:
        """Return new settings with these raw values applied on top."""
        return replace(read_settings(yaml_document.merge(self.raw, overrides)), globbed=self.globbed)


SETTING_KEYS = (*key_readers(Settings), *BACKENDS)


def read_settings(raw: dict[str, Any]) -> Settings:
    """Validate raw settings. A backend's section is not checked here; the backend reads it."""
    own_keys = {*key_readers(Settings), *PROJECT_ONLY_KEYS, CONFIG_KEY}
    general = {name: value for name, value in raw.items() if not backend_names.is_backend_section(name, own_keys)}
    general.pop(CONFIG_KEY, None)
    if name := next((name for name in general if name in PROJECT_ONLY_KEYS), None):
        raise setting_error(name, name, "applies to the whole project", "write it in htsweep.yaml")
    return replace(read_dataclass(Settings, general, other_keys=PROJECT_ONLY_KEYS), raw=raw)
