"""A search and its decisions, as they are stored."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

from htsweep.config.metric import Metric
from htsweep.config.searches import Rules, Tune, UntilDecided
from htsweep.results.standings import Entry
from htsweep.sweeps.space import Base, Space
from htsweep.values import Command, Key, Label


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

    @property
    def rules(self) -> Rules:
        rules = self.tune or self.until_decided
        assert rules
        return rules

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

    def pair(self, verdict: Verdict) -> frozenset[Key]:
        return frozenset(self.rulings[place].entry.command.key for place in (verdict.a, verdict.b))


class Stage(NamedTuple):
    """A line of a search's plan, over all its groups."""

    name: str
    settings: int
    seeds: int  # that each has by its end
    runs: int  # that it adds
