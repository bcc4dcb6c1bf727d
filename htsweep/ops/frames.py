"""A sweep as DataFrames."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from htsweep.engine.query import Goal, Names, Query
from htsweep.engine.resolve import Where
from htsweep.engine.selection import dataset
from htsweep.errors import HtsweepError
from htsweep.names import CODE
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record
from htsweep.results.scores import PLAIN, Scoring
from htsweep.values import texts


def _columns(record: Record, reserved: Iterable[str]) -> dict[str, Any]:
    own = {"sweep": record.sweep, "run": record.run, "seed": record.seed}
    given = {name: value for name, value in record.params.items() if (name, value) != ("sweep", record.sweep)}
    if CODE in record.apart:  # `code` is the run's own ID
        given["version"] = given.pop(CODE)
    return own | {f"--{name}" if name in own or name in reserved else name: value for name, value in given.items()}


def runs(
    sweep: Names,
    *,
    where: Iterable[str] = (),
    metric: str | None = None,
    score: str = "final",
    goal: Goal | None = None,
    commands: str | Path | None = None,
    seeds: int | None = None,
    project: Where = None,
    step: str | None = None,
    select_by: str | None = None,
) -> pd.DataFrame:
    """A row for each run: its parameters, state, resource use, and the metric's final, best and auc score.

    Any other `score`, such as last:5, is the column `score`.
    `commands` and `seeds` are for a folder of tarballs from before htsweep.
    """
    query = Query(where, metric, score, goal, commands, seeds, project, step, select_by=select_by, all=True)
    data, rows = dataset(texts(sweep), query), []
    scorings = {kind: Scoring(kind) for kind in PLAIN}
    if data.scoring.kind not in PLAIN:
        scorings["score"] = data.scoring
    scores = {name: _scores(data, one) for name, one in scorings.items()} if data.has_metrics else {}
    for record in (record for record in data.records if not record.is_placeholder):
        row = {"state": record.state, **{name: value for name, value in record.facts.items() if name != "baseline"}}
        row |= record.labels
        if data.has_metrics and record in data.curves:
            row["metric"] = data.metric
            row |= {name: found.get(record, np.nan) for name, found in scores.items()}
        rows.append(_columns(record, {*row, *scorings, "metric"}) | row)
    return pd.DataFrame(rows)


def _scores(data: Dataset, scoring: Scoring) -> dict[Record, float]:
    """The column `best` is empty where no step can be chosen, unless that score was asked for."""
    try:
        return data.scored_by(scoring)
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
    project: Where = None,
    step: str | None = None,
) -> pd.DataFrame:
    """A row for each run, metric and step, with the run's parameters. It holds every metric unless one is named."""
    data = dataset(texts(sweep), Query(where, metric, score, goal, commands, seeds, project, step, all=True))
    heads, found = [], []
    one_metric = ((record, {data.metric: curve}) for record, curve in data.logged.items()) if metric else None
    for record, named in one_metric or data.all_curves():
        for name, curve in named.items():
            heads.append(_columns(record, ("metric", "step", "value")) | {"metric": name})
            found.append(curve)
    if not found:
        return pd.DataFrame(columns=["sweep", "run", "seed", "metric", "step", "value"])
    frame = pd.DataFrame(heads)
    frame = frame.loc[frame.index.repeat([len(steps) for steps, _ in found])].reset_index(drop=True)
    return frame.assign(**dict(zip(("step", "value"), np.concatenate(found, axis=1))))
