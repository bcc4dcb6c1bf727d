"""CSV and its like, with any of the usual separators, as programs and spreadsheets write it."""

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
    table, too_wide = _columns(lines[start:])
    sheet = cells.sheet(table)
    sheet.numbers.pop(UNNAMED, None)
    if too_wide:
        sheet.faults.append(f"rows with more cells than the header, such as line {too_wide[0]}; they count as NaN")
    return [_monitor(sheet, text) if {"r", "l", "t"} <= sheet.numbers.keys() else sheet]


def _nameless(lines: list[Line]) -> list[Sheet]:
    """Only numbers, as `numpy.savetxt` writes them."""
    try:
        matrix = np.array([line.cells for line in lines], float)
    except ValueError:
        raise ValueError("it has no header line") from None
    return list(filter(None, [arrays.of_matrix("", matrix)]))


def _columns(lines: list[Line]) -> tuple[dict[str, list[str]], list[int]]:
    """Each column's cells, and the lines that are wider than their header. A restart may write a header again."""
    sections: list[tuple[list[str], list[list[str]]]] = [(names_in(lines[0]), [])]
    known, too_wide = set(filter(None, sections[0][0])), []
    for line in lines[1:]:
        names, rows = sections[-1]
        if not known.isdisjoint(line.cells) and not has_a_number(line):
            sections.append((names_in(line), []))
        elif len(line.cells) > len(names) and "".join(line.cells[len(names) :]).strip():
            too_wide.append(line.number)  # nothing says which of its cells is which
            rows.append([cell if vocabulary.counter_rank(name) else "nan" for name, cell in zip(names, line.cells)])
        else:
            rows.append(line.cells + [""] * (len(names) - len(line.cells)))
    table: dict[str, list[str]] = {name: [] for names, _ in sections for name in names if name}
    for names, rows in sections:
        own = dict(zip(names, zip(*rows)))
        for name, column in table.items():
            column += own.get(name, [""] * len(rows))
    return table, too_wide


def _monitor(sheet: Sheet, text: str) -> Sheet:
    """Gym's and Stable-Baselines3's monitors have a row for each episode: its return, its length and when it ended."""
    sheet = sheet.within(np.flatnonzero(np.isfinite(sum(sheet.numbers[name].dense(sheet.length) for name in "lt"))))
    comment = dict(re.findall(r'"(t_start|env_id)": *"?([^",}]*)', text.lstrip().partition("\n")[0]))
    began = float(comment.get("t_start", 0))
    ends = began + np.maximum.accumulate(sheet.numbers.pop("t").values)
    numbers = {MONITOR_NAMES.get(name, name): column for name, column in sheet.numbers.items()}
    episodes = Episodes(comment.get("env_id", ""), numbers["length"].values, began, ends)
    return Sheet(sheet.length, numbers, prefix="monitor/", episodes=episodes, faults=sheet.faults)
