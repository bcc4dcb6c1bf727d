"""What a planner is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from htsweep.config.settings import Settings
from htsweep.states import RunStatus
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command, Key, Label, Wanted, distinct

if TYPE_CHECKING:
    from htsweep.planners.search_values import Decision, Search


class Scores(NamedTuple):
    values: Mapping[Key, float]  # of the runs that have one
    name: str = ""
    lower: bool = False  # whether a lower one is better
    doubts: tuple[str, ...] = ()  # on how they were read
    ignoring_seeds: Container[Key] = ()  # the runs of the configurations whose seed had no effect


class Respelling(NamedTuple):
    """A parameter's value that is the same number as before, written another way."""

    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Known:
    own: Mapping[Key, RunStatus] = field(default_factory=dict)  # the sweep's runs that were ever sent
    sourced: Sequence[tuple[str, RunStatus]] = ()  # the runs that its `sources` select, each with its sweep's name
    budget: Callable[[Command], float] | None = None  # if `harvest` has measured any
    is_accepted: Callable[[str, str, str], bool] = lambda name, before, after: False  # a respelling, by the user
    # The rest is for searches.
    sendings: Mapping[Key, int] = field(default_factory=dict)  # how many batches have held each run
    now: float = 0
    decision: Callable[[str], Decision | None] = lambda question: None  # the one on record
    scores: Callable[[Search, Sequence[RunStatus]], Scores | None] = lambda search, runs: None  # or not yet


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    seed_count: int
    runs: Sequence[Wanted] = ()  # all that the sweep stands for, also those that are done
    settings: Mapping[Label, dict[str, Any]] = field(default_factory=dict)  # changes, for the runs with a label
    warnings: tuple[str, ...] = ()
    named: bool = False  # whether the seeds were asked for by name
    search: Search | None = None  # if more runs are to follow from the results of these
    respellings: tuple[Respelling, ...] = ()  # which would repeat runs, unless the user says that they mean the same

    def settings_for(self, labels: Iterable[Label]) -> Settings:
        settings = self.sweep.settings
        for label in labels:
            if label in self.settings:
                settings = settings.but(self.settings[label])
        return settings


Planner = Callable[[Plan, Known], Plan]


def changed(runs: Iterable[Wanted], change: Callable[[Command], Command]) -> list[Wanted]:
    """The runs with each command changed once, so that its seeds go on sharing it."""
    runs = list(runs)
    made = {id(command): change(command) for command in distinct(command for command, _ in runs)}
    return [(made[id(command)], seed) for command, seed in runs]
