"""Immutable values that all packages share. Stored classes use `Optional`, not `| None`, for Python 3.9."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Optional

from htsweep.model.errors import HtsweepError
from htsweep.worker.spec import Failure as Failure

MAX_RUNS = 1_000_000

State = Literal["new", "queued", "running", "held", "done", "failed", "cancelled"]
ACTIVE_STATES = frozenset({"queued", "running", "held"})
Key = tuple[object, ...]  # the identity of a command, or of a run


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
    """Another run, whose files a run receives and whose parameters it inherits."""

    sweep: str
    run: int
    seed: int
    argv: tuple[str, ...]
    role: str = "source"  # the name of the placeholder for the folder with the files
    attempt: str = ""  # the token of the batch that wrote the files, once they exist
    shadowed: tuple[Label, ...] = ()  # its identifying labels whose names the receiving run also uses
    resume: bool = False  # whether to restore the files to their original paths too, to continue from them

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
    inputs: tuple[Input, ...] = ()  # at most one: tarballs are transferred by base name, and two names could clash
    known_as: tuple[str, ...] = ()  # the arguments of the first submission, if they differ from argv only in defaults

    @property
    def side(self) -> str:
        """The name of the command's side in an A/B sweep, or an empty string."""
        return self.identifying_labels.get("side", "")

    @property
    def source(self) -> Input | None:
        """The run whose files the command receives, if any."""
        return self.inputs[0] if self.inputs else None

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
            return (self.known_as or self.argv,)
        labels = [f"{name}={value}" for name, value in sorted(self.identifying_labels.items())]
        return (self.known_as or self.argv, *labels, *(f"{source.role}={source.name}" for source in self.inputs))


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
