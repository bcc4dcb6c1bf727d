"""Immutable values that all packages share. Stored classes use `Optional`, not `| None`, for Python 3.9."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Optional

from htsweep.model.errors import HtsweepError
from htsweep.worker.spec import Failure as Failure

MAX_RUNS = 1_000_000
NO_SEED = -1  # the seed of a run that is given none

State = Literal["new", "queued", "running", "held", "done", "failed", "cancelled"]
ACTIVE_STATES = frozenset({"queued", "running", "held"})
Key = tuple[object, ...]  # the identity of a command, or of a run
Parameters = tuple[tuple[str, tuple[str, ...]], ...]  # each parameter's name, with the words of its value
# The roles of an input. The first two name the placeholder for its files.
ONE_SOURCE, IN_GROUP, WHOLE_SWEEP = "source", "sources", "sweep"


@dataclass(frozen=True)
class Resources:
    """What one run requests from the scheduler.

    Attributes:
        memory_gb: Memory, in GB.
        disk_gb: Disk space, in GB.
        cpus: The number of CPU cores.
        gpus: The number of GPUs.
    """

    memory_gb: float = 2.0
    disk_gb: float = 4.0
    cpus: int = 1
    gpus: int = 0


@dataclass(frozen=True)
class Label:
    """A name and a value that a planner attaches to a run.

    An identifying label makes a separate run of the same command. It is shown as a parameter, gets its own folder
    under merged/, and is never averaged over. Other labels are shown as columns and passed to the run's program.
    """

    name: str
    value: str
    identifies: bool = False


@dataclass(frozen=True)
class Input:
    """Another run, whose files a run receives.

    A run inherits the parameters of its `ONE_SOURCE`. An input that is `IN_GROUP` is one of many in a fan-in. One that
    stands for a `WHOLE_SWEEP` has no files: it makes a placeholder wait until all of that sweep's runs are known.
    """

    sweep: str
    run: int
    seed: int
    argv: tuple[str, ...]
    role: str = ONE_SOURCE
    attempt: str = ""  # the token of the batch that wrote the files, once they exist
    shadowed: tuple[Label, ...] = ()  # its identifying labels whose names the receiving run also uses
    resume: bool = False  # whether to restore the files to their original paths too, to continue from them
    params: Optional[Parameters] = field(default=None, compare=False)  # all of them, the inherited ones too
    has_other_seeds: bool = field(default=False, compare=False)  # whether the receiving runs have seeds of their own
    is_optional: bool = False  # whether a fan-in goes ahead if this run fails

    @property
    def name(self) -> str:
        return f"{self.sweep}/{self.run}"


@dataclass(frozen=True)
class Command:
    """One configuration: a program and its arguments.

    Resources are not part of a command's identity, so requesting more of them creates no new runs.

    Attributes:
        argv: The program and its arguments, without the seed arguments.
        resources: What each run of the command requests. htsweep sets the remaining fields itself.
    """

    argv: tuple[str, ...]
    resources: Resources = Resources()
    budget: float = 0  # the time limit in seconds from `harvest`; the `timeout` setting overrides it
    labels: tuple[Label, ...] = ()
    inputs: tuple[Input, ...] = ()
    known_as: tuple[str, ...] = ()  # the `line` of the first submission, if it differs only in defaults
    params: Optional[Parameters] = field(default=None, compare=False)  # None for a line of a command file
    config: tuple[tuple[str, str], ...] = ()  # the keys to set in the config file, with their values as JSON
    from_base: tuple[str, ...] = field(default=(), compare=False)  # those of `params` that the base config file gives
    unlisted: tuple[tuple[str, str], ...] = ()  # the parameters that neither `argv` nor `config` shows
    files: tuple[tuple[str, str], ...] = ()  # the files that globs matched for it, each with its path in a job
    group: Optional[Parameters] = None  # for a fan-in: the values that its source runs share
    is_hydra: bool = field(default=False, compare=False)  # whether the values of placeholders need Hydra's quotes

    @property
    def line(self) -> tuple[str, ...]:
        """The arguments, followed by NAME=VALUE for each parameter that they do not show."""
        if not (self.config or self.unlisted):
            return self.argv
        return (*self.argv, *map("=".join, self.config + self.unlisted))

    def written_as(self, other: Command) -> Command:
        """Return the command with the arguments and parameters of another spelling of it."""
        spelling = ("argv", "known_as", "params", "config", "from_base", "unlisted")
        return replace(self, **{name: getattr(other, name) for name in spelling})

    @property
    def needs_yaml(self) -> bool:
        """Whether the command has more than a line of a command file can hold."""
        return bool(self.inputs or self.labels or self.config or self.unlisted or self.files)

    @property
    def is_placeholder(self) -> bool:
        """Whether the command stands for runs that can be planned only once an earlier stage's search has ended."""
        return bool(self.inputs) and self.inputs[0].role == WHOLE_SWEEP

    @property
    def side(self) -> str:
        """The name of the command's side in an A/B sweep, or an empty string."""
        return self.identifying_labels.get("side", "")

    @property
    def source(self) -> Input | None:
        """The one run whose files and parameters the command receives, if any. It is the first input."""
        return self.inputs[0] if self.inputs and self.inputs[0].role == ONE_SOURCE else None

    @property
    def identifying_labels(self) -> dict[str, str]:
        """The labels that are part of the command's identity."""
        return {label.name: label.value for label in self.labels if label.identifies}

    @property
    def annotations(self) -> dict[str, str]:
        """The labels that are not part of the command's identity."""
        return {label.name: label.value for label in self.labels if not label.identifies}

    @property
    def key(self) -> Key:
        """The command's identity. It is stored in harvest.json, so changing it needs a migration."""
        if not (self.labels or self.inputs):
            return (self.known_as or self.line,)
        parts: list[object] = [f"{name}={value}" for name, value in sorted(self.identifying_labels.items())]
        if self.inputs and (first := self.inputs[0]).role != IN_GROUP:
            parts.append(f"{first.role}={first.name}")
        if self.group is not None:  # a fan-in stays the same run when its group grows
            parts += [IN_GROUP, *(f"{name}={' '.join(words)}" for name, words in self.group)]
        return (self.known_as or self.line, *parts)


RunRequest = tuple[Command, int]  # a run that has no number yet: its command and its seed


class TuningInfo(NamedTuple):
    """What analysis needs to know about a sweep's tuning. Both fields are empty if the sweep was not tuned."""

    roles: dict[int, str]  # the role of each run's seed, by run number
    tuned: list[str]  # the hyperparameters whose values tuning chose


class Run(NamedTuple):
    """A command and a seed, with the run's number in its sweep."""

    number: int
    command: Command
    seed: int

    @property
    def key(self) -> Key:
        return (self.command.key, self.seed)

    @property
    def given_seed(self) -> int | None:
        """The seed, or None if the run has none."""
        return None if self.seed == NO_SEED else self.seed


class JobState(NamedTuple):
    """The scheduler's view of one job. `done` means only that the job ended; each run has its own outcome."""

    state: State
    failure: Optional[Failure] = None  # the scheduler's diagnosis, which overrides an earlier attempt's outcome
    detail: str = ""
    exit_code: Optional[int] = None
    starts: int = 0
    machine: str = ""
    since: float = 0.0  # when the job last started
    memory_gb: float = 0.0  # the most memory that the job was given or requested
    culprit: Optional[int] = None  # the run that was running when a packed job exceeded a limit


def unique_commands(commands: Iterable[Command]) -> list[Command]:
    """Return each command object once, in order.

    All seeds of a command share one object, so comparing by identity is enough, and far faster than hashing.
    """
    return list({id(command): command for command in commands}.values())


def check_run_count(run_count: int, subject: str) -> None:
    if run_count > MAX_RUNS:
        problem = f"{subject} makes {run_count:,} runs; the limit is {MAX_RUNS:,}"
        raise HtsweepError(problem, "split it into several sweeps")


def as_string_list(*values: Any) -> list[str]:
    """Flatten strings, paths and lists of them into one list of strings."""
    lists = [[value] if isinstance(value, (str, os.PathLike)) else value for value in values]
    return [os.fspath(item) for items in lists for item in items]
