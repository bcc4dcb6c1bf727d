"""The settings `tune` and `until_decided`, which make later runs depend on the results of earlier ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Optional

from htsweep.config import yaml_document
from htsweep.config.analysis_settings import Metric, read_metric
from htsweep.config.schema import (
    ValueReader,
    choice,
    count,
    duration,
    key,
    positive,
    read_dataclass,
    setting_error,
    text,
    word_list_of,
)

SEARCH_KEYS = ("tune", "until_decided")


@dataclass(frozen=True)
class SearchSettings:
    """The settings that all searches share. They are stored with the search, so they use `Optional` for Python 3.9."""

    for_each: Optional[tuple[str, ...]] = key(word_list_of(text))
    """Runs a separate search for each value of these parameters; by default for each task. `[]` runs one search over
    all."""
    metric: Optional[Metric] = key(read_metric)
    """A name, or the keys of the [`metric` setting](#metric). By default `tune` uses `select_by` if that is set;
    otherwise the `metric` setting is used."""
    goal: str = key(choice("max", "min"), "")
    """`max` or `min`, as `--goal`."""
    score: str = key(text, "final")
    """How a curve becomes one score. It takes the values of [`--score`](figures.md#scores)."""
    patience: float = key(duration, 0)
    """How long a round waits for its last runs; by default [derived from the run times](tuning.md#stragglers)."""
    place: str = field(default="", compare=False)  # its file and line, for errors
    score_given: bool = field(default=False, compare=False)  # whether the user set `score`

    @property
    def explicit_score(self) -> str:
        """The score if the user set it, else an empty string."""
        return self.score if self.score_given or self.score != SearchSettings.score else ""

    def effective_metric(self, default: Metric) -> Metric:
        """Return the metric that the search uses, given the sweep's `metric` setting as `default`.

        As with -m, a metric with another name inherits nothing from `default`.
        """
        metric = self.metric
        if metric is None or metric == Metric(default.name):
            metric = default
        return replace(metric, goal=self.goal or metric.goal, others=default.others)


@dataclass(frozen=True)
class TuneSettings(SearchSettings):
    seeds: tuple[int, ...] = key(word_list_of(positive), (1, 3, 5))
    """How many seeds a configuration has after each round. The seeds are 0, 1, 2..., or the sweep's own seeds and then
    the following numbers."""
    keep: tuple[int, ...] = key(word_list_of(positive), ())
    """How many configurations continue after each round except the last. By default an eighth (at least 4), and then a
    third of those (at least 2)."""
    confirm: int = key(count, 10)
    """How many new seeds, from 1000 up, each winner gets. They never influence which configuration wins."""
    sampler: str = key(choice("optuna"), "")
    """`optuna` lets Optuna [sample the configurations](tuning.md#drawing-with-optuna)."""
    trials: int = key(positive, 0)
    """How many configurations Optuna samples for each search; by default 100, and at most 10,000."""
    parallel: int = key(positive, 0)
    """How many trials are active at once; by default a quarter of `trials`."""


@dataclass(frozen=True)
class UntilDecidedSettings(SearchSettings):
    between: tuple[str, ...] = key(word_list_of(text), ())
    """The parameters that define a method, as `--until-decided`."""
    max_seeds: int = key(positive, 30)
    """The most seeds for one method on one task, as `--max-seeds`."""


def switchable_section(cls: type[SearchSettings]) -> ValueReader:
    """Return a reader for a section that can also be `on`, for its defaults, or `off`."""

    def read(value: Any, path: str) -> SearchSettings | None:
        word = value.lower() if isinstance(value, str) else None
        if word in ("off", "false", "no", "none"):
            return None
        if word not in (None, "on", "true", "yes", "{}"):
            raise setting_error(value, path, "must be `on`, `off` or `key: value` pairs", "docs/tuning.md has examples")
        table = {} if word else value
        search = read_dataclass(cls, table, path)
        place = yaml_document.location_prefix(next(iter(table), value))
        return replace(search, place=place, score_given="score" in table)

    return read
