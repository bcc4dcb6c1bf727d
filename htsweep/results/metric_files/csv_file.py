"""Read CSV files with any usual separator, as programs and spreadsheets write them."""

from __future__ import annotations

import re
from typing import IO

import numpy as np

from htsweep.results.metric_files import arrays, cells
from htsweep.results.sheets import Episodes, Sheet
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.csv_lines import MONITOR_NAMES, UNNAMED, Line, has_a_number, header_index, names_in, split


def read(file: IO[bytes]) -> list[Sheet]:
    return of_text(file.read().decode("utf-8-sig"))


def of_text(text: str) -> list[Sheet]:
    lines = split(text)
    if not any(map(has_a_number, lines)):
        return []
    start = header_index(lines)
    if start is None:
        return _nameless(lines)
    if len(lines[-1].cells) < len(lines[start].cells) and not text.endswith(("\n", "\r")):
        lines.pop()  # it was being written when the run stopped
    columns, too_wide = _columns(lines[start:])
    table = cells.sheet(columns)
    table.numbers.pop(UNNAMED, None)
    if too_wide:
        table.faults.append(f"rows with more cells than the header, such as line {too_wide[0]}; they count as NaN")
    return [_monitor(table, text) if {"r", "l", "t"} <= table.numbers.keys() else table]


def _nameless(lines: list[Line]) -> list[Sheet]:
    """Read a file that has only numbers, as `numpy.savetxt` writes."""
    try:
        matrix = np.array([line.cells for line in lines], float)
    except ValueError:
        raise ValueError("the file has no header line") from None
    return list(filter(None, [arrays.of_matrix("", matrix)]))


def _columns(lines: list[Line]) -> tuple[dict[str, list[str]], list[int]]:
    """Return each column's cells, and the numbers of the lines that are wider than their header.

    A restart may write a new header in the middle of the file.
    """
    sections: list[tuple[list[str], list[list[str]]]] = [(names_in(lines[0]), [])]
    known, too_wide = set(filter(None, sections[0][0])), []
    for line in lines[1:]:
        names, rows = sections[-1]
        if not known.isdisjoint(line.cells) and not has_a_number(line):
            sections.append((names_in(line), []))
        elif len(line.cells) > len(names) and "".join(line.cells[len(names) :]).strip():
            too_wide.append(line.number)  # its cells cannot be matched to columns
            rows.append([cell if vocabulary.counter_rank(name) else "nan" for name, cell in zip(names, line.cells)])
        else:
            rows.append(line.cells + [""] * (len(names) - len(line.cells)))
    columns: dict[str, list[str]] = {name: [] for names, _ in sections for name in names if name}
    for names, rows in sections:
        section_columns = dict(zip(names, zip(*rows)))
        for name, column in columns.items():
            column += section_columns.get(name, [""] * len(rows))
    return columns, too_wide


def _monitor(table: Sheet, text: str) -> Sheet:
    """Convert a Gym or Stable-Baselines3 monitor file, which has each episode's return, length and end time."""
    lengths, times = (table.numbers[name].dense(table.length) for name in ("l", "t"))
    table = table.within(np.flatnonzero(np.isfinite(lengths + times)))
    comment = dict(re.findall(r'"(t_start|env_id)": *"?([^",}]*)', text.lstrip().partition("\n")[0]))
    start_time = float(comment.get("t_start", 0))
    end_times = start_time + np.maximum.accumulate(table.numbers.pop("t").values)
    numbers = {MONITOR_NAMES.get(name, name): column for name, column in table.numbers.items()}
    episodes = Episodes(comment.get("env_id", ""), numbers["length"].values, start_time, end_times)
    return Sheet(table.length, numbers, prefix="monitor/", episodes=episodes, faults=table.faults)
