"""The stored description of a search, and its decisions. Field names are keys in the records."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

from htsweep.analysis.ranking import ConfigScores, SeedScores
from htsweep.config.analysis_settings import Metric
from htsweep.config.search_settings import SearchSettings, TuneSettings, UntilDecidedSettings
from htsweep.model.parameters import parse_command
from htsweep.model.values import Command, Label
from htsweep.sweeps.search_space import BasePoint, SearchSpace


@dataclass(frozen=True)
class SearchGroup:
    """Configurations that are compared with each other, and with no others."""

    values: dict[str, str]  # the parameter values that they share, as typed
    commands: tuple[Command, ...]
    bases: tuple[BasePoint, ...] = ()  # the grid points and ranges from which a sampler draws more
    labels: tuple[Label, ...] = ()  # the labels of sampled commands
    parent: Optional[Command] = None  # a command whose inputs the sampled ones get too

    @property
    def title(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())


def grouping_parameters(groups: Iterable[SearchGroup]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.values))


@dataclass(frozen=True)
class Search:
    """Everything that later decisions depend on, so that they need none of the user's files."""

    groups: tuple[SearchGroup, ...]
    metric: Metric
    counts: tuple[int, ...]  # how many seeds a configuration has at each decision
    seeds: tuple[int, ...]  # the seeds that decisions use, in order
    fresh: tuple[int, ...] = ()  # the seeds that confirm a winner
    tune: Optional[TuneSettings] = None
    until_decided: Optional[UntilDecidedSettings] = None
    space: Optional[SearchSpace] = None
    repeats: tuple[str, ...] = ()  # repeat parameters, such as a fold; the first one defines a sample
    select_by: Metric = Metric()  # for `until_decided`: the metric that picks the step

    @property
    def rules(self) -> SearchSettings:
        rules = self.tune or self.until_decided
        assert rules
        return rules

    def configuration_key(self, command: Command) -> Hashable:
        """Return a key that is equal for commands that differ only in their fold or other repeat."""
        if not self.repeats:
            return command.key
        parameters = parse_command(command)
        return frozenset((name, value) for name, value in parameters.items() if name not in self.repeats)

    def by_configuration(self, commands: Iterable[Command]) -> dict[Hashable, list[Command]]:
        groups: dict[Hashable, list[Command]] = {}
        for command in commands:
            groups.setdefault(self.configuration_key(command), []).append(command)
        return groups

    def results(self, entries: Iterable[SeedScores]) -> dict[Hashable, ConfigScores]:
        runs: dict[Hashable, list[tuple[Hashable, float]]] = {}
        for entry in entries:
            repeat = parse_command(entry.command).get(self.repeats[0]) if self.repeats else None
            runs.setdefault(self.configuration_key(entry.command), []).extend((repeat, score) for score in entry.values)
        return {key: ConfigScores(scores) for key, scores in runs.items()}

    def seeds_added_at(self, step: int) -> tuple[int, ...]:
        """Return the seeds that are new at a step. `step` is an index into `counts`."""
        return self.seeds[self.counts[step - 1] if step else 0 : self.counts[step]]

    def stages(self, prefix: str, sizes: Iterable[int]) -> list[SearchStage]:
        """Return a stage for each step. `sizes` gives the number of configurations in each."""
        return [
            SearchStage(f"{prefix} {step + 1}", size, count, size * len(self.seeds_added_at(step)))
            for step, (size, count) in enumerate(zip(sizes, self.counts))
        ]


@dataclass(frozen=True)
class RankingEntry:
    """One command's scores in a decision, whether it gets more seeds, and why."""

    entry: SeedScores
    goes_on: bool
    why: str


@dataclass(frozen=True)
class Trial:
    """One sampled configuration."""

    point: dict[str, Any]  # the grid point for which `values` were drawn
    values: dict[str, Any]


@dataclass(frozen=True)
class PairVerdict:
    """The result of testing two configurations. `a`, `b` and `better` are indexes into `Decision.rulings`."""

    a: int
    b: int
    p_value: float
    better: Optional[int]
    obstacle: str = ""  # why more seeds would not decide the pair, if that is so

    @property
    def is_undecided(self) -> bool:
        return self.better is None and not self.obstacle


@dataclass(frozen=True)
class Decision:
    """A recorded step of a search: a ranking, newly sampled trials, or the verdicts on pairs."""

    question: str  # the decision key: a hash of what the decision is about, and the name of its record
    group: dict[str, str]
    reason: str
    score: str = ""  # the name of the score
    lower: bool = False  # whether a lower score is better
    doubts: tuple[str, ...] = ()  # warnings about how the scores were read
    rulings: tuple[RankingEntry, ...] = ()
    trials: tuple[Trial, ...] = ()
    verdicts: tuple[PairVerdict, ...] = ()
    sendings: int = 0  # the total number of submissions of the runs that had no score

    @property
    def survivors(self) -> list[Command]:
        return [ruling.entry.command for ruling in self.rulings if ruling.goes_on]

    def pair(self, verdict: PairVerdict, search: Search) -> frozenset[Hashable]:
        """Return the keys of the two configurations that a verdict is about."""
        commands = (self.rulings[index].entry.command for index in (verdict.a, verdict.b))
        return frozenset(map(search.configuration_key, commands))


class SearchStage(NamedTuple):
    """One line in the outline of a search, summed over all groups. Field names are JSON keys."""

    name: str
    settings: int
    seeds: int  # seeds per configuration at the end of the stage
    runs: int  # runs that the stage adds
