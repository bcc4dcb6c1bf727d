"""What htsweep.yaml can say. docs/settings.md describes each key."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep import command_line, units
from htsweep.config import document, stored
from htsweep.config.schema import boolean, build, choice, fault, key, keys, many, named, scalar, section, text
from htsweep.names import BACKENDS
from htsweep.values import Resources

ALIASES = {"num_gpu": "gpus", "num_gpus": "gpus", "num_cpu": "cpus", "num_cpus": "cpus", "num_nodes": "nodes"}

size = scalar(units.gigabytes, stored.gigabytes)
duration = scalar(units.seconds, stored.seconds)
count = scalar(units.count, stored.count)
positive = scalar(units.positive, stored.count)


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
    requirements: str = key(text, "requirements.txt")
    packages: str = key(text, "")
    archive: str = key(text, "")
    container: str = key(text, "")
    definition: str = key(text, "")
    build_memory: float = key(size, 8)
    build_disk: float = key(size, 20)
    build_cpus: int = key(positive, 2)


@dataclass(frozen=True)
class Recovery:
    max_memory: float = key(size, 0)  # 0 stands for eight times the request
    max_disk: float = key(size, 0)
    releases: int = key(count, 3)
    release_delay: float = key(duration, 10)
    machine_retries: int = key(count, 3)
    avoid_machine: float = key(duration, 3600)
    max_starts: int = key(positive, 50)
    max_checkpoints: int = key(count, 1000)


@dataclass(frozen=True)
class Settings:
    backend: str = key(choice(*BACKENDS), "")
    seed_args: tuple[str, ...] = key(_words, ("--seed", "{seed}", "--run-id", "{run}"))
    memory: float = key(size, Resources.memory_gb)
    disk: float = key(size, Resources.disk_gb)
    cpus: int = key(positive, 1)
    gpus: int = key(count, 0)
    exclude: tuple[str, ...] = key(many(text), ())
    max_snapshot: float = key(size, 2)
    outputs: tuple[str, ...] | None = key(_patterns)
    max_outputs: float = key(size, 100 / 1024)
    max_log: float = key(size, 8 / 1024)
    merge_as: str = key(scalar(_folder_template, str), "")
    max_parallel: int = key(positive, 0)
    runs_per_job: int = key(positive, 1)
    max_idle: int = key(positive, 1000)
    scheduler_timeout: float = key(duration, 20)
    timeout: float = key(duration, 0)
    retries: int = key(count, 0)
    checkpoint_every: float = key(duration, 0)
    grace: float = key(duration, 30)
    recovery: Recovery = key(section(Recovery), Recovery())
    environment: Environment = key(section(Environment), Environment())
    setup: tuple[str, ...] = key(many(text), ())
    env: dict[str, str] = key(named(text, variable), {})
    inputs: tuple[str, ...] = key(many(text), ())
    secrets: tuple[str, ...] = key(many(variable), ())
    site: str = key(text, "plain")
    staging: str = key(text, "")
    stage_results_above: float = key(size, 0)
    job_length: str = key(matching(r"\w+", "must be one word"), "")
    submit: dict[str, str] = key(submit_keys, {})
    preflight: bool = key(boolean, True)
    baseline: float | None = key(scalar(_number, float))
    commit: str = key(text, "")
    sides: dict[str, Side] = key(named(lambda value, path: build(Side, value or {}, path), label), {})
    then: dict[str, tuple[str, ...]] = key(_steps, {})
    checkpoint: tuple[str, ...] = key(many(text), ("*.zip", "*.pt", "*.pth", "*.ckpt", "*.safetensors"))
    services: dict[str, Service] = key(named(_service, label), {})
    nodes: int = key(positive, 1)
    follow_interval: float = key(duration, 60)
    typed: dict[str, Any] = field(default_factory=dict)  # the document itself, which is what a batch stores

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.disk, self.cpus, self.gpus)


KEYS = (*keys(Settings), *BACKENDS)


def read_settings(document: dict[str, Any]) -> Settings:
    """A section that is named after a backend is that backend's to read."""
    return replace(build(Settings, {k: v for k, v in document.items() if k not in BACKENDS}), typed=document)
