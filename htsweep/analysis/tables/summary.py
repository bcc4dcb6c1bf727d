"""Tables with a row for each configuration, run or metric."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from htsweep.analysis import methods_and_tasks, notes, ranking
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.metric_selection import MetricCatalogue
from htsweep.analysis.run_result import RunResult, varying_within
from htsweep.analysis.stats import estimates, samples
from htsweep.analysis.stats.estimates import Estimate, Sample, Statistic
from htsweep.analysis.tables.table import ScoreCell, Table
from htsweep.config.analysis_settings import Metric
from htsweep.metrics.curve import ROW, Curve
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError


def configuration_table(data: Dataset, by: Sequence[str] = ()) -> Table:
    names = methods_and_tasks.choose_method_params(data, by) if by else data.varying
    groups = data.group_for_display(data.runs, names)
    pooled = varying_within(groups.values(), data.varying)
    columns = ["runs" if pooled or varying_within(groups.values(), data.repeats) else "seeds", "mean", "iqm"]
    penalized = samples.ranking_scores(data)
    scores = {key: samples.make_sample(data, runs, data.scores) for key, runs in groups.items()}
    rows = [[*key, *_score_cells(data, runs, scores[key], penalized)] for key, runs in groups.items()]

    baselines = [_common_baseline(data, runs) for runs in groups.values()]
    if not data.scale and baselines.count(None) < len(baselines):
        columns.append("baseline")
        for row, baseline in zip(rows, baselines):
            row.append(baseline)

    if data.unfinished_curves:
        columns += ["unfinished", "at_step", "latest"]
        for row, runs in zip(rows, groups.values()):
            row += _unfinished_cells([data.unfinished_curves[run] for run in runs if run in data.unfinished_curves])

    table_notes = notes.collect_notes(data, unfinished=data.unfinished_curves)
    if pooled:
        table_notes.append(f"rows span {', '.join(pooled)}: the mean weighs each configuration alike, the iqm each run")
    display_names = data.display_names if by else data.display_names.as_configured
    caption, read_line = f"{data.title}: {data.score_label}", notes.format_read_line(data)
    table = Table(caption, list(names), columns, rows, table_notes, read_line, display_names, _step_titles(data))
    table.score_column, table.details, table.has_counts = "mean", {"iqm", "at_step"}, True
    if max(counts := {sum(run in data.scores for run in runs) for runs in groups.values()}, default=0) == 1:
        return _show_plain_values(data, table, counts)
    table.caption += f", mean and interquartile mean with 95% {'t and bootstrap' if pooled else 't'} intervals"
    table.short_method = ", mean with its 95% t interval"
    table.notes += notes.few_seeds_notes(chain(*scores.values()))
    return table


def _show_plain_values(data: Dataset, table: Table, counts: set[int]) -> Table:
    """Return the table without what says nothing of single runs. `counts` has the rows' numbers of runs."""
    hidden = {"iqm", table.columns[0]} if counts == {1} else {"iqm"}
    titles = table.titles | {"mean": data.metric_label}
    return replace(table, caption=f"{table.caption}, from one run each", is_plain=True, hidden=hidden, titles=titles)


def _step_titles(data: Dataset) -> dict[str, str]:
    return {"at_step": "at_row", "last_step": "last_row"} if data.step_word == ROW else {}


def _score_cells(
    data: Dataset, runs: list[RunResult], sample: Sample, penalized: Mapping[RunResult, float]
) -> list[object]:
    """Return the number of scored runs, their mean and their interquartile mean."""
    cells = [score_cell(data, runs, sample, penalized, statistic) for statistic in (estimates.mean, estimates.iqm)]
    return [sum(run in data.scores for run in runs), *cells]


def score_cell(
    data: Dataset, runs: list[RunResult], sample: Sample, penalized: Mapping[RunResult, float], statistic: Statistic
) -> ScoreCell | None:
    """Return a cell with a statistic of `sample`, the surviving runs. Its rank also counts the failed runs."""
    failed = len(data.failed.intersection(runs))
    if not (sample or failed):
        return None
    estimate = estimates.estimate([sample], statistic) if sample else Estimate(np.nan, np.nan, np.nan)
    value = estimate.value
    if failed or data.repeats:
        if ranking_sample := samples.make_sample(data, runs, penalized):
            value = estimates.point_estimate([ranking_sample], statistic)
        else:
            value = np.inf if data.lower_is_better else -np.inf
    merit = ranking.rank_key(value, failed, failed + sum(run in data.scores for run in runs), data.lower_is_better)
    return ScoreCell(estimate, data.format_survivors(runs), merit)


def _unfinished_cells(curves: list[Curve]) -> list[Any]:
    """Return the number of unfinished runs, their mean last step and their mean last value."""
    if not curves:
        return [0, None, None]
    step, value = np.mean([(steps[-1], values[-1]) for steps, values in curves], axis=0)
    return [len(curves), float(step), float(value)]


def _common_baseline(data: Dataset, runs: Sequence[RunResult]) -> Any:
    """Return the recorded baseline for this score, if it is the same for all the runs."""
    values = set()
    for run in runs:
        known = run.facts.get("baseline", {})
        is_main = not data.usage and not (data.shown and (data.shown.tie or data.wanted != data.shown.wanted[0]))
        names = [*data.stored_score_names, *([""] if is_main else [])]  # the setting `baseline` names no metric
        values.add(next((known[name] for name in names if name in known), None))
    return values.pop() if len(values) == 1 else None


def run_table(data: Dataset) -> Table:
    label_names = list(dict.fromkeys(name for run in data.runs for name in run.labels))
    hidden = VERSION_PARAMETER if VERSION_PARAMETER in data.never_pooled else None
    shown = [name for name in (*data.varying, *data.repeats) if name != hidden]
    codes = {} if VERSION_PARAMETER in shown else _version_ids(data)
    code_column = [VERSION_PARAMETER] if codes else []
    rows = []
    for run in (run for run in data.runs if not run.is_placeholder):
        names = [run.number, *run.key(shown), run.seed, *map(run.labels.get, label_names), run.state]
        names += [codes.get(run) for _ in code_column]
        curve = data.curves.get(run) or data.unfinished_curves.get(run)
        rows.append([*names, float(curve[0][-1]) if curve else None, data.scores.get(run)])
        if data.unfinished_curves:
            rows[-1].append(float(curve[1][-1]) if curve and run.is_included else None)
    labels = ["run", *shown, "seed", *label_names, "state", *code_column]
    caption = f"{data.title}: {data.score_label} of each run"
    columns = ["last_step", "score", *(["latest"] if data.unfinished_curves else [])]
    table_notes = notes.collect_notes(data, unfinished=data.unfinished_curves)
    read_line = notes.format_read_line(data)
    display_names, titles = data.display_names.as_configured, _step_titles(data)
    table = Table(caption, labels, columns, rows, table_notes, read_line, display_names, titles)
    table.score_column, table.details, table.hidden = "score", {"last_step"}, {"last_step"} if data.usage else set()
    return table


def _version_ids(data: Dataset) -> dict[RunResult, str]:
    """Return each run's own version ID, if the IDs differ for a reason other than the `side` label."""
    codes = {run: run.batch.version_id[:8] for run in data.runs if run.batch}
    shown = {run: str(run.params[VERSION_PARAMETER]) for run in codes if VERSION_PARAMETER in run.never_pooled}
    codes |= {run: code for run, code in shown.items() if code.startswith(f"{codes[run]}-")}
    has_no_sides = VERSION_PARAMETER in data.never_pooled or not data.never_pooled
    return codes if has_no_sides and len(set(codes.values())) > 1 else {}


def metric_table(data: Dataset) -> Table:
    """Return a table of every metric, with its source and its range of values."""
    marked, catalogues = _marked_metrics(data), _catalogues_to_list(data)
    owners = {name: catalogue for catalogue in reversed(catalogues) for name in catalogue.metrics}
    ranges = dict.fromkeys(owners, (np.nan, np.nan))
    for _, curves in data.iter_curves(catalogues):
        for name, (_, values) in curves.items():
            low, high = ranges[name]
            ranges[name] = float(np.fmin.reduce(values, initial=low)), float(np.fmax.reduce(values, initial=high))
    rows, mark = [], "tied" if data.shown and data.shown.is_guessed else "default"
    for name in sorted(owners, key=lambda name: name not in marked):
        locations = owners[name].metrics[name]
        file, column, axis = notes.describe_sources(location.source for location in locations.values())
        better = notes.format_direction(marked[name].direction if name in marked else owners[name].direction(name))
        shown = f"{name} ({mark})" if name in marked else name
        rows.append([shown, file, column or None, axis, better, len(locations), *ranges[name]])
    labels = ["metric", "file", "column", "step", "better"]
    table_notes = [f"skipped in {reason}" for reason in data.skipped]
    if data.metric_error:
        table_notes.append(str(data.metric_error))
    return Table(f"{data.title}: the metrics that were found", labels, ["runs", "min", "max"], rows, table_notes)


def _catalogues_to_list(data: Dataset) -> list[MetricCatalogue]:
    catalogues = data.listed_catalogues if data.shown or data.usage else data.catalogues
    settings = {run.sweep: run.metric_setting for run in data.runs if run.done and not run.is_baseline}
    if len(set(settings.values())) > 1 and catalogues[1:]:
        first = next(sweep for sweep in settings if settings[sweep] != Metric())
        other = next(sweep for sweep in settings if settings[sweep] != settings[first])
        problem = f"{first} has a `metric` setting that {other} does not share"
        raise HtsweepError(problem, "list their metrics one at a time")
    return catalogues


def _marked_metrics(data: Dataset) -> dict[str, Dataset]:
    """Return the metrics that a table would show. A wrong name is no error here, since the list helps to fix it."""
    parts = map(data.for_metric, data.shown.wanted) if data.shown else [data]
    return {part.metric: part for part in parts if not (part.has_metrics and part.metric_error)}
