"""Rank configurations. Tuning, `best`, comparisons and bold cells all sort by `rank_key`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from htsweep.model.values import Command

# Failures that count against a configuration. After any other failure, the run only counts as missing.
COUNTED_FAILURES = frozenset({"crash", "timeout", "out_of_memory"})
_FITTING_ROUNDS = 20
K = TypeVar("K")


class RankKey(NamedTuple):
    """A sort key for a group of runs. Higher is better."""

    is_reliable: bool
    score: float
    survival: float


def rank_key(score: float, failed: int, total: int, lower: bool) -> RankKey:
    """Return the sort key of a group of runs. `score` must already count each failed run as the worst score.

    That penalty is small if all scores are close. So a configuration that fails in over a third of its runs also ranks
    below every configuration that does not.
    """
    return RankKey(is_reliable(failed, total), -score if lower else score, 1 - failed / total)


def is_reliable(failed: int, total: int) -> bool:
    return 3 * failed <= total


def worst_score(scores: Iterable[float], lower: bool) -> float:
    """Return the worst of a task's scores, which is the score that a failed run gets."""
    return (max if lower else min)((score for score in scores if not math.isnan(score)), default=math.nan)


class ConfigScores(NamedTuple):
    """The scores of one configuration's runs, including the failed runs."""

    runs: Sequence[tuple[Hashable, float]]  # each run's repeat (such as its fold) and score; NaN if it failed

    @property
    def scores(self) -> list[float]:
        return [score for _, score in self.runs if not math.isnan(score)]

    @property
    def failed(self) -> int:
        return len(self.runs) - len(self.scores)

    @property
    def mean(self) -> float:
        """The mean of the surviving runs, with equal weight for each repeat."""
        return _mean([_mean(scores) for scores in self.by_repeat().values()])

    @property
    def survivors(self) -> str:
        """Text such as "5 of 10" if some runs failed, and otherwise ""."""
        return f"{len(self.scores):,} of {len(self.runs):,}" if self.failed else ""

    def by_repeat(self, penalty: float = math.nan) -> dict[Hashable, list[float]]:
        """Return each repeat's scores. A failed run gets the penalty, or is left out if the penalty is NaN."""
        scores = defaultdict(list)
        for repeat, score in self.runs:
            if not math.isnan(value := penalty if math.isnan(score) else score):
                scores[repeat].append(value)
        return scores


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else math.nan


def drop_undersampled(candidates: Mapping[K, ConfigScores]) -> dict[K, ConfigScores]:
    """Return the candidates with more than half as many runs as the largest. The others could lead by luck."""
    most = max(len(results.runs) for results in candidates.values())
    return {key: results for key, results in candidates.items() if 2 * len(results.runs) > most}


def fit_repeat_effects(configurations: Sequence[Mapping[Hashable, Sequence[float]]]) -> dict[Hashable, float]:
    """Return how much each repeat (such as a fold) adds to a score, so that skipping a hard fold gains nothing.

    This is a least-squares fit of a level for each configuration plus an effect for each repeat. If all configurations
    have all repeats, no correction is needed.
    """
    effects = {repeat: 0.0 for scores in configurations for repeat in scores}
    if all(len(scores) == len(effects) for scores in configurations):
        return effects
    means = [{repeat: _mean(values) for repeat, values in scores.items()} for scores in configurations]
    for _ in range(_FITTING_ROUNDS):
        residuals = defaultdict(list)
        for by_repeat in means:
            level = _mean([value - effects[repeat] for repeat, value in by_repeat.items()])
            for repeat, value in by_repeat.items():
                residuals[repeat].append(value - level)
        effects = {repeat: _mean(residuals[repeat]) for repeat in effects}
    return effects


def rank_candidates(candidates: Mapping[K, ConfigScores], penalty: float, lower: bool) -> list[K]:
    """Return the candidates that have a score, the best first. Ties keep their order."""
    scores = {key: results.by_repeat(penalty) for key, results in candidates.items() if results.scores}
    effects = fit_repeat_effects(list(scores.values()))

    def rank(key: K) -> RankKey:
        mean = _mean([_mean(values) - effects[repeat] for repeat, values in scores[key].items()])
        return rank_key(mean, candidates[key].failed, len(candidates[key].runs), lower)

    return sorted(scores, key=rank, reverse=True)


def rank_contenders(candidates: Mapping[K, ConfigScores], penalty: float, lower: bool) -> list[K]:
    """Return the candidates that have enough runs to be named the best, the best first."""
    return rank_candidates(drop_undersampled(candidates), penalty, lower) or rank_candidates(candidates, penalty, lower)


@dataclass(frozen=True)
class SeedScores:
    """The scores of one command's seeds, as stored in a search's decisions."""

    command: Command
    scores: dict[int, float]  # by seed
    crashed: tuple[int, ...] = ()  # seeds that had one of COUNTED_FAILURES
    unscored: tuple[int, ...] = ()  # seeds that finished, but ended in NaN or lack the metric
    missing: tuple[int, ...] = ()  # seeds that failed for reasons unrelated to the configuration
    ignores_seed: bool = False  # whether all runs of its configuration are identical

    @property
    def values(self) -> list[float]:
        """The scores, and NaN for each run that failed."""
        return [*self.scores.values(), *[math.nan] * (len(self.crashed) + len(self.unscored))]
