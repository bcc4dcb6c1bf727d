"""A search and its decisions, as they are stored."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

from htsweep import params
from htsweep.config.metric import Metric
from htsweep.config.searches import Rules, Tune, UntilDecided
from htsweep.results.ranking import Entry, Results
from htsweep.sweeps.space import Base, Space
from htsweep.values import Command, Label


@dataclass(frozen=True)
class Group:
    """Settings that are set against each other, and against no others."""

    values: dict[str, str]  # of the parameters that they share, as typed
    commands: tuple[Command, ...]
    bases: tuple[Base, ...] = ()  # from which a sampler draws more
    labels: tuple[Label, ...] = ()  # that those get

    @property
    def title(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())


def shared_names(groups: Iterable[Group]) -> list[str]:
    """The parameters that tell them apart."""
    return list(dict.fromkeys(name for group in groups for name in group.values))


@dataclass(frozen=True)
class Search:
    """All that later decisions go by, so that they read none of the user's files."""

    groups: tuple[Group, ...]
    metric: Metric
    counts: tuple[int, ...]  # how many seeds a setting has at each decision
    seeds: tuple[int, ...]  # those seeds
    fresh: tuple[int, ...] = ()  # the seeds that confirm a winner
    tune: Optional[Tune] = None
    until_decided: Optional[UntilDecided] = None
    space: Optional[Space] = None
    repeats: tuple[str, ...] = ()  # the parameters that are no part of a configuration; the first is the sample
    select_by: Metric = Metric()  # of seeds until decided: the metric that picks the step

    @property
    def rules(self) -> Rules:
        rules = self.tune or self.until_decided
        assert rules
        return rules

    def configuration(self, command: Command) -> Hashable:
        """Return what the commands share that differ only in their fold or other repeat."""
        if not self.repeats:
            return command.key
        return frozenset(item for item in params.of_command(command).items() if item[0] not in self.repeats)

    def configurations(self, commands: Iterable[Command]) -> dict[Hashable, list[Command]]:
        found: dict[Hashable, list[Command]] = {}
        for command in commands:
            found.setdefault(self.configuration(command), []).append(command)
        return found

    def results(self, entries: Iterable[Entry]) -> dict[Hashable, Results]:
        """Return the results of each configuration."""
        runs: dict[Hashable, list[tuple[Hashable, float]]] = {}
        for entry in entries:
            repeat = params.of_command(entry.command).get(self.repeats[0]) if self.repeats else None
            runs.setdefault(self.configuration(entry.command), []).extend((repeat, one) for one in entry.values)
        return {key: Results(own) for key, own in runs.items()}

    def added(self, step: int) -> tuple[int, ...]:
        """The seeds that a step of `counts` brings."""
        return self.seeds[self.counts[step - 1] if step else 0 : self.counts[step]]

    def stages(self, word: str, sizes: Iterable[int]) -> list[Stage]:
        """One for each step. `sizes` are the settings in each."""
        return [
            Stage(f"{word} {step + 1}", size, count, size * len(self.added(step)))
            for step, (size, count) in enumerate(zip(sizes, self.counts))
        ]


@dataclass(frozen=True)
class Ruling:
    entry: Entry
    goes_on: bool
    why: str


@dataclass(frozen=True)
class Trial:
    point: dict[str, Any]  # of its base
    values: dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    """Of two settings, given by their places among the rulings."""

    a: int
    b: int
    p_value: float
    better: Optional[int]
    obstacle: str = ""  # why there is no verdict, if more seeds would not bring one

    @property
    def is_open(self) -> bool:
        return self.better is None and not self.obstacle


@dataclass(frozen=True)
class Decision:
    question: str  # a digest of what was asked, and so the name of the record
    group: dict[str, str]
    reason: str
    score: str = ""  # what the scores are of
    lower: bool = False  # whether a lower one is better
    doubts: tuple[str, ...] = ()  # on how they were read
    rulings: tuple[Ruling, ...] = ()
    trials: tuple[Trial, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    sendings: int = 0  # how often the runs that had no score had been sent, in all

    @property
    def survivors(self) -> list[Command]:
        return [ruling.entry.command for ruling in self.rulings if ruling.goes_on]

    def pair(self, verdict: Verdict, search: Search) -> frozenset[Hashable]:
        return frozenset(search.configuration(self.rulings[place].entry.command) for place in (verdict.a, verdict.b))


class Stage(NamedTuple):
    """A line of a search's plan, over all its groups."""

    name: str
    settings: int
    seeds: int  # that each has by its end
    runs: int  # that it adds
