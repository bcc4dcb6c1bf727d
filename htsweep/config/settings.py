"""What htsweep.yaml can say. docs/settings.md is made of the texts below the keys."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from htsweep import command_line
from htsweep.config import document, stored
from htsweep.config.metric import Metric, read_metric
from htsweep.config.schema import (
    boolean,
    build,
    choice,
    count,
    duration,
    fault,
    key,
    keys,
    listed,
    many,
    named,
    positive,
    scalar,
    section,
    size,
    text,
)
from htsweep.config.searches import Tune, UntilDecided, optional
from htsweep.config.wording import OF_THE_PROJECT
from htsweep.names import BACKENDS
from htsweep.values import Command, Resources
from htsweep.worker import DEFAULT_PATTERNS

GROWTH_CEILING = 8  # times the request, where `recovery` names no ceiling
ALIASES = {"num_gpu": "gpus", "num_gpus": "gpus", "num_cpu": "cpus", "num_cpus": "cpus", "num_nodes": "nodes"}


def _words(value: Any, path: str) -> tuple[str, ...]:
    return tuple(value.split()) if isinstance(value, str) else many(text)(value, path)


def _number(word: str) -> float:
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?", word, re.I):
        raise ValueError(f"must be a number, got {word!r}")
    return float(word)


def matching(pattern: str, problem: str) -> Any:
    def convert(word: str) -> str:
        if not re.fullmatch(pattern, word.strip()):
            raise ValueError(problem)
        return word.strip()

    return scalar(convert, str.strip)


line = matching(r"(.*[^\\\n])?", "must be one line")
variable = matching(r"[A-Za-z_][A-Za-z0-9_]*", "must be the name of an environment variable")
submit_keys = named(line, matching(r"\+?[A-Za-z_][\w.]*", "is not a submit key"))


label = matching(r"\w[\w-]*", "must be a name of letters, digits, - and _")
IMAGE_NAME = r"\w[\w./:@-]*"
image_name = matching(IMAGE_NAME, "must be the name of an image, such as registry/name:tag")


def command_words(value: Any, path: str) -> tuple[str, ...]:
    """A line as in a command file, or a list of arguments."""
    try:
        if isinstance(value, list):
            return command_line.complete(many(text)(value, path))
        joined = text(value, path).replace("\\\n", " ").replace("\n", " ")
        return command_line.split(joined, judge=not isinstance(value, stored.Stored))
    except ValueError as problem:
        raise fault(value, path, f"is not a command: {problem}") from None


def _steps(value: Any, path: str) -> dict[str, tuple[str, ...]]:
    if isinstance(value, dict):
        return named(command_words, label)(value, path)
    return {f"step{number}": argv for number, argv in enumerate(many(command_words)(value, path), 1)}


def _pattern(word: str) -> str:
    bare = word.strip().removeprefix("!")
    if not bare or bare.startswith("/") or ".." in bare.split("/"):
        raise ValueError(f'must be a path or pattern inside the run\'s folder, such as runs/ or "*.pt", got {word!r}')
    return word.strip()


def _patterns(value: Any, path: str) -> tuple[str, ...]:
    """A list, or one line with commas in it."""
    if isinstance(value, str):
        value = [document.like(value, part) for part in value.split(",") if part.strip()]
    return many(scalar(_pattern, str.strip))(value, path)


def _folder_template(word: str) -> str:
    for name in re.findall(r"\{([^{}]*)\}", word):
        if name not in ("seed", "run") and not name.startswith("param."):
            raise ValueError(f"can use {{seed}}, {{run}} and {{param.NAME}}, but not {{{name}}}")
    if word.startswith("/") or ".." in word.split("/") or "\0" in word:
        raise ValueError("must be a folder inside merged/")
    return word


def _input(word: str) -> str:
    if "{run}" in word:
        raise ValueError(
            "can use {seed} and {param.NAME}, but not {run}, since inputs are staged before runs have numbers"
        )
    return word


def _false_flag(value: Any, path: str) -> str | dict[str, str]:
    if isinstance(value, dict):
        return named(text)(value, path)
    return matching(r"|.*\{name\}.*", "must hold {name}, as in --no-{name}, or give a spelling for each switch")(
        value, path
    )


@dataclass(frozen=True)
class Service:
    command: tuple[str, ...] = key(command_words, ())
    """Its command line, with `{bind}` and `{port}` in it."""
    ready: str = key(matching(r"/[!-~]*", "must be a path such as /health"), "")
    """An HTTP path that answers once it is ready. Without it, the port must accept a connection."""
    ready_timeout: float = key(duration, 600)
    """How long it may take to become ready."""


def _service(value: Any, path: str) -> Service:
    service = build(Service, value if isinstance(value, dict) else {"command": value}, path)
    if not service.command:
        raise fault(value, path, "has no `command`")
    return service


@dataclass(frozen=True)
class Side:
    commit: str = key(text, "")
    """Its git revision; by default the sweep's, or else today's code."""
    image: str = key(text, "")
    """Its container."""

    @property
    def as_settings(self) -> dict[str, Any]:
        changes: dict[str, Any] = {"commit": self.commit} if self.commit else {}
        return changes | ({"environment": {"container": self.image}} if self.image else {})


@dataclass(frozen=True)
class Environment:
    requirements: str = key(text, "", scope="build")
    """What `env build` installs, in place of the first file that it finds. Its ending says which kind it is."""
    python: str = key(matching(r"3\.\d+(\.\d+)?|machine", "must be a version such as 3.12, or `machine`"), "", "build")
    """A version, which outranks `.python-version`; or `machine`, to install `requirements.txt` for the job's own."""
    extras: tuple[str, ...] = key(listed(text), (), scope="build")
    """Those of `pyproject.toml` to install."""
    groups: tuple[str, ...] | None = key(listed(text), scope="build")
    """Dependency groups. By default uv's lock and Poetry get their usual ones, and any other `pyproject.toml` none."""
    cuda: str = key(matching(r"\d+(\.\d+)?", "must be a version such as 12.4"), "", scope="build")
    """What `environment.yml` is solved for, such as 12.4. Build machines have no GPU, so without it conda chooses
    packages for the CPU."""
    base_image: str = key(image_name, "", scope="build")
    """What [`env image`](images.md) builds on; by default `debian:12-slim`."""
    dockerfile: str = key(text, "", scope="build")
    """Your own, for `env image`; by default the project's `Dockerfile`."""
    packages: str = key(text, "")
    """Your own `pip install --target` folder, or a tarball of it; by default `staging/packages.tar.gz`. Of this and the
    last build, the newer is used. `none` uses neither."""
    archive: str = key(text, "")
    """A relocatable environment with its own `bin/python`, as from conda-pack. It is `env/` in the run's folder."""
    container: str = key(text, "")
    """[`docker://...`](images.md#tags-and-digests), a `.sif` file, or the URL of one. It needs bash, tar and Python."""
    definition: str = key(text, "")
    """An Apptainer definition, of which `env build` makes a `.sif` in place of packages."""
    build_memory: float = key(size, 8, scope="build")
    """The build job's memory."""
    build_disk: float = key(size, 20, scope="build")
    """The build job's disk."""
    build_cpus: int = key(positive, 2, scope="build")
    """The build job's cores."""


def growth_ceiling(asked: float, limit: float) -> float:
    """Return how far a request may grow. `limit` is `recovery.max_memory` or `max_disk`, in the unit of `asked`."""
    return max(asked, limit) if limit else GROWTH_CEILING * asked


@dataclass(frozen=True)
class Recovery:
    max_memory: float = key(size, 0)
    """The ceiling for growth; by default 8 times the request. Above what a machine has, a job waits for ever."""
    max_disk: float = key(size, 0)
    """The same for disk."""
    releases: int = key(count, 3)
    """From holds that are not for memory, disk or time, nor by hand."""
    release_delay: float = key(duration, 10)
    """Before the first of those; each later wait is four times the last, except after a time limit."""
    machine_retries: int = key(count, 3)
    """Repeats after a machine's fault, counted apart from `retries`."""
    avoid_machine: float = key(duration, 3600)
    """How long a repeat avoids the machines that it has tried."""
    max_starts: int = key(positive, 50)
    """Of one job, evictions included."""
    max_checkpoints: int = key(count, 1000)
    """Of one attempt."""


@dataclass(frozen=True)
class Settings:
    exclude: tuple[str, ...] = key(many(text), (), scope="project")
    """Patterns, as in `.gitignore`, that are kept out of the [snapshot](environments.md#code)."""
    max_snapshot: float = key(size, 2, scope="project")
    """The largest snapshot."""
    environment: Environment = key(section(Environment), Environment(), scope="project")
    """[Python, packages and containers](#environment)."""
    inputs: tuple[str, ...] = key(many(scalar(_input, str)), (), scope="project")
    """[Files, folders and URLs](environments.md#setup-variables-inputs-and-secrets) that jobs get beside the code."""
    secrets: tuple[str, ...] = key(many(variable), (), scope="project")
    """Variables that jobs get from your shell, and that are never recorded."""
    commit: str = key(text, "", scope="project")
    """A git revision to run in place of today's code."""
    sides: dict[str, Side] = key(named(lambda value, path: build(Side, value or {}, path), label), {}, scope="project")
    """Named [revisions or images to compare](#sides)."""
    false_flag: str | dict[str, str] = key(_false_flag, "", scope="project")
    """[How a sweep spells a false switch](sweeps.md#false-switches), such as `--no-{name}`; by default
    with no flag."""
    tune: Tune | None = key(optional(Tune), scope="project")
    """[Races the settings](#tune)."""
    until_decided: UntilDecided | None = key(optional(UntilDecided), scope="project")
    """[Adds seeds until methods can be told apart](#until_decided)."""

    backend: str = key(choice(*BACKENDS), "", scope="batch")
    """[Where runs go](backends.md); by default `condor` where `condor_submit` is on PATH, else `local`."""
    max_parallel: int = key(positive, 0, scope="batch")
    """Jobs of a batch at once; by default any number, or locally what the cores and memory hold."""
    runs_per_job: int = key(positive, 1, scope="batch")
    """[Packs short runs](sweeps.md#short-runs)."""
    max_idle: int = key(positive, 1000, scope="batch")
    """The jobs of a larger batch are made by HTCondor as it goes (late materialization)."""
    scheduler_timeout: float = key(duration, 20, scope="batch")
    """The wait for a query; three times this for a submission."""
    recovery: Recovery = key(section(Recovery), Recovery(), scope="batch")
    """[The bounds of automatic restarts](#recovery)."""
    site: str = key(text, "plain", scope="batch")
    """The [profile](sites.md) in `condor/`."""
    staging: str = key(text, "", scope="batch")
    """The folder for [large files](sites.md#large-files); by default the profile's."""
    stage_results_above: float = key(size, 0, scope="batch")
    """A larger tarball of results goes to that folder too."""
    job_length: str = key(matching(r"\w+", "must be one word"), "", scope="batch")
    """The site's [class of time limit](sites.md#gpus-and-time-limits); by default the shortest that fits `timeout`."""
    submit: dict[str, str] = key(submit_keys, {}, scope="batch")
    """[Raw keys](sites.md#raw-submit-keys) for HTCondor's submit file."""
    preflight: bool = key(boolean, True, scope="batch")
    """`false` skips the [checks before a submission](environments.md#checks), and the [holding of jobs](space.md)."""
    follow_interval: float = key(duration, 60, scope="batch")
    """Between two looks of the job that sends waiting evaluations and a search's next runs."""
    live_interval: float = key(duration, 30, scope="batch")
    """Between two [reports of a running run](running.md#what-it-costs); `off` for none."""
    quota: float = key(size, 0, scope="batch")
    """[The room for results](space.md#running-out-of-room); by default what the disk and the site's tools say."""

    seed_args: tuple[str, ...] = key(_words, ("--seed", "{seed}"), scope="run")
    """[Appended to each command](sweeps.md#seeds). In Hydra's style the default is `seed={seed}`."""
    resume_args: tuple[str, ...] = key(_words, (), scope="run")
    """Appended to the command of a run that [goes on from its own files](running.md#continue)."""
    memory: float = key(size, Resources.memory_gb, scope="run")
    """For commands that do not give their own; with `-s`, for all."""
    disk: float = key(size, Resources.disk_gb, scope="run")
    """As `memory`."""
    cpus: int = key(positive, 1, scope="run")
    """As `memory`."""
    gpus: int = key(count, 0, scope="run")
    """As `memory`."""
    outputs: tuple[str, ...] | None = key(_patterns, scope="run")
    """[Narrows what is saved](results.md#what-is-saved) to `results/` and these patterns; by default all is saved."""
    max_outputs: float = key(size, 0, scope="run")
    """A run whose outputs are larger [fails](results.md#saving-less), and returns only its logs and metrics."""
    max_log: float = key(size, 0, scope="run")
    """Of a longer [log](results.md#logs), the start and the end are kept; by default all of it."""
    merge_as: str = key(scalar(_folder_template, str), "", scope="run")
    """[Each run's folder](results.md#collect) under `merged/`; by default `run_{run}`, if the runs need one each."""
    timeout: float = key(duration, 0, scope="run")
    """Ends all of a run's processes; by default the budget that `harvest --write` stored, else `none`."""
    retries: int = key(count, 0, scope="run")
    """Repeats of a run whose program crashed."""
    checkpoint_every: float = key(duration, 0, scope="run")
    """[Restarts a program that saves by itself](failures.md#checkpoints) this often."""
    grace: float = key(duration, 30, scope="run")
    """Between SIGTERM and SIGKILL, for every process of a run."""
    setup: tuple[str, ...] = key(many(text), (), scope="run")
    """Lines of bash before each run."""
    env: dict[str, str] = key(named(text, variable), {}, scope="run")
    """Variables for each run."""
    baseline: float | None = key(scalar(_number, float), scope="run")
    """A score that `table` shows beside the measured ones; by default what `harvest --write` stored."""
    then: dict[str, tuple[str, ...]] = key(_steps, {}, scope="run")
    """[Commands that follow](experiments.md#follow-up-steps) the run's own, in the same job."""
    checkpoint: tuple[str, ...] = key(many(text), DEFAULT_PATTERNS, scope="run")
    """Patterns for the file that [`{checkpoint}`](experiments.md#evaluation) stands for, tried in this order."""
    services: dict[str, Service] = key(named(_service, label), {}, scope="run")
    """Named [programs that run beside it](#services)."""
    nodes: int = key(positive, 1, scope="run")
    """[Machines for each run](experiments.md#several-nodes)."""

    metric: Metric = key(read_metric, Metric(), scope="analysis")
    """[What tables, plots and comparisons rest on](#metric); by default a guess."""
    select_by: Metric = key(read_metric, Metric(), scope="analysis")
    """[The metric that chooses](comparing.md#choose-on-validation-report-on-test) configurations and steps,
    written as `metric` is."""
    repeats: tuple[str, ...] | None = key(listed(text), scope="analysis")
    """[Parameters that are repeats](comparing.md#what-counts-as-a-repeat), not choices; by default `fold` and
    names that end in `seed`."""
    defaults: dict[str, str] = key(named(text), {}, scope="analysis")
    """[What an absent flag means](versions.md#add-a-flag), such as `{sigma: 0.2}`."""
    version_ignore: tuple[str, ...] = key(_patterns, (), scope="analysis")
    """Patterns for files whose changes [make no run stale](versions.md#what-counts-as-a-change)."""

    typed: dict[str, Any] = field(default_factory=dict)  # the document itself, which is what a batch stores

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.disk, self.cpus, self.gpus)

    @cached_property
    def affecting_results(self) -> dict[str, str]:
        """The settings that are part of a version, each as text under the name that it has in messages."""
        found = {f"env.{name}": f"{name}={value}" for name, value in self.env.items()}
        found |= {"setup": "\n".join(self.setup), "seed_args": shlex.join(self.seed_args)}
        found |= {f"then.{name}": shlex.join(argv) for name, argv in self.then.items()}
        found |= {f"services.{name}": shlex.join(service.command) for name, service in self.services.items()}
        found["inputs"] = "\n".join(sorted(name for name in self.inputs if "://" in name))
        return {name: value for name, value in found.items() if value}

    @property
    def searches(self) -> bool:
        """Whether later runs depend on the results of earlier ones."""
        return bool(self.tune or self.until_decided)

    @property
    def off_by_default(self) -> list[str]:
        """The switches whose false is spelled with no flag, by the user's own word."""
        return [] if isinstance(self.false_flag, str) else [name for name, text in self.false_flag.items() if not text]

    @property
    def job_size(self) -> int:
        """How many runs may share a job."""
        return self.runs_per_job if self.nodes == 1 else 1

    def time_limit(self, command: Command) -> float:
        """Of one run; 0 stands for none."""
        return self.timeout if self.typed.get("timeout") is not None else command.budget

    def but(self, changes: dict[str, Any]) -> Settings:
        """As if these had been typed too."""
        return read_settings(document.merge(self.typed, changes))


KEYS = (*keys(Settings), *BACKENDS)


def read_settings(document: dict[str, Any]) -> Settings:
    """A section that is named after a backend is that backend's to read."""
    own = {name: value for name, value in document.items() if name not in BACKENDS}
    if name := next((name for name in own if name in OF_THE_PROJECT), None):
        raise fault(name, name, "holds for the whole project", "write it in htsweep.yaml")
    return replace(build(Settings, own, elsewhere=OF_THE_PROJECT), typed=document)
