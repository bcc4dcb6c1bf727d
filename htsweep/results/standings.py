"""Settings in the order of their merit. A race and `best` rank by the same rule."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from htsweep.values import Command

# Failures that a setting may bring upon itself. The others are a machine's, or the set-up's.
OWN_FAULTS = frozenset({"crash", "timeout", "out_of_memory"})


@dataclass(frozen=True)
class Entry:
    """What the seeds of one setting gave."""

    command: Command
    scores: dict[int, float]  # by seed
    crashed: tuple[int, ...] = ()  # seeds with one of OWN_FAULTS
    unscored: tuple[int, ...] = ()  # those that ended well, but in NaN or without the metric
    missing: tuple[int, ...] = ()  # those that say nothing of the setting

    @property
    def failures(self) -> int:
        return len(self.crashed) + len(self.unscored)

    @property
    def judged(self) -> int:
        return len(self.scores) + self.failures

    @property
    def mean(self) -> float:
        return math.fsum(self.scores.values()) / len(self.scores) if self.scores else math.nan


def well_tried(entries: Sequence[Entry]) -> list[Entry]:
    """Those with more than half as many seeds as the most. Any other could lead by luck alone."""
    most = max(entry.judged for entry in entries)
    return [entry for entry in entries if 2 * entry.judged > most]


def ranked(entries: Iterable[Entry], lower: bool) -> list[Entry]:
    """Those with a score: by the share of their seeds that failed, and then by their mean. Ties keep their order."""
    sign = 1 if lower else -1
    scored = [entry for entry in entries if entry.scores]
    return sorted(scored, key=lambda entry: (entry.failures / entry.judged, sign * entry.mean))


def contenders(entries: Sequence[Entry], lower: bool) -> list[Entry]:
    """Those that could be named the best, the best first."""
    return ranked(well_tried(entries), lower) or ranked(entries, lower)
