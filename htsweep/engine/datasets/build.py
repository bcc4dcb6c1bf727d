"""Build one dataset from the sweeps and options that the user gave."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep.analysis import best_configuration, seed_roles
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, RunResult
from htsweep.analysis.scores import Scale, Scoring
from htsweep.analysis.sources import baselines, combine, score_ranges
from htsweep.analysis.stats import samples
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.engine.datasets import display_names, load_runs
from htsweep.engine.datasets.query import Query
from htsweep.engine.files import read_bundle
from htsweep.engine.state.status import make_run_filter
from htsweep.model import parameters
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING, VERSION_PARAMETER
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.units import plural
from htsweep.staging import generated_files
from htsweep.util.console import log


def build_plain_dataset(sweeps: Sequence[str], query: Query) -> Dataset:
    """Return the runs that pass the filters, without labels, baselines or normalisation."""
    return apply_filters(_load_unfiltered(sweeps, query), query)


def build_dataset(sweeps: Sequence[str], query: Query, by: Sequence[str] = (), each_run: bool = False) -> Dataset:
    """Return the dataset for a table or figure, with baselines, labels and normalisation.

    `by` has the method parameters, if the user gave any. `each_run` is true if runs are listed instead of averaged.
    """
    if query.normalize or query.best_over:
        query = query.without_unfinished("--normalize" if query.normalize else "--best-over")
    project, data = _find_project(sweeps, query), _load_unfiltered(sweeps, query)
    data = replace(
        data,
        display_names=display_names.load_display_names(project),
        task_option=data.resolve_params(query.task) if query.task else None,
    )
    for file in query.baseline:
        data = combine.add_baselines(data, file, baselines.read_baselines(file, data))
    data = apply_filters(replace(data, display_names=combine.inherit_method_labels(data)), query)
    display_names.check_labels(data, project)
    if not each_run:
        samples.check_switches(data)
    if query.best_over:
        data = best_configuration.keep_best_values(seed_roles.keep_role(data, ROLE_CHOOSING), query.best_over)
    elif by and not each_run and not any(run.role == ROLE_CONFIRMING for run in data.runs):
        data = best_configuration.select_per_method(data, by)
    if query.normalize:
        typed = str(query.normalize)
        scale = Scale() if typed.lower() in ("minmax", "min-max") else score_ranges.read_score_ranges(typed, data)
        data = data.normalize(scale)
    _check_score_step(data)
    return data


def warn_if_nothing_is_selected(data: Dataset, query: Query) -> None:
    if query.select_by and not data.best_over and data.scoring.kind != "best":
        log.warning("--select-by has nothing to choose here; add --best-over PARAM, or --score best")


def _find_project(sweeps: Sequence[str], query: Query) -> Project:
    """Return the project whose labels and colours apply. Outside a project, those of the first bundle apply."""
    project, bundled = Project.find(query.project), list(filter(read_bundle.is_bundle, sweeps))
    if (project.root / SETTINGS_FILE).exists() or not bundled:
        return project
    return read_bundle.open_bundle(bundled[0]).store.project


def _load_unfiltered(sweeps: Sequence[str], query: Query) -> Dataset:
    if not sweeps:
        raise HtsweepError("no sweep is named", "`htsweep status` lists them")
    queries = _split_query(sweeps, query) if sweeps[1:] else [query]
    return dataset_from_sweeps(sweeps, list(map(load_runs.load_sweep_runs, sweeps, queries)), query)


def dataset_from_sweeps(sweeps: Sequence[str], loaded: Sequence[load_runs.LoadedRuns], query: Query) -> Dataset:
    """Combine loaded sweeps in one dataset. The default score is the one that their search used."""
    load_runs.add_version_param([(run, sweep.status) for sweep in loaded for run in sweep.runs if sweep.status])
    runs = _combine_runs(sweeps, [sweep.runs for sweep in loaded]) if sweeps[1:] else loaded[0].runs
    searched = {run.search_score for run in runs}
    score = query.score or (min(searched) if len(searched) == 1 else "")
    data = Dataset(_make_title(runs, sweeps), runs, Scoring.parse(score or "final"), query.goal, unfiltered=runs)
    return replace(
        data, score_given=bool(score), stale_notes=[sweep.stale_note for sweep in loaded if sweep.stale_note]
    )


def _combine_runs(sweeps: Sequence[str], per_sweep: list[list[RunResult]]) -> list[RunResult]:
    names = [runs[0].sweep if runs else sweep for runs, sweep in zip(per_sweep, sweeps)]
    if len(set(names)) < len(names) and any(
        load_runs.is_plain_folder(sweep) or read_bundle.is_bundle(sweep) for sweep in sweeps
    ):
        names = list(map(os.path.normpath, sweeps))  # such as old/results and new/results
    for name in names:
        if names.count(name) > 1:
            raise HtsweepError(f"the sweep {name} is given twice", "name each once")
    return combine.combine_sweeps(dict(zip(names, per_sweep)))


def _split_query(sweeps: Sequence[str], query: Query) -> list[Query]:
    """Return a query for each sweep. Only plain folders of tarballs get a command file and a seed count."""
    plain = [sweep for sweep in sweeps if load_runs.is_plain_folder(sweep)]
    given = {}
    for name, values in (("commands", query.commands), ("seeds", query.seeds)):
        is_for_all = len(values) == 1 and plain
        if values and not is_for_all and len(values) != len(plain):
            problem = (
                f"--{name} is given {plural(len(values), 'time')}, for {plural(len(plain), 'folder')} of plain tarballs"
            )
            raise HtsweepError(problem, "give it once for all of them, or once for each")
        given[name] = dict(zip(plain, itertools.cycle(values)))
    return [replace(query, commands=given["commands"].get(sweep), seeds=given["seeds"].get(sweep)) for sweep in sweeps]


def _make_title(runs: list[RunResult], sweeps: Sequence[str]) -> str:
    *others, last = dict.fromkeys(run.sweep for run in runs) or sweeps
    return f"{', '.join(others)} and {last}" if others else last


def apply_filters(data: Dataset, query: Query) -> Dataset:
    if not (where := query.where):
        return data
    sweeps = data.group_for_display(data.runs, [SWEEP])
    passed = {run for runs in sweeps.values() for run in _filter_sweep(runs, where)}
    alternatives = [
        [condition for condition in where if _condition_param(condition) == name]
        for name in map(_condition_param, where)
    ]
    has_unknown_value = not all(filter_runs(data.runs, conditions) for conditions in alternatives)
    if has_unknown_value or all(run.is_baseline for run in passed):
        raise no_match_error(data.runs, where)
    emptied = [runs[0].sweep for runs in sweeps.values() if passed.isdisjoint(runs)]
    if emptied and SWEEP not in map(_condition_param, where):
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


def _check_score_step(data: Dataset) -> None:
    if data.scoring.kind == "at" and data.curves and not any(map(data.scoring.applies_to, data.curves.values())):
        first = min(steps[0] for steps, _ in data.curves.values())
        last = max(steps[-1] for steps, _ in data.curves.values())
        problem = f"no run of {data.title} has a {data.score_name}"
        raise HtsweepError(problem, f"their steps go from {first:,.12g} to {last:,.12g}")


def format_provenance(command: str, names: Sequence[str], options: Mapping[str, Any], data: Dataset) -> str:
    """Return the provenance line for a figure or table, or "" with --no-provenance."""
    if options.get("no_provenance"):
        return ""
    counts = Counter(
        (
            run.batch.sweep,
            run.batch.version_id,
            str(run.params[VERSION_PARAMETER]) if VERSION_PARAMETER in run.never_pooled else "",
        )
        for run in data.runs
        if run.batch and run.done
    )
    versions = [
        f"{sweep}: code {code}, {plural(count, 'run')}" + ("" if code.startswith(shown) else f", shown as {shown}")
        for (sweep, code, shown), count in counts.items()
    ]
    return generated_files.format_provenance(Project.find(options.get("project")), [command, *names], options, versions)


def default_output_path(sweeps: Sequence[str], query: Query, data: Dataset, name: str) -> Path:
    """Return the default path for a figure or report."""
    if query.commands and len(sweeps) == 1:
        return Path(sweeps[0], name)
    project = Project.find(query.project)
    sweep_names = dict.fromkeys(Path(run.sweep).name for run in data.unfiltered if not run.is_baseline)
    return Path(project.display_path(project.results / "+".join(sweep_names)[:200] / name))
