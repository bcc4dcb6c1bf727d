"""Build one dataset from the sources and options that the user gave."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep.analysis import best_configuration, notes, seed_roles
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult
from htsweep.analysis.scores import Scale, Scoring
from htsweep.analysis.stats import samples
from htsweep.config.analysis_settings import Metric
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.datasets import combine, display_names, sweep_runs
from htsweep.datasets.filters import apply_filters
from htsweep.datasets.folders import locations
from htsweep.datasets.query import Query
from htsweep.datasets.shown_metrics import choose_metrics, choose_one_metric, explain_tie, require_selector
from htsweep.datasets.sources import RunSource
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING, VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.staging import output_provenance
from htsweep.util.console import log
from htsweep.worker.metrics import paths


def build_plain_dataset(sources: Sequence[RunSource], query: Query, each_run: bool = False) -> Dataset:
    """Return the runs that pass the filters, with the sweeps' own metrics and without labels or baselines."""
    return apply_filters(_load_unfiltered(sources, query), query, each_run)


def build_dataset(
    sources: Sequence[RunSource], query: Query, by: Sequence[str] = (), each_run: bool = False, one_metric: str = ""
) -> Dataset:
    """Return the dataset for a table or figure, with baselines, labels and normalisation.

    It is that of the first metric, which selects configurations for all; `by_metric` returns one for each.
    `by` has the method parameters, if the user gave any. `each_run` is true if runs are listed instead of averaged.
    `one_metric` names the command, if it cannot show several metrics.
    """
    if query.normalize or query.best_over:
        query = query.without_unfinished("--normalize" if query.normalize else "--best-over")
    ranges = "" if str(query.normalize).lower() in ("minmax", "min-max") else str(query.normalize or "")
    one_metric = one_metric or ("--baseline" if query.baseline else "--normalize FILE" if ranges else "")
    data = _load_labelled(sources, query, each_run)
    data = choose_one_metric(data, query.metric, one_metric) if one_metric else choose_metrics(data, query.metric)
    if not each_run:
        samples.check_switches(data)
    if query.best_over:
        require_selector(data)
        data = best_configuration.keep_best_values(seed_roles.keep_role(data, ROLE_CHOOSING), query.best_over)
    elif by and not each_run and not any(run.role == ROLE_CONFIRMING for run in data.runs):
        data = best_configuration.select_per_method(data, by)
    if query.normalize:
        from htsweep.datasets import score_ranges  # only now, since it loads the readers of files

        data = data.normalize(score_ranges.read_score_ranges(ranges, data) if ranges else Scale())
    _check_score_step(data)
    explain_tie(data)
    return data


def _load_labelled(sources: Sequence[RunSource], query: Query, each_run: bool) -> Dataset:
    """Return the runs and baselines that pass the filters, with their labels."""
    project, data = _find_project(sources, query), _load_unfiltered(sources, query)
    labels = display_names.load_display_names(project)
    data = replace(data, display_names=labels, task_option=data.resolve_params(query.task) if query.task else None)
    for file in query.baseline:
        from htsweep.datasets import baselines  # only now, since it loads the readers of files

        published = baselines.read_baselines(file, choose_one_metric(data, query.metric, "--baseline"))
        data = combine.add_baselines(data, file, published)
    data = apply_filters(replace(data, display_names=combine.inherit_method_labels(data)), query, each_run)
    display_names.check_labels(data, project)
    return data


def warn_of_unused_select_by(data: Dataset, query: Query) -> None:
    if query.select_by and not data.best_over and data.scoring.kind != "best":
        log.warning("--select-by has nothing to choose here; add --best-over PARAM, or --score best")


def _find_project(sources: Sequence[RunSource], query: Query) -> Project:
    """Return the project whose labels and colours apply. Outside a project, those of the first bundle apply."""
    project = Project.find(query.project)
    bundled = [source.status.store.project for source in sources if source.is_path and source.status]
    return project if (project.root / SETTINGS_FILE).exists() or not bundled else bundled[0]


def _load_unfiltered(sources: Sequence[RunSource], query: Query) -> Dataset:
    """Combine the runs of all sources in one dataset. The default score is the one that their search used."""
    loaded = [source.load_runs(query) for source in sources]
    per_source = [apply_metric_options(part.runs, query) for part in loaded]
    with_status = [(run, part.status) for part, runs in zip(loaded, per_source) for run in runs if part.status]
    sweep_runs.add_version_param(with_status)
    runs = _combine_runs(sources, per_source) if sources[1:] else per_source[0]
    if query.metric:  # a sweep then does not need another sweep's setting
        for run, original in zip(runs, itertools.chain(*per_source)):
            run.metric_setting = original.metric_setting
    searched = {run.search_score for run in runs}
    score = query.score or (min(searched) if len(searched) == 1 else "")
    data = Dataset(_make_title(runs, sources), runs, Scoring.parse(score or "final"), query.goal, unfiltered=runs)
    data.lookup.step = query.step or ""
    return replace(data, score_given=bool(score), stale_notes=[part.stale_note for part in loaded if part.stale_note])


def apply_metric_options(runs: list[RunResult], query: Query) -> list[RunResult]:
    """Return the runs with the query's step and selecting metric in place of those in the settings."""
    if not (runs and (query.metric or query.step or query.select_by or query.score)):
        return runs
    first = runs[0]
    listed, select_by, tuned_by = list(first.metric_setting.listed), first.select_by, first.tuned_by
    if query.metric:  # then the list is not shown, and only says how the metrics of -m are read
        listed += [metric for metric in (select_by, tuned_by) if metric.name]
    if query.metric and (query.score or first.search_score.lower() != "best"):  # then the metric of -m selects
        tuned_by = Metric()
    if query.select_by:
        folder, name = paths.split_segment_folder(query.select_by)
        named = (metric for metric in (select_by, first.tuned_by, *listed) if metric.name == query.select_by)
        select_by = next(named, Metric(name, file=folder))
    if query.step:
        metrics = select_by, tuned_by, *listed
        select_by, tuned_by, *listed = (replace(metric, step=query.step, place="") for metric in metrics)
    wanted = replace(listed[0], others=tuple(listed[1:]))
    return [replace(run, metric_setting=wanted, select_by=select_by, tuned_by=tuned_by) for run in runs]


def _combine_runs(sources: Sequence[RunSource], per_source: list[list[RunResult]]) -> list[RunResult]:
    names = [runs[0].sweep if runs else source.name for runs, source in zip(per_source, sources)]
    if len(set(names)) < len(names) and any(source.is_path for source in sources):
        names = [os.path.normpath(source.name) for source in sources]  # such as old/results and new/results
    for name in names:
        if names.count(name) > 1:
            raise HtsweepError(f"the sweep {name} is given twice", "name each once")
    return combine.combine_sweeps(dict(zip(names, per_source)))


def _make_title(runs: list[RunResult], sources: Sequence[RunSource]) -> str:
    *others, last = dict.fromkeys(run.sweep for run in runs) or [source.name for source in sources]
    return f"{', '.join(others)} and {last}" if others else last


def _check_score_step(data: Dataset) -> None:
    """Raise an error if no curve of any metric has the step of `--score at:STEP`."""
    if data.scoring.kind != "at":
        return
    logged = [part for part in data.by_metric().values() if not part.usage]
    curves = [curve for part in logged for curve in part.curves.values()]
    if curves and not any(map(data.scoring.applies_to, curves)):
        first, last = min(steps[0] for steps, _ in curves), max(steps[-1] for steps, _ in curves)
        hint = f"their {logged[0].step_word}s go from {first:,.12g} to {last:,.12g}"
        hint += f"; {notes.ROWS_HINT}" if logged[0].step_word != "step" else ""
        raise HtsweepError(f"no run of {data.title} has a {logged[0].score_name}", hint)


def format_provenance(command: str, names: Sequence[str], options: Mapping[str, Any], data: Dataset) -> str:
    """Return the provenance line for a figure or table, or "" with --no-provenance."""
    if options.get("no_provenance"):
        return ""
    counts: Counter[tuple[str, str, str]] = Counter()
    for run in data.runs:
        if run.batch and run.done:
            shown = str(run.params[VERSION_PARAMETER]) if VERSION_PARAMETER in run.never_pooled else ""
            counts[run.batch.sweep, run.batch.version_id, shown] += 1
    versions = [
        f"{sweep}: code {code}, {plural(count, 'run')}" + ("" if code.startswith(shown) else f", shown as {shown}")
        for (sweep, code, shown), count in counts.items()
    ]
    return output_provenance.format_provenance(
        Project.find(options.get("project")), [command, *names], options, versions
    )


def default_output_path(sweeps: Sequence[str], query: Query, data: Dataset, name: str) -> Path:
    project = Project.find(query.project)
    sweep_names = dict.fromkeys(Path(run.sweep).name for run in data.unfiltered if not run.is_baseline)
    folder = re.sub(r"[{}*|:]", "", "+".join(sweep_names))[:200] or "runs"  # a sweep may be named by its pattern
    return locations.keep_outside(Path(project.display_path(project.results / folder / name)), sweeps, project)
