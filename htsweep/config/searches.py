"""The settings that make later runs depend on the results of earlier ones. docs/tuning.md describes each key."""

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

    for_each: Optional[tuple[str, ...]] = key(listed(text))  # by default a guess
    metric: Optional[Metric] = key(read_metric)
    goal: str = key(choice("max", "min"), "")
    score: str = key(text, "final")
    patience: float = key(duration, 0)  # 0 stands for one that suits the runs
    place: str = field(default="", compare=False)  # where it was typed, for errors

    def judged_by(self, general: Metric) -> Metric:
        """As with -m, the `metric` setting says nothing of another metric."""
        own = self.metric
        if own is None or own == Metric(general.name):
            own = general
        return replace(own, goal=self.goal or own.goal)


@dataclass(frozen=True)
class Tune(Rules):
    seeds: tuple[int, ...] = key(listed(positive), (1, 3, 5))
    keep: tuple[int, ...] = key(listed(positive), ())
    confirm: int = key(count, 10)
    sampler: str = key(choice("optuna"), "")
    trials: int = key(positive, 0)
    parallel: int = key(positive, 0)


@dataclass(frozen=True)
class UntilDecided(Rules):
    between: tuple[str, ...] = key(listed(text), ())
    max_seeds: int = key(positive, 30)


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
        return replace(rules, place=document.place(next(iter(table), value)))

    return read
