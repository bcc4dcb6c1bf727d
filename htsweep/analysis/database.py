"""A SQLite index of runs and their metrics across sweeps. It can always be rebuilt from the runs."""

from __future__ import annotations

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htsweep.analysis.ranking import ConfigScores
from htsweep.analysis.run_result import RunResult
from htsweep.analysis.tables.table import mean_cell
from htsweep.metrics.curve import Curve
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import is_task_name

SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, sweep TEXT, run INTEGER, seed INTEGER, task TEXT, side TEXT, training_run TEXT,
    state TEXT, metric TEXT, score REAL, params TEXT, code TEXT, seconds REAL, ended REAL);
CREATE TABLE IF NOT EXISTS metrics (
    id TEXT, name TEXT, final REAL, min REAL, max REAL, last_step REAL, PRIMARY KEY (id, name));
"""


class DatabaseEntry(NamedTuple):
    """One run to add to the database."""

    identity: str
    run: RunResult
    task: object
    curves: dict[str, Curve]
    metric: str | None  # the metric that `table` would score; also set if the run's failure counts against it
    score: float | None


def _metric_row(identity: str, name: str, curve: Curve) -> tuple[Any, ...]:
    """Return a row of the table `metrics`. NaN and infinity are stored as NULL."""
    steps, values = curve
    low, high = values[values.argmin()], values[values.argmax()]  # much faster than `min` for a short curve
    if not math.isfinite(low) or not math.isfinite(high):
        finite = values[np.isfinite(values)]
        low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    figures = (values[-1], low, high, steps[-1])
    return identity, name, *[float(figure) if math.isfinite(figure) else None for figure in figures]


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def put(self, entry: DatabaseEntry) -> str:
        """Insert or update a run, and return "added", "updated" or "unchanged"."""
        identity, run, task, curves, metric, score = entry
        rows = [_metric_row(identity, name, curves[name]) for name in sorted(curves)]
        row = (
            identity,
            run.sweep,
            run.number,
            run.seed,
            None if task is None else str(task),
            run.params.get("side"),
            run.labels.get("training_run"),
            run.state,
            metric,
            score,
            json.dumps(run.params),
            run.facts.get("code"),
            run.facts.get("seconds"),
            run.facts.get("ended"),
        )
        execute = self.connection.execute
        before = execute("SELECT * FROM runs WHERE id = ?", [identity]).fetchone()
        if before == row and execute("SELECT * FROM metrics WHERE id = ? ORDER BY name", [identity]).fetchall() == rows:
            return "unchanged"
        execute(f"INSERT OR REPLACE INTO runs VALUES ({', '.join('?' * len(row))})", row)
        execute("DELETE FROM metrics WHERE id = ?", [identity])
        self.connection.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?)", rows)
        return "updated" if before else "added"

    def _select(self, query: str, **values: object) -> list[dict[str, Any]]:
        cursor = self.connection.execute(query, values)
        return [dict(zip((column[0] for column in cursor.description), row)) for row in cursor]

    def runs(
        self, task: str | None = None, training_run: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """Return the matching runs, the newest first. `training_run` is SWEEP/RUN, or SWEEP for all its runs."""
        rows = self._select(
            """SELECT * FROM runs WHERE (:task IS NULL OR task = :task)
               AND (:run IS NULL OR training_run = :run OR substr(training_run, 1, length(:run) + 1) = :run || '/')
               ORDER BY ended DESC, sweep, run LIMIT :limit""",
            task=task,
            run=training_run,
            limit=limit or -1,
        )
        for row in rows:
            finals = self.connection.execute("SELECT name, final FROM metrics WHERE id = ?", [row["id"]])
            row.update(params=json.loads(row["params"]), metrics=dict(finals))
        return rows

    def summary(self, repeats: Sequence[str] | None) -> list[dict[str, Any]]:
        """Return a row for each configuration. `repeats` is the `repeats` setting."""
        sweeps: dict[str, list[dict[str, Any]]] = defaultdict(list)
        query = "SELECT * FROM runs WHERE state = 'done' OR metric IS NOT NULL ORDER BY sweep, side, task, run"
        for run in self._select(query):
            sweeps[run["sweep"]].append(run | {"params": _hashable(json.loads(run["params"]))})
        return [row for runs in sweeps.values() for row in _summarize_sweep(runs, repeats)]


def _hashable(row: parameters.Params) -> parameters.Params:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in row.items()}


def _summarize_sweep(runs: list[dict[str, Any]], repeats_setting: Sequence[str] | None) -> Iterator[dict[str, Any]]:
    """Yield the summary rows of one sweep. The side and the task have their own columns."""
    varying = parameters.find_varying(run["params"] for run in runs)
    repeats = parameters.find_repeats([run["params"] for run in runs], varying, repeats_setting)
    task = next(filter(is_task_name, varying), None)
    shown = [name for name in varying if name not in (*repeats, "side", task)]
    configurations: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for run in runs:
        label = parameters.format_label(run["params"], shown) or None
        configurations[run["sweep"], run["side"], run["task"], label].append(run)
    for key, members in configurations.items():
        heading = dict(zip(("sweep", "side", "task", "configuration"), key))
        for metric in dict.fromkeys(run["metric"] for run in members if run["metric"]) or [None]:
            counted = [run for run in members if run["metric"] in (metric, None)]
            yield {**heading, "metric": metric, **_summarize_scores(counted, repeats)}


def _summarize_scores(runs: list[dict[str, Any]], repeats: Sequence[str]) -> dict[str, Any]:
    units = [tuple(map(run["params"].get, repeats[:1])) for run in runs]
    results = ConfigScores([(unit, np.nan if run["score"] is None else run["score"]) for unit, run in zip(units, runs)])
    scores = results.scores
    row = {"runs": len(scores), "unscored": results.failed, "min": min(scores, default=None)}
    return row | {"max": max(scores, default=None), "mean": mean_cell(results) if scores else None}


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Open the database for one transaction, creating it if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
            connection.executescript(SCHEMA)
            yield Database(connection)
    except sqlite3.DatabaseError as error:
        raise HtsweepError(f"{path}: {error}", "rebuild it with `htsweep db sync --rebuild`") from None
