"""The options that all analysis commands share: which runs, which metric and which score."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypedDict, TypeVar, Union, get_args

import numpy as np

from htsweep.analysis.scores import Scoring
from htsweep.engine.resolve_sweep import ProjectLike
from htsweep.model.constants import UNFINISHED_STATES
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import as_string_list
from htsweep.util.console import log

Goal = Literal["max", "min"]
Name = Union[str, "os.PathLike[str]"]
Names = Union[Name, Iterable[Name]]  # one name, or several
T = TypeVar("T")


class QueryOptions(TypedDict, total=False):
    """The fields of `Query`, for typing `**options`."""

    where: Names
    metric: Names | None
    score: str
    goal: Goal | None
    commands: Names | None
    seeds: int | Sequence[int] | None
    project: ProjectLike
    step: str | None
    task: Names
    baseline: Names
    normalize: Name | None
    best_over: Names
    include: Names
    select_by: str | None
    all: bool
    no_provenance: bool


@dataclass
class Query:
    """The shared analysis options. Each field is a command-line flag."""

    where: Any = ()
    metric: Any = ()
    score: str | None = None  # the default is `final`
    goal: Goal | None = None
    commands: Any = ()  # with `seeds`, for folders of plain results_*.tar.gz: one for all, or one for each
    seeds: Any = ()
    project: ProjectLike = None
    step: str | None = None
    task: Any = ()
    baseline: Any = ()
    normalize: Name | None = None
    best_over: Any = ()
    include: Any = ()
    select_by: str | None = None
    all: bool = False  # include stale configurations that the sweep's file no longer has
    no_provenance: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any], others: Sequence[str] = ()) -> Query:
        """Build a query from keywords. Unknown keywords are an error, unless they are in `others`."""
        known = [*_field_names(cls), *others]
        for name in options.keys() - known:
            raise HtsweepError(f"there is no option {name!r}", suggest(name, known))
        return cls(**_pick_options(options, _field_names(cls)))

    def __post_init__(self) -> None:
        self.where, self.task = as_string_list(self.where), as_string_list(self.task)
        self.baseline, self.best_over = as_string_list(self.baseline), as_string_list(self.best_over)
        self.metric = [name for name in as_string_list(self.metric or ()) if name]
        self.commands = as_string_list(self.commands or ())
        self.seeds = [int(count) for count in np.ravel(self.seeds or ())]
        states = [state for word in as_string_list(self.include) for state in word.split(",") if state]
        self.include = [state.strip().lower() for state in states]
        for state in set(self.include).difference(UNFINISHED_STATES):
            raise HtsweepError(f"include cannot be {state!r}", suggest(state, UNFINISHED_STATES))
        Scoring.parse(self.score or "final")  # report a wrong value before any run is loaded
        if self.goal is not None and self.goal not in get_args(Goal):
            raise HtsweepError(f"goal cannot be {self.goal!r}", suggest(str(self.goal), get_args(Goal)))

    def without_unfinished(self, feature: str) -> Query:
        """Return the query without --include, with a warning that `feature` needs final scores."""
        if self.include:
            log.warning(f"--include does not apply to {feature}, which needs final scores")
        return replace(self, include=())


def split_options(options: Mapping[str, Any], options_class: type[T]) -> tuple[Query, T]:
    """Divide keywords between a `Query` and the dataclass of a command's own options."""
    names = _field_names(options_class)
    return Query.from_options(options, names), options_class(**_pick_options(options, names))


def _field_names(options_class: Any) -> list[str]:
    return [field.name for field in fields(options_class)]


def _pick_options(options: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}
