"""Apply the filters of -w to a dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, RunResult
from htsweep.datasets.query import Query
from htsweep.engine.state.status import make_run_filter
from htsweep.model import parameters
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError, suggest
from htsweep.util.console import log


def apply_filters(data: Dataset, query: Query) -> Dataset:
    if not (where := query.where):
        return data
    sweeps = data.group_for_display(data.runs, [SWEEP])
    passed = {run for runs in sweeps.values() for run in _filter_sweep(runs, where)}
    names = [_condition_param(condition) for condition in where]
    alternatives = [[condition for condition in where if _condition_param(condition) == name] for name in names]
    has_unknown_value = not all(filter_runs(data.runs, conditions) for conditions in alternatives)
    if has_unknown_value or all(run.is_baseline for run in passed):
        raise no_match_error(data.runs, where)
    emptied = [runs[0].sweep for runs in sweeps.values() if passed.isdisjoint(runs)]
    if emptied and SWEEP not in names:
        log.warning(f"no run of {', '.join(emptied)} has {' and '.join(where)}")
    return replace(data, title=" ".join([data.title, *where]), runs=[run for run in data.runs if run in passed])


def filter_runs(runs: list[RunResult], where: Sequence[str]) -> list[RunResult]:
    passes = make_run_filter(list(where), (run.params for run in runs))
    return [run for run in runs if passes(run.params, run.seed, run.batch)]


def _filter_sweep(runs: list[RunResult], where: Sequence[str]) -> list[RunResult]:
    """Filter the runs of one sweep, ignoring conditions on parameters that the sweep does not have."""
    known = {parameters.normalize_name(name) for run in runs for name in run.params}
    if not runs[0].is_baseline:
        known |= {"seed", VERSION_PARAMETER}
    return filter_runs(runs, [condition for condition in where if _condition_param(condition) in known])


def _condition_param(condition: str) -> str:
    return parameters.normalize_name(condition.partition("=")[0])


def no_match_error(runs: list[RunResult], where: Sequence[str]) -> HtsweepError:
    return HtsweepError(f"no run has {' and '.join(where)}", _suggest_value(runs, where))


def _suggest_value(runs: list[RunResult], where: Sequence[str]) -> str:
    names = {name for run in runs for name in run.params}
    for condition in where:
        typed, _, value = condition.partition("=")
        for name in (name for name in names if parameters.is_same_name(name, typed)):
            if value not in (values := {parameters.format_value(run.params.get(name)) for run in runs}):
                return f"for {name}, {suggest(value, values)}"
    return "`htsweep table` shows the values"
