"""Decide which runs pass a filter on a score, such as return>100."""

from __future__ import annotations

import math
import statistics

from htsweep.analysis import ranking
from htsweep.analysis.dataset import Dataset, worst_by_task
from htsweep.analysis.run_result import RunResult, group_by
from htsweep.model.constants import ROLE_CONFIRMING, SEED_ROLE
from htsweep.model.filters import Filter


def passing_runs(data: Dataset, condition: Filter) -> set[RunResult]:
    """Return the runs whose own score passes."""
    return {run for run, score in data.scores.items() if condition.accepts_number(score)}


def passing_configurations(data: Dataset, condition: Filter, only_sure: bool = False) -> set[RunResult]:
    """Return all the runs of each configuration whose mean passes. Failed runs count as they do in a ranking.

    With `only_sure`, the mean that tables show, which is that of the surviving runs, must pass too.
    """
    asks_for_lower = condition.operator in ("<", "<=")
    # If it is unknown which way is better, a failed run must still not help its configuration to pass.
    lower = data.direction.lower if data.direction.sure else asks_for_lower
    asks_for_worse = condition.operator == "!=" or (condition.operator != "=" and asks_for_lower != lower)
    worst, passed = worst_by_task(data.scores, data.task_params, lower), set()
    for runs in group_by(data.runs, [name for name in data.varying if name != SEED_ROLE]).values():
        # A winner of tuning is judged on its fresh seeds, and then kept or dropped with those that chose it.
        results = data.collect_scores(run for run in runs if run.role == ROLE_CONFIRMING)
        results = results if results.runs else data.collect_scores(runs)
        by_repeat = results.by_repeat(worst.get(runs[0].key(data.task_params), math.nan)).values()
        passes = bool(by_repeat) and condition.accepts_number(statistics.fmean(map(statistics.fmean, by_repeat)))
        passes &= asks_for_worse or ranking.is_reliable(results.failed, len(results.runs))
        if passes and (condition.accepts_number(results.mean) or not only_sure):
            passed.update(runs)
    return passed
