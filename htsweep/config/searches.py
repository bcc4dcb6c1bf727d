"""The settings that make later runs depend on the results of earlier ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Optional

from htsweep.config import document
from htsweep.config.metric import Metric, read_metric
from htsweep.config.schema import Reader, build, choice, count, duration, fault, key, listed, positive, text

KEYS = ("tune", "until_decided")


@dataclass(frozen=True)
class Rules:
    """What every search has. A search is stored with its rules, so `Optional` is spelled out for Python 3.9."""

    for_each: Optional[tuple[str, ...]] = key(listed(text))
    """A separate search for each value of these parameters; by default the task. `[]` makes one of all."""
    metric: Optional[Metric] = key(read_metric)
    """A name, or the keys of the [`metric` setting](#metric). By default `select_by` for `tune`, or else that
    setting."""
    goal: str = key(choice("max", "min"), "")
    """`max` or `min`, as `--goal`."""
    score: str = key(text, "final")
    """As [`--score`](figures.md#scores)."""
    patience: float = key(duration, 0)
    """How long a round waits for its last runs; by default [by the runs' own times](tuning.md#stragglers)."""
    place: str = field(default="", compare=False)  # where it was typed, for errors
    score_given: bool = field(default=False, compare=False)  # whether `score` was typed

    @property
    def stated_score(self) -> str:
        """The score, unless it is only the default."""
        return self.score if self.score_given or self.score != Rules.score else ""

    def judged_by(self, general: Metric) -> Metric:
        """As with -m, the `metric` setting says nothing of another metric."""
        own = self.metric
        if own is None or own == Metric(general.name):
            own = general
        return replace(own, goal=self.goal or own.goal)


@dataclass(frozen=True)
class Tune(Rules):
    seeds: tuple[int, ...] = key(listed(positive), (1, 3, 5))
    """How many a setting has after each round. They are 0, 1, 2..., or the sweep's own and those after them."""
    keep: tuple[int, ...] = key(listed(positive), ())
    """How many settings go on after each round but the last. By default an eighth, and then a third of those; at least
    4, and then 2."""
    confirm: int = key(count, 10)
    """Fresh seeds for each winner, from 1000 up. They never have a say in choosing."""
    sampler: str = key(choice("optuna"), "")
    """`optuna`, to have it [draw the settings](tuning.md#drawing-with-optuna)."""
    trials: int = key(positive, 0)
    """How many it draws for each race; by default 100, and at most 10,000."""
    parallel: int = key(positive, 0)
    """How many of those are under way at once; by default a quarter."""


@dataclass(frozen=True)
class UntilDecided(Rules):
    between: tuple[str, ...] = key(listed(text), ())
    """The parameters that say what a method is, as `--until-decided`."""
    max_seeds: int = key(positive, 30)
    """The most for one method on one task, as `--max-seeds`."""


def optional(kind: type[Rules]) -> Reader:
    """A section that can also be `on`, for its defaults, or `off`."""

    def read(value: Any, path: str) -> Rules | None:
        word = value.lower() if isinstance(value, str) else None
        if word in ("off", "false", "no", "none"):
            return None
        if word not in (None, "on", "true", "yes", "{}"):
            raise fault(value, path, "must be `on`, `off` or `key: value` pairs", "docs/tuning.md has examples")
        table = {} if word else value
        rules = build(kind, table, path)
        return replace(rules, place=document.place(next(iter(table), value)), score_given="score" in table)

    return read
