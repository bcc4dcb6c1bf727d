"""Read CSV files with any usual separator, as programs and spreadsheets write them."""

from __future__ import annotations

import re
from typing import IO

import numpy as np

from htsweep.metrics.raw_table import MonitorEpisodes, RawTable
from htsweep.metrics.readers import numpy_arrays, parse_numbers
from htsweep.worker.metrics.name_heuristics import counter_rank
from htsweep.worker.metrics.parse_text import (
    INDEX_COLUMN,
    MONITOR_COLUMNS,
    CsvLine,
    find_header,
    has_number,
    parse_header,
    split_csv,
)


def read(file: IO[bytes]) -> list[RawTable]:
    return parse_csv(file.read().decode("utf-8-sig"))


def parse_csv(text: str) -> list[RawTable]:
    lines = split_csv(text)
    if not any(map(has_number, lines)):
        return []
    start = find_header(lines)
    if start is None:
        return _read_headerless(lines)
    if len(lines[-1].cells) < len(lines[start].cells) and not text.endswith(("\n", "\r")):
        lines.pop()  # it was being written when the run stopped
    columns, too_wide = _collect_columns(lines[start:])
    table = parse_numbers.parse_table(columns)
    table.numbers.pop(INDEX_COLUMN, None)
    if too_wide:
        table.errors.append(f"rows with more cells than the header, such as line {too_wide[0]}; they count as NaN")
    return [_convert_monitor(table, text) if {"r", "l", "t"} <= table.numbers.keys() else table]


def _read_headerless(lines: list[CsvLine]) -> list[RawTable]:
    """Read a file that has only numbers, as `numpy.savetxt` writes."""
    try:
        matrix = np.array([line.cells for line in lines], float)
    except ValueError:
        raise ValueError("the file has no header line") from None
    return list(filter(None, [numpy_arrays.matrix_to_table("", matrix)]))


def _collect_columns(lines: list[CsvLine]) -> tuple[dict[str, list[str]], list[int]]:
    """Return each column's cells, and the numbers of the lines that are wider than their header.

    A restart may write a new header in the middle of the file.
    """
    sections: list[tuple[list[str], list[list[str]]]] = [(parse_header(lines[0]), [])]
    known, too_wide = set(filter(None, sections[0][0])), []
    for line in lines[1:]:
        names, rows = sections[-1]
        if not known.isdisjoint(line.cells) and not has_number(line):
            sections.append((parse_header(line), []))
        elif len(line.cells) > len(names) and "".join(line.cells[len(names) :]).strip():
            too_wide.append(line.number)  # its cells cannot be matched to columns
            rows.append([cell if counter_rank(name) else "nan" for name, cell in zip(names, line.cells)])
        else:
            rows.append(line.cells + [""] * (len(names) - len(line.cells)))
    columns: dict[str, list[str]] = {name: [] for names, _ in sections for name in names if name}
    for names, rows in sections:
        section_columns = dict(zip(names, zip(*rows)))
        for name, column in columns.items():
            column += section_columns.get(name, [""] * len(rows))
    return columns, too_wide


def _convert_monitor(table: RawTable, text: str) -> RawTable:
    """Convert a Gym or Stable-Baselines3 monitor file, which has each episode's return, length and end time."""
    lengths, times = (table.numbers[name].to_dense(table.length) for name in ("l", "t"))
    table = table.select_rows(np.flatnonzero(np.isfinite(lengths + times)))
    comment = dict(re.findall(r'"(t_start|env_id)": *"?([^",}]*)', text.lstrip().partition("\n")[0]))
    start_time = float(comment.get("t_start", 0))
    end_times = start_time + np.maximum.accumulate(table.numbers.pop("t").values)
    numbers = {MONITOR_COLUMNS.get(name, name): column for name, column in table.numbers.items()}
    episodes = MonitorEpisodes(comment.get("env_id", ""), numbers["length"].values, start_time, end_times)
    return RawTable(table.length, numbers, prefix="monitor/", episodes=episodes, errors=table.errors)
