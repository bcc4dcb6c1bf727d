"""A SQLite index of runs and their metrics, across sweeps. It holds nothing that cannot be read again."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.results.curves import Curve
from htsweep.results.runs import Record

SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, sweep TEXT, run INTEGER, seed INTEGER, task TEXT, side TEXT, training_run TEXT,
    state TEXT, metric TEXT, score REAL, params TEXT, code TEXT, seconds REAL, ended REAL);
CREATE TABLE IF NOT EXISTS metrics (
    id TEXT, name TEXT, final REAL, min REAL, max REAL, last_step REAL, PRIMARY KEY (id, name));
"""


class Entry(NamedTuple):
    identity: str
    record: Record
    task: object
    curves: dict[str, Curve]
    metric: str | None  # the one that `table` would score
    score: float | None


class _Metric(NamedTuple):
    """A row of the table `metrics`. NaN and infinity are NULL."""

    id: str
    name: str
    final: float | None
    min: float | None
    max: float | None
    last_step: float | None


def _metric_row(identity: str, name: str, curve: Curve) -> _Metric:
    steps, values = curve
    finite = values[np.isfinite(values)]
    figures = (values[-1], finite.min(initial=np.inf), finite.max(initial=-np.inf), steps[-1])
    return _Metric(identity, name, *(float(figure) if np.isfinite(figure) else None for figure in figures))


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def put(self, entry: Entry) -> str:
        """Returns added, updated or unchanged."""
        identity, record, task, curves, metric, score = entry
        rows = [_metric_row(identity, name, curves[name]) for name in sorted(curves)]
        row = (
            identity,
            record.sweep,
            record.run,
            record.seed,
            None if task is None else str(task),
            record.params.get("side"),
            record.labels.get("training_run"),
            record.state,
            metric,
            score,
            json.dumps(record.params),
            record.facts.get("code"),
            record.facts.get("seconds"),
            record.facts.get("ended"),
        )
        run = self.connection.execute
        before = run("SELECT * FROM runs WHERE id = ?", [identity]).fetchone()
        if before == row and run("SELECT * FROM metrics WHERE id = ? ORDER BY name", [identity]).fetchall() == rows:
            return "unchanged"
        run(f"INSERT OR REPLACE INTO runs VALUES ({', '.join('?' * len(row))})", row)
        run("DELETE FROM metrics WHERE id = ?", [identity])
        self.connection.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?)", rows)
        return "updated" if before else "added"

    def _select(self, query: str, **values: object) -> list[dict[str, Any]]:
        cursor = self.connection.execute(query, values)
        return [dict(zip((column[0] for column in cursor.description), row)) for row in cursor]

    def runs(
        self, task: str | None = None, training_run: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The newest first. `training_run` is SWEEP/RUN, or a sweep for all of its runs."""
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

    def summary(self) -> list[dict[str, Any]]:
        return self._select(
            """SELECT sweep, side, task, metric,
                      count(score) AS runs, count(*) - count(score) AS unscored,
                      avg(score) AS mean, min(score) AS min, max(score) AS max
               FROM runs WHERE state = 'done' GROUP BY sweep, side, task, metric ORDER BY sweep, side, task"""
        )


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    """One transaction."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
            connection.executescript(SCHEMA)
            yield Database(connection)
    except sqlite3.DatabaseError as problem:
        raise HtsweepError(f"{path}: {problem}", "`htsweep db sync --rebuild` makes it anew") from None
