"""The input and the output of a planner."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from htsweep.config.settings import Settings
from htsweep.model.values import Command, Key, Label, RunRequest, unique_commands
from htsweep.run_status import RunStatus
from htsweep.sweeps.sweep import SourceRuns, Sweep

if TYPE_CHECKING:
    from htsweep.planners.search_records import Decision, Search


class SearchScores(NamedTuple):
    """The scores of finished runs, by which a search decides."""

    values: Mapping[Key, float]  # by run key; a run without a score is absent
    name: str = ""
    lower: bool = False  # whether a lower score is better
    warnings: tuple[str, ...] = ()  # warnings about how the scores were read
    ignoring_seeds: Container[Key] = ()  # the runs of the configurations whose seed had no effect


class RespelledNumber(NamedTuple):
    """A parameter whose value is the same number as before, written differently (0.10 and 0.1)."""

    name: str
    before: str
    after: str


class SelectedRuns(NamedTuple):
    """The runs that one entry of `sources` selects."""

    source: SourceRuns
    sweep: str
    runs: Sequence[RunStatus]
    is_open: bool = False  # whether a search has yet to decide which runs there are
    first_seed: int = 0  # for winners of tuning: a seed above those that chose them
    defaults: Mapping[str, str] = {}  # the `defaults` setting of that sweep


@dataclass(frozen=True)
class PlannerInput:
    """Everything that planners may know besides the sweep's description."""

    submitted: Mapping[Key, RunStatus] = field(default_factory=dict)  # every run ever submitted for the sweep
    sources: Sequence[SelectedRuns] = ()
    needs_all_sources: bool = False  # whether a later fan-in needs a run for each source run, even for a failed one
    budget: Callable[[Command], float] | None = None  # a command's time limit, if `harvest` has measured any
    is_accepted: Callable[[str, str, str], bool] = lambda name, before, after: False  # of a respelled number
    # The remaining fields are for searches.
    submission_counts: Mapping[Key, int] = field(default_factory=dict)  # how many times each run was submitted
    now: float = 0
    recorded_decision: Callable[[str], Decision | None] = lambda key: None  # looks up a stored decision
    # Returns None if the scores have not been read yet.
    scores: Callable[[Search, Sequence[RunStatus]], SearchScores | None] = lambda search, runs: None


@dataclass(frozen=True)
class Plan:
    """The runs that a sweep consists of. Each planner refines the plan of the one before."""

    sweep: Sweep
    seed_count: int
    runs: Sequence[RunRequest] = ()  # all runs of the sweep, including finished ones
    settings: Mapping[Label, dict[str, Any]] = field(default_factory=dict)  # overrides for runs with each label
    warnings: tuple[str, ...] = ()
    explicit_seeds: bool = False  # whether the user listed the seeds instead of a count
    search: Search | None = None  # set if later runs depend on the results of these
    respellings: tuple[RespelledNumber, ...] = ()  # these repeat runs, unless the user accepts them as equal
    outdated: Mapping[Key, str] = field(default_factory=dict)  # done runs that must be made again, with the reason

    @property
    def has_own_seeds(self) -> bool:
        """Whether the user asked for seeds. Otherwise a run with a source has that run's seed."""
        sweep = self.sweep
        return self.seed_count > 1 or self.explicit_seeds or bool(sweep.seed_count) or sweep.settings.has_search

    def settings_for(self, labels: Iterable[Label]) -> Settings:
        settings = self.sweep.settings
        for label in labels:
            if label in self.settings:
                settings = settings.with_overrides(self.settings[label])
        return settings


Planner = Callable[[Plan, PlannerInput], Plan]


def map_commands(runs: Iterable[RunRequest], change: Callable[[Command], Command]) -> list[RunRequest]:
    """Apply `change` to each distinct command once, so that all its seeds still share one object."""
    runs = list(runs)
    new_commands = {command: change(command) for command in unique_commands(command for command, _ in runs)}
    return [(new_commands[command], seed) for command, seed in runs]
