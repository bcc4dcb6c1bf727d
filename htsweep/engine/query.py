"""Which runs, and which of their numbers: the options that all of analysis shares."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypedDict, TypeVar, Union, get_args

import numpy as np

from htsweep.engine.resolve import Where
from htsweep.errors import HtsweepError, suggest
from htsweep.names import UNFINISHED
from htsweep.progress import log
from htsweep.results.scores import Scoring
from htsweep.values import texts

Goal = Literal["max", "min"]
Name = Union[str, "os.PathLike[str]"]
Names = Union[Name, Iterable[Name]]  # one stands for a list of one
T = TypeVar("T")


class QueryOptions(TypedDict, total=False):
    """A Query's fields, as the keywords of a function."""

    where: Names
    metric: str | None
    score: str
    goal: Goal | None
    commands: Names | None
    seeds: int | Sequence[int] | None
    project: Where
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
    where: Any = ()
    metric: str | None = None
    score: str | None = None  # by default the final one
    goal: Goal | None = None
    commands: Any = ()  # with `seeds`, for folders of plain results_*.tar.gz: one for all, or one for each
    seeds: Any = ()
    project: Where = None
    step: str | None = None
    task: Any = ()
    baseline: Any = ()
    normalize: Name | None = None
    best_over: Any = ()
    include: Any = ()
    select_by: str | None = None
    all: bool = False  # with the stale configurations that have left the sweep's file
    no_provenance: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any], others: Sequence[str] = ()) -> Query:
        """`others` are the keywords that are someone else's to read."""
        known = [*_names(cls), *others]
        for name in options.keys() - known:
            raise HtsweepError(f"there is no option {name!r}", suggest(name, known))
        return cls(**_picked(options, _names(cls)))

    def __post_init__(self) -> None:
        self.where, self.task = texts(self.where), texts(self.task)
        self.baseline, self.best_over = texts(self.baseline), texts(self.best_over)
        self.commands, self.seeds = texts(self.commands or ()), [int(one) for one in np.ravel(self.seeds or ())]
        self.include = [state.strip().lower() for word in texts(self.include) for state in word.split(",") if state]
        for state in set(self.include).difference(UNFINISHED):
            raise HtsweepError(f"include cannot be {state!r}", suggest(state, UNFINISHED))
        self.scoring = Scoring.parse(self.score or "final")
        if self.goal is not None and self.goal not in get_args(Goal):
            raise HtsweepError(f"goal cannot be {self.goal!r}", suggest(str(self.goal), get_args(Goal)))

    def of_scores_alone(self, what: str) -> Query:
        """For what rests on final scores, and so has no place for an unfinished run."""
        if self.include:
            log.warning(f"--include does not apply to {what}, which rests on final scores")
        return replace(self, include=())


def split(options: Mapping[str, Any], own: type[T]) -> tuple[Query, T]:
    """Keywords, shared out between a query and a command's own options."""
    names = _names(own)
    return Query.of(options, names), own(**_picked(options, names))


def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _picked(options: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}
