"""A sweep's runs and curves as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult
from htsweep.analysis.scores import SIMPLE_SCORES, Scoring
from htsweep.datasets.build import build_plain_dataset
from htsweep.datasets.query import Goal, Names, Query
from htsweep.datasets.shown_metrics import choose_metrics
from htsweep.datasets.sources import open_sources
from htsweep.engine.resolve_sweep import ProjectLike
from htsweep.metrics.curve import Curve
from htsweep.model.constants import VERSION_PARAMETER
from htsweep.model.errors import HtsweepError
from htsweep.model.values import as_string_list


def _run_columns(run: RunResult, reserved: Iterable[str]) -> dict[str, Any]:
    """Return the columns that identify a run. A parameter whose name is already taken gets the prefix `--`."""
    identity = {"sweep": run.sweep, "run": run.number, "seed": run.seed}
    parameters = {name: value for name, value in run.params.items() if (name, value) != ("sweep", run.sweep)}
    if VERSION_PARAMETER in run.never_pooled:  # `code` is the run's own ID
        parameters["version"] = parameters.pop(VERSION_PARAMETER)
    taken = {*identity, *reserved}
    return identity | {f"--{name}" if name in taken else name: value for name, value in parameters.items()}


def runs(
    sweep: Names,
    *,
    where: Iterable[str] = (),
    metric: Names | None = None,
    score: str = "final",
    goal: Goal | None = None,
    commands: str | Path | None = None,
    seeds: int | None = None,
    project: ProjectLike = None,
    step: str | None = None,
    select_by: str | None = None,
) -> pd.DataFrame:
    """Return a DataFrame with a row for each run, stale runs included.

    Args:
        sweep: A sweep's name, file or bundle, or a list of them.
        where: Filters, as for `table`. One on a score, such as "return>100", tests each run's own score.
        metric, goal, step, select_by: As for `table`.
        score: A further score to compute, such as "last:5". It becomes the column `score`.
        commands, seeds: The command file and seed count of a folder of tarballs that htsweep did not write.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        Each run's parameters, state and resource use, and the metric's `final`, `best` and `auc` scores. With
        several metrics, each has its score in the column NAME, and also NAME_final, NAME_best and NAME_auc.

    Raises:
        HtsweepError: A sweep, the metric or an option is not valid.
    """
    query = Query(where, metric, score, goal, commands, seeds, project, step, select_by=select_by, all=True)
    data = build_plain_dataset(open_sources(as_string_list(sweep), query), query, each_run=True)
    data = choose_metrics(data, query.metric)
    scores = _score_columns(data) if data.has_metrics else {}
    rows = []
    for run in data.runs:
        if run.is_placeholder:
            continue
        row = {"state": run.state, **{name: value for name, value in run.facts.items() if name != "baseline"}}
        row |= run.labels
        row |= {name: by_run[run] for name, by_run in scores.items() if run in by_run}
        rows.append(_run_columns(run, {*row, *scores, *SIMPLE_SCORES, "metric"}) | row)
    return pd.DataFrame(rows)


def _score_columns(data: Dataset) -> dict[str, dict[RunResult, Any]]:
    """Return the columns of the main metric's scores, and those of each metric if there are several."""
    scorings = {kind: Scoring(kind) for kind in SIMPLE_SCORES}
    parts, columns = data.by_metric(), dict[str, dict[RunResult, Any]]()
    if not (data.shown and data.shown.tie):
        main = parts[data.metric]
        columns["metric"] = dict.fromkeys(main.curves, main.metric)
        extra = {} if data.scoring.kind in SIMPLE_SCORES else {"score": data.scoring}
        columns |= {name: _score_runs(main, scoring) for name, scoring in (scorings | extra).items()}
    taken = {"sweep", "run", "seed", "state", *columns, *(name for run in data.runs for name in run.facts)}
    for name, part in parts.items() if data.shown else ():
        column = f"metric/{name}" if name in taken and not part.usage else name
        columns[column] = _score_runs(part, data.scoring)
        for kind, scoring in () if part.usage else scorings.items():
            columns.setdefault(f"{column}_{kind}", _score_runs(part, scoring))
    return columns


def _score_runs(data: Dataset, scoring: Scoring) -> dict[RunResult, float]:
    """Return each run's score. The `best` score is empty if no step can be chosen, unless the user asked for it."""
    try:
        return data.compute_scores(scoring)
    except HtsweepError:
        if scoring.kind != "best" or scoring == data.scoring:
            raise
        return dict.fromkeys(data.curves, np.nan)


def _named_curves(data: Dataset, typed: list[str]) -> Iterator[tuple[RunResult, dict[str, Curve]]]:
    by_metric = {name: part.logged_curves for name, part in choose_metrics(data, typed).by_metric().items()}
    for run in data.runs:
        yield run, {name: by_run[run] for name, by_run in by_metric.items() if run in by_run}


def curves(
    sweep: Names,
    *,
    where: Iterable[str] = (),
    metric: Names | None = None,
    score: str = "final",
    goal: Goal | None = None,
    commands: str | Path | None = None,
    seeds: int | None = None,
    project: ProjectLike = None,
    step: str | None = None,
) -> pd.DataFrame:
    """Return a DataFrame with a row for each run, metric and step, stale runs included.

    Args:
        sweep: A sweep's name, file or bundle, or a list of them.
        where: Filters, as for `table`. One on a score keeps or drops whole configurations.
        metric: The metrics to return, as for `table`. By default, all metrics.
        score, goal, step: As for `table`.
        commands, seeds: The command file and seed count of a folder of tarballs that htsweep did not write.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        The columns `sweep`, `run` and `seed`, the run's parameters, and `metric`, `step` and `value`.

    Raises:
        HtsweepError: A sweep, the metric or an option is not valid.
    """
    query = Query(where, metric, score, goal, commands, seeds, project, step, all=True)
    data = build_plain_dataset(open_sources(as_string_list(sweep), query), query)
    rows, all_curves = [], []
    for run, by_metric in _named_curves(data, query.metric) if query.metric else data.iter_curves():
        for name, curve in by_metric.items():
            rows.append(_run_columns(run, ("metric", "step", "value")) | {"metric": name})
            all_curves.append(curve)
    if not all_curves:
        return pd.DataFrame(columns=["sweep", "run", "seed", "metric", "step", "value"])
    frame = pd.DataFrame(rows)
    frame = frame.loc[frame.index.repeat([len(steps) for steps, _ in all_curves])].reset_index(drop=True)
    all_steps, all_values = np.concatenate(all_curves, axis=1)
    return frame.assign(step=all_steps, value=all_values)
