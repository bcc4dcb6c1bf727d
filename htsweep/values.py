"""Plain frozen values that every layer shares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from htsweep.errors import HtsweepError

MAX_RUNS = 1_000_000

State = Literal["new", "queued", "running", "held", "done", "failed", "cancelled"]
Failure = Literal["crash", "setup", "out_of_memory", "timeout", "bad_output", "infrastructure"]
LIVE = frozenset({"queued", "running", "held"})


@dataclass(frozen=True)
class Resources:
    memory_gb: float = 2.0
    disk_gb: float = 4.0
    cpus: int = 1
    gpus: int = 0


class Trained(NamedTuple):
    """The training run that an evaluation is of."""

    sweep: str
    run: int
    seed: int
    argv: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.sweep}/{self.run}"


@dataclass(frozen=True)
class Command:
    """One configuration. Resources are no part of its identity, so asking for more makes no new runs."""

    argv: tuple[str, ...]
    resources: Resources = Resources()
    budget: float = 0  # the seconds that `harvest` allows a run; the `timeout` setting outranks it
    side: str = ""
    source: Trained | None = None

    @property
    def key(self) -> tuple[object, ...]:
        return (self.argv, self.side, self.source and self.source.name) if self.side or self.source else (self.argv,)


class Run(NamedTuple):
    number: int
    command: Command
    seed: int

    @property
    def key(self) -> tuple[object, ...]:
        return (self.command.key, self.seed)


def check_size(runs: int, what: str) -> None:
    if runs > MAX_RUNS:
        raise HtsweepError(f"{what} makes {runs:,} runs; the limit is {MAX_RUNS:,}", "split it into several sweeps")
