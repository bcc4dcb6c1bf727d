"""Plain frozen values that every layer shares. Those that are stored spell `Optional` out, for Python 3.9."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Optional

from htsweep.errors import HtsweepError
from htsweep.worker.spec import Failure as Failure

MAX_RUNS = 1_000_000

State = Literal["new", "queued", "running", "held", "done", "failed", "cancelled"]
LIVE = frozenset({"queued", "running", "held"})
Key = tuple[object, ...]  # the identity of a command, or of a run


@dataclass(frozen=True)
class Resources:
    memory_gb: float = 2.0
    disk_gb: float = 4.0
    cpus: int = 1
    gpus: int = 0


@dataclass(frozen=True)
class Label:
    """What a planner says of a run.

    One that `identifies` makes another run of the same command. It shows as a parameter, gets a folder of its own
    under merged/, and is never pooled over. Any other is a column beside the run, and is told to its program.
    """

    name: str
    value: str
    identifies: bool = False


@dataclass(frozen=True)
class Input:
    """Another run, whose files this one is given and whose parameters it inherits."""

    sweep: str
    run: int
    seed: int
    argv: tuple[str, ...]
    role: str = "source"  # the placeholder for the files' folder
    attempt: str = ""  # the token of the batch that made them, once they are there
    shadowed: tuple[Label, ...] = ()  # its identifying labels whose names the run that takes it has too
    resume: bool = False  # whether the files are also put where that run had them, to go on from

    @property
    def name(self) -> str:
        return f"{self.sweep}/{self.run}"


@dataclass(frozen=True, init=False)
class Command:
    """One configuration. Resources are no part of its identity, so asking for more makes no new runs.

    `side` and `source` are the public spellings of a label and an input. Nothing in htsweep goes by them.
    """

    argv: tuple[str, ...]
    resources: Resources = Resources()
    budget: float = 0  # the seconds that `harvest` allows a run; the `timeout` setting outranks it
    labels: tuple[Label, ...] = ()
    known_as: tuple[str, ...] = ()  # the arguments with which it was first submitted, if they differed only in defaults
    inputs: tuple[Input, ...] = ()  # so far one at most: tarballs travel by their base names, which could clash

    def __init__(
        self,
        argv: tuple[str, ...],
        resources: Resources = resources,
        budget: float = 0,
        side: str = "",
        source: Input | None = None,
        *,
        labels: tuple[Label, ...] = (),
        inputs: tuple[Input, ...] = (),
        known_as: tuple[str, ...] = (),
    ) -> None:
        if side:
            labels = (Label("side", side, identifies=True), *(label for label in labels if label.name != "side"))
        if source:
            inputs = (source,)
        vars(self).update(
            argv=argv, resources=resources, budget=budget, labels=labels, inputs=inputs, known_as=known_as
        )

    @property
    def side(self) -> str:
        return self.variant.get("side", "")

    @property
    def source(self) -> Input | None:
        return self.inputs[0] if self.inputs else None

    @property
    def variant(self) -> dict[str, str]:
        """The labels that identify it."""
        return {label.name: label.value for label in self.labels if label.identifies}

    @property
    def remarks(self) -> dict[str, str]:
        """The other labels."""
        return {label.name: label.value for label in self.labels if not label.identifies}

    @property
    def key(self) -> Key:
        """harvest.json holds this, so a change needs a migration."""
        if not (self.labels or self.inputs):
            return (self.known_as or self.argv,)
        variant = [f"{name}={value}" for name, value in sorted(self.variant.items())]
        return (self.known_as or self.argv, *variant, *(f"{one.role}={one.name}" for one in self.inputs))


class Raced(NamedTuple):
    """What analysis must know of a sweep's races. Both are empty if nothing was raced."""

    roles: dict[int, str]  # what each run's seed served for, by run number
    tuned: list[str]  # the parameters whose values the races chose


def distinct(commands: Iterable[Command]) -> list[Command]:
    """Each once. The seeds of a command share the very object, which is far quicker to tell than a hash or a key."""
    return list({id(command): command for command in commands}.values())


Wanted = tuple[Command, int]  # a run that has no number yet: its command and its seed


class Run(NamedTuple):
    number: int
    command: Command
    seed: int

    @property
    def key(self) -> Key:
        return (self.command.key, self.seed)


class Observation(NamedTuple):
    """What the scheduler says of one job. `done` means only that it ended; each run's outcome says how."""

    state: State
    failure: Optional[Failure] = None  # the scheduler's own verdict, which outranks an earlier attempt's outcome
    detail: str = ""
    exit_code: Optional[int] = None
    starts: int = 0
    machine: str = ""
    since: float = 0.0  # when it last started
    memory_gb: float = 0.0  # the most that it was given or asked for
    culprit: Optional[int] = None  # the run that was under way when a packed job outgrew a limit


def check_size(runs: int, what: str) -> None:
    if runs > MAX_RUNS:
        raise HtsweepError(f"{what} makes {runs:,} runs; the limit is {MAX_RUNS:,}", "split it into several sweeps")


def texts(*given: Any) -> list[str]:
    """Each is a text, a path or a list of those. A single text stands for a list of one, and not for its letters."""
    lists = [[one] if isinstance(one, (str, os.PathLike)) else one for one in given]
    return [os.fspath(item) for items in lists for item in items]
