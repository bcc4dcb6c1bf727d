"""A sweep's runs and curves as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult
from htsweep.analysis.scores import SIMPLE_SCORES, Scoring
from htsweep.datasets.build import build_plain_dataset
from htsweep.datasets.query import Goal, Names, Query
from htsweep.datasets.sources import open_sources
from htsweep.engine.resolve_sweep import ProjectLike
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
    metric: str | None = None,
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
        where: KEY=VALUE filters on the runs' parameters.
        metric, goal, step, select_by: As for `table`.
        score: A further score to compute, such as "last:5". It becomes the column `score`.
        commands, seeds: The command file and seed count of a folder of tarballs that htsweep did not write.
        project: The project's folder. By default it is found from the current folder.

    Returns:
        Each run's parameters, state and resource use, and the metric's `final`, `best` and `auc` scores.

    Raises:
        HtsweepError: A sweep, the metric or an option is not valid.
    """
    query = Query(where, metric, score, goal, commands, seeds, project, step, select_by=select_by, all=True)
    data = build_plain_dataset(open_sources(as_string_list(sweep), query), query)
    scorings = {kind: Scoring(kind) for kind in SIMPLE_SCORES}
    if data.scoring.kind not in SIMPLE_SCORES:
        scorings["score"] = data.scoring
    scores = {name: _score_runs(data, scoring) for name, scoring in scorings.items()} if data.has_metrics else {}
    rows = []
    for run in data.runs:
        if run.is_placeholder:
            continue
        row = {"state": run.state, **{name: value for name, value in run.facts.items() if name != "baseline"}}
        row |= run.labels
        if data.has_metrics and run in data.curves:
            row["metric"] = data.metric
            row |= {name: by_run.get(run, np.nan) for name, by_run in scores.items()}
        rows.append(_run_columns(run, {*row, *scorings, "metric"}) | row)
    return pd.DataFrame(rows)


def _score_runs(data: Dataset, scoring: Scoring) -> dict[RunResult, float]:
    """Return each run's score. The `best` score is empty if no step can be chosen, unless the user asked for it."""
    try:
        return data.compute_scores(scoring)
    except HtsweepError:
        if scoring.kind != "best" or scoring == data.scoring:
            raise
        return {}


def curves(
    sweep: Names,
    *,
    where: Iterable[str] = (),
    metric: str | None = None,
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
        where: KEY=VALUE filters on the runs' parameters.
        metric: The metric to return. By default, all metrics.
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
    one_metric = ((run, {data.metric: curve}) for run, curve in data.logged_curves.items()) if metric else None
    for run, by_metric in one_metric or data.iter_curves():
        for name, curve in by_metric.items():
            rows.append(_run_columns(run, ("metric", "step", "value")) | {"metric": name})
            all_curves.append(curve)
    if not all_curves:
        return pd.DataFrame(columns=["sweep", "run", "seed", "metric", "step", "value"])
    frame = pd.DataFrame(rows)
    frame = frame.loc[frame.index.repeat([len(steps) for steps, _ in all_curves])].reset_index(drop=True)
    all_steps, all_values = np.concatenate(all_curves, axis=1)
    return frame.assign(step=all_steps, value=all_values)
