"""What htsweep.yaml can say. docs/settings.md describes each key."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep import units
from htsweep.config.schema import boolean, build, choice, key, many, named, scalar, section, text
from htsweep.values import Resources

BACKENDS = ("condor", "local")

size = scalar(units.gigabytes)
duration = scalar(units.seconds)
count = scalar(units.count)
positive = scalar(units.positive)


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

    return scalar(convert)


line = matching(r"(.*[^\\\n])?", "must be one line")
variable = matching(r"[A-Za-z_][A-Za-z0-9_]*", "must be the name of an environment variable")
submit_keys = named(line, matching(r"\+?[A-Za-z_][\w.]*", "is not a submit key"))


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
    max_parallel: int = key(positive, 0)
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
    baseline: float | None = key(scalar(_number))
    typed: dict[str, Any] = field(default_factory=dict)  # the document itself, which is what a batch stores

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.disk, self.cpus, self.gpus)


def read_settings(document: dict[str, Any]) -> Settings:
    return replace(build(Settings, document), typed=document)
