"""Make a table for each metric of a dataset, and join the tables side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.tables.table import MetricColumn, Table
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError, suggest
from htsweep.worker.metrics.name_heuristics import name_matches

_COUNTS = ("seeds", "runs", "unfinished")  # shown once for all metrics, as the largest


def tabulate(data: Dataset, make_table: Callable[[Dataset], Table], sort: str = "") -> Table:
    """Return the table of all metrics that are shown, sorted by the typed column."""
    parts = data.by_metric()
    tables = {name: make_table(part) for name, part in parts.items()}
    leader = data.metric
    if sort:
        leader, column = _find_sort_column(data, tables, sort)
        tables[leader].sort(column, parts[leader].lower_is_better)
    return _join_tables(parts, tables, leader) if data.shown else tables[leader]


def _column_name(metric: str, table: Table, column: str) -> str:
    return metric if column == table.score_column else f"{metric}_{column}"


def _find_sort_column(data: Dataset, tables: Mapping[str, Table], typed: str) -> tuple[str, str]:
    """Return the metric and the column that --sort names. A column without a metric is the main metric's."""
    first = tables[data.metric]
    named = {_column_name(name, table, item): (name, item) for name, table in tables.items() for item in table.columns}
    own = next((name for name in (*first.labels, *first.columns) if parameters.is_same_name(name, typed)), None)
    matches = [typed] if typed in named else [name for name in named if name_matches(name, typed)]
    if own and (own in (*first.labels, *_COUNTS) or not data.shown or not (matches or data.shown.tie)):
        return data.metric, own
    if len(matches) == 1:
        return named[matches[0]]
    if own or matches:
        choices = matches or [name for name in named if named[name][1] == own]
        raise HtsweepError(f"--sort {typed} could mean several columns", f"choose from: {notes.short_list(choices)}")
    raise HtsweepError(f"there is no column {typed!r}", suggest(typed, _list_sort_columns(tables)))


def _list_sort_columns(tables: Mapping[str, Table]) -> list[str]:
    first, *others = tables.values()
    if not others:
        return [*first.labels, *first.columns, *(tables if first.score_column else ())]
    shown = {name: table.without({*_COUNTS, *table.details}) for name, table in tables.items()}
    return [
        *first.labels,
        *(_column_name(name, table, item) for name, table in shown.items() for item in table.columns),
    ]


def _join_rows(
    tables: Mapping[str, Table], leader: str, counts: list[str], sources: Mapping[str, MetricColumn]
) -> list[list[Any]]:
    """Join rows by their labels, in the order of the leader's table."""
    count = len(tables[leader].labels)
    cells = {
        name: {tuple(row[:count]): dict(zip(table.columns, row[count:])) for row in table.rows}
        for name, table in tables.items()
    }
    rows = []
    for key in dict.fromkeys(key for name in (leader, *tables) for key in cells[name]):
        row = {name: cells[name].get(key, {}) for name in tables}
        largest = [max(own.get(name, 0) for own in row.values()) for name in counts]
        rows.append([*key, *largest, *(row[metric].get(column) for metric, column in sources.values())])
    return rows


def _join_tables(parts: Mapping[str, Dataset], tables: Mapping[str, Table], leader: str) -> Table:
    counts = [name for name in _COUNTS if any(name in table.columns and table.has_counts for table in tables.values())]
    sources = _name_columns(tables, counts)
    titles = {name: _make_title(parts[metric], tables[metric], column) for name, (metric, column) in sources.items()}
    details = {name for name, (metric, column) in sources.items() if column in (*counts, *tables[metric].details)}
    fullest = max(tables, key=lambda name: not tables[name].is_plain)
    return replace(
        tables[leader],
        caption=_make_caption(parts, parts[fullest], tables[fullest]),
        columns=[*counts, *sources],
        rows=_join_rows(tables, leader, counts, sources),
        notes=notes.join_notes({name: table.notes for name, table in tables.items()}),
        read_line=notes.format_read_line(*parts.values()),
        titles=titles,
        hidden=details | {name for name in counts if all(name in table.hidden for table in tables.values())},
        details=details,
        metric_columns=sources,
        is_plain=tables[fullest].is_plain,
    )


def _name_columns(tables: Mapping[str, Table], counts: list[str]) -> dict[str, MetricColumn]:
    """Name each metric's columns. A name that is taken, as by a metric called `runs`, gets an underscore."""
    sources: dict[str, MetricColumn] = {}
    for metric, table in tables.items():
        for column in table.columns:
            name = _column_name(metric, table, column)
            while name in sources or name in counts or (name in tables and name != metric):
                name += "_"
            sources[name] = MetricColumn(metric, column)
    return sources


def _make_title(data: Dataset, table: Table, column: str) -> str:
    if column == table.score_column:
        return data.metric_label
    return f"{data.metric_label} {table.titles.get(column, column)}"


def describe_scores(parts: Mapping[str, Dataset]) -> str:
    """Return the label of several metrics' scores, such as "accuracy, f1 (final)"."""
    logged = [part for part in parts.values() if not part.usage]
    measured = [part.metric_label for part in parts.values() if part.usage]
    if not logged:
        return ", ".join(measured)
    names = ", ".join(part.metric_label for part in logged) if len(logged) <= 4 else f"{len(logged):,} metrics"
    scores = f"{names} ({logged[0].scoring_label}{', normalised' if logged[0].scale else ''})"
    return f"{scores} and {', '.join(measured)}" if measured else scores


def _make_caption(parts: Mapping[str, Dataset], data: Dataset, table: Table) -> str:
    rest = table.caption.removeprefix(f"{data.title}: {data.score_label}")
    return f"{data.title}: {describe_scores(parts)}{table.short_method or rest}"
