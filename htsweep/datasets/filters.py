"""Apply the filters of -w to a dataset: first those on parameters, and then those on scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from htsweep.analysis import score_filter
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.metric_lookup import USAGE_NAMES
from htsweep.analysis.run_result import SWEEP, RunResult
from htsweep.datasets.query import Query
from htsweep.engine.state import run_filter
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.filters import Filter, parse_filters, split_filters
from htsweep.util.console import log


def apply_filters(data: Dataset, query: Query, each_run: bool = False) -> Dataset:
    """Return the dataset of the runs that pass. A score is that of a whole configuration, unless `each_run` is set."""
    if not query.where:
        return data
    on_params, on_scores = split_by_kind(data, query.where)
    passed = _filter_sweeps(data, on_params)
    if on_scores:
        scored = filter_by_scores(replace(data, runs=passed), on_scores, query.metric, each_run=each_run)
        passed = [run for run in passed if run in scored or run.is_baseline]
    kept = {run.sweep for run in passed}
    emptied = [name for name in dict.fromkeys(run.sweep for run in data.runs) if name not in kept]
    if emptied and all(condition.name != SWEEP for condition in on_params):
        log.warning(f"no run of {', '.join(emptied)} has {' and '.join(query.where)}")
    plain = [condition for condition in on_params if condition.is_plain]
    narrowed = replace(data, runs=_filter_sweeps(data, plain)).varying if on_scores or plain != on_params else []
    return replace(data, title=" ".join([data.title, *query.where]), runs=passed, narrowed=narrowed)


def split_by_kind(data: Dataset, texts: Sequence[str]) -> tuple[list[Filter], list[Filter]]:
    """Parse filters, and return those on parameters and those on scores."""
    return run_filter.split_by_kind(parse_filters(texts), run_filter.filter_names(run.params for run in data.runs))


def _match_runs(runs: list[RunResult], condition: Filter) -> set[RunResult]:
    """Return the runs that pass a filter on a parameter. Those that lack it pass `!=`, and tables show them as -."""
    answers = run_filter.match_runs(condition, [run_filter.RunFacts(run.params, run.seed, run.batch) for run in runs])
    return {run for run, answer in zip(runs, answers) if answer is not False}


def _filter_sweeps(data: Dataset, conditions: Sequence[Filter]) -> list[RunResult]:
    """Return the runs that pass filters on parameters. A sweep that has no such parameter is left whole."""
    passed = data.runs
    for condition in conditions:
        matching, is_built_in = _match_runs(data.runs, condition), condition.name in ("seed", VERSION_PARAMETER)
        having = {
            run.sweep for run in data.runs if condition.name in run.params or (is_built_in and not run.is_baseline)
        }
        passed = [run for run in passed if run in matching or run.sweep not in having] if matching else []
    if conditions and all(run.is_baseline for run in passed):
        raise run_filter.no_match_error("", conditions, [run.params for run in data.runs])
    return passed


def select_group(data: Dataset, text: str) -> list[RunResult]:
    """Return the runs of one group of `compare`, such as "algo=ppo lr<0.01". Only `=` can name a baseline."""
    on_params, on_scores = split_by_kind(data, split_filters(text))
    takes_baselines = not on_scores and all(condition.operator == "=" for condition in on_params)
    matching = [_match_runs(data.runs, condition) for condition in on_params]
    runs = [
        run for run in data.runs if all(run in own for own in matching) and (takes_baselines or not run.is_baseline)
    ]
    if runs and on_scores:
        scored = filter_by_scores(replace(data, runs=runs, parent=None), on_scores)
        runs = [run for run in runs if run in scored]
    return runs


def no_match_error(data: Dataset, text: str) -> HtsweepError:
    """Return the error for a group of `compare` that has no run."""
    return run_filter.no_match_error("", parse_filters(split_filters(text)), [run.params for run in data.runs])


def filter_by_scores(
    data: Dataset,
    conditions: Sequence[Filter],
    shown: Sequence[str] = (),
    each_run: bool = False,
    only_sure: bool = False,
) -> set[RunResult]:
    """Return the runs that pass filters on scores, or raise an error if none does. `shown` has the words of -m."""
    data = replace(data, runs=[run for run in data.runs if not run.is_baseline], scale=None, superset=None, shown=None)
    passed, ranges = set(data.runs), {}
    for condition in conditions:
        scored = _open_metric(data, condition.name, shown)
        if scored.is_scored and scored.metric != condition.name:
            log.info(f"the filter {condition.text} is on {scored.metric}")
        if each_run:
            passed &= score_filter.passing_runs(scored, condition)
        else:
            passed &= score_filter.passing_configurations(scored, condition, only_sure)
        ranges[scored.score_name] = scored.scores.values()
    if not passed:
        problem = f"no {'run' if each_run else 'configuration'} of {data.title} has"
        hints = [
            f"its runs' {name} goes from {min(scores):.4g} to {max(scores):.4g}" if scores else f"no run has a {name}"
            for name, scores in ranges.items()
        ]
        hints += [] if each_run else ["a configuration is judged by its mean, and its failed runs count against it"]
        raise HtsweepError(f"{problem} {' and '.join(condition.text for condition in conditions)}", "; ".join(hints))
    return passed


def _open_metric(data: Dataset, name: str, shown: Sequence[str]) -> Dataset:
    """Return the dataset of the metric that a filter names. --goal applies only if that metric is the one shown."""
    scored = replace(data.for_metric(name), goal=None)
    if not scored.is_scored and not any(item.match_name(name, item.metrics) for item in scored.catalogues):
        known = {*run_filter.filter_names(run.params for run in data.runs), *USAGE_NAMES}
        known.update(metric for catalogue in scored.catalogues for metric in catalogue.metrics)
        why = "" if scored.catalogues else ", and none of these runs is done, so they have no metrics yet"
        what = "parameter or metric" if scored.catalogues else "parameter"
        raise HtsweepError(f"there is no {what} {name!r} in {data.title}{why}", suggest(name, known))
    if data.goal and len(shown) < 2:
        main = data.for_metric(shown[0]) if shown else data
        if main.is_scored and main.metric == scored.metric:
            return replace(scored, goal=data.goal, shares_goal=False)
    return scored
