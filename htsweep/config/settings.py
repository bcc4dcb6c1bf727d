"""What htsweep.yaml can say. docs/settings.md describes each key."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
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


@dataclass(frozen=True)
class Service:
    command: tuple[str, ...] = key(command_words, ())
    ready: str = key(matching(r"/[!-~]*", "must be a path such as /health"), "")
    ready_timeout: float = key(duration, 600)


def _service(value: Any, path: str) -> Service:
    service = build(Service, value if isinstance(value, dict) else {"command": value}, path)
    if not service.command:
        raise fault(value, path, "has no `command`")
    return service


@dataclass(frozen=True)
class Side:
    commit: str = key(text, "")
    image: str = key(text, "")


@dataclass(frozen=True)
class Environment:
    requirements: str = key(text, "", scope="build")
    python: str = key(matching(r"3\.\d+(\.\d+)?|machine", "must be a version such as 3.12, or `machine`"), "", "build")
    extras: tuple[str, ...] = key(listed(text), (), scope="build")
    groups: tuple[str, ...] | None = key(listed(text), scope="build")
    cuda: str = key(matching(r"\d+(\.\d+)?", "must be a version such as 12.4"), "", scope="build")
    base_image: str = key(image_name, "", scope="build")
    dockerfile: str = key(text, "", scope="build")
    packages: str = key(text, "")
    archive: str = key(text, "")
    container: str = key(text, "")
    definition: str = key(text, "")
    build_memory: float = key(size, 8, scope="build")
    build_disk: float = key(size, 20, scope="build")
    build_cpus: int = key(positive, 2, scope="build")


@dataclass(frozen=True)
class Recovery:
    max_memory: float = key(size, 0)
    max_disk: float = key(size, 0)
    releases: int = key(count, 3)
    release_delay: float = key(duration, 10)
    machine_retries: int = key(count, 3)
    avoid_machine: float = key(duration, 3600)
    max_starts: int = key(positive, 50)
    max_checkpoints: int = key(count, 1000)


@dataclass(frozen=True)
class Settings:
    exclude: tuple[str, ...] = key(many(text), (), scope="project")
    max_snapshot: float = key(size, 2, scope="project")
    environment: Environment = key(section(Environment), Environment(), scope="project")
    inputs: tuple[str, ...] = key(many(scalar(_input, str)), (), scope="project")
    secrets: tuple[str, ...] = key(many(variable), (), scope="project")
    commit: str = key(text, "", scope="project")
    sides: dict[str, Side] = key(named(lambda value, path: build(Side, value or {}, path), label), {}, scope="project")
    tune: Tune | None = key(optional(Tune), scope="project")
    until_decided: UntilDecided | None = key(optional(UntilDecided), scope="project")

    backend: str = key(choice(*BACKENDS), "", scope="batch")
    max_parallel: int = key(positive, 0, scope="batch")
    runs_per_job: int = key(positive, 1, scope="batch")
    max_idle: int = key(positive, 1000, scope="batch")
    scheduler_timeout: float = key(duration, 20, scope="batch")
    recovery: Recovery = key(section(Recovery), Recovery(), scope="batch")
    site: str = key(text, "plain", scope="batch")
    staging: str = key(text, "", scope="batch")
    stage_results_above: float = key(size, 0, scope="batch")
    job_length: str = key(matching(r"\w+", "must be one word"), "", scope="batch")
    submit: dict[str, str] = key(submit_keys, {}, scope="batch")
    preflight: bool = key(boolean, True, scope="batch")
    follow_interval: float = key(duration, 60, scope="batch")
    live_interval: float = key(duration, 30, scope="batch")  # 0 for no reports
    quota: float = key(size, 0, scope="batch")

    seed_args: tuple[str, ...] = key(_words, ("--seed", "{seed}", "--run-id", "{run}"), scope="run")
    resume_args: tuple[str, ...] = key(_words, (), scope="run")
    memory: float = key(size, Resources.memory_gb, scope="run")
    disk: float = key(size, Resources.disk_gb, scope="run")
    cpus: int = key(positive, 1, scope="run")
    gpus: int = key(count, 0, scope="run")
    outputs: tuple[str, ...] | None = key(_patterns, scope="run")
    max_outputs: float = key(size, 100 / 1024, scope="run")
    max_log: float = key(size, 8 / 1024, scope="run")
    merge_as: str = key(scalar(_folder_template, str), "", scope="run")
    timeout: float = key(duration, 0, scope="run")
    retries: int = key(count, 0, scope="run")
    checkpoint_every: float = key(duration, 0, scope="run")
    grace: float = key(duration, 30, scope="run")
    setup: tuple[str, ...] = key(many(text), (), scope="run")
    env: dict[str, str] = key(named(text, variable), {}, scope="run")
    baseline: float | None = key(scalar(_number, float), scope="run")
    then: dict[str, tuple[str, ...]] = key(_steps, {}, scope="run")
    checkpoint: tuple[str, ...] = key(many(text), ("*.zip", "*.pt", "*.pth", "*.ckpt", "*.safetensors"), scope="run")
    services: dict[str, Service] = key(named(_service, label), {}, scope="run")
    nodes: int = key(positive, 1, scope="run")

    metric: Metric = key(read_metric, Metric(), scope="analysis")

    typed: dict[str, Any] = field(default_factory=dict)  # the document itself, which is what a batch stores

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.disk, self.cpus, self.gpus)

    @property
    def searches(self) -> bool:
        """Whether later runs depend on the results of earlier ones."""
        return bool(self.tune or self.until_decided)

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
