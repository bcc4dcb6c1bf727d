"""CSV and its like, with any of the usual separators, as programs and spreadsheets write it."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from typing import IO, NamedTuple

import numpy as np

from htsweep.results import vocabulary
from htsweep.results.metric_files import arrays, cells
from htsweep.results.sheets import Episodes, Sheet

_MONITOR_NAMES = {"r": "return", "l": "length"}
_UNNAMED = "index column"
TITLE_LINES = 50


class Line(NamedTuple):
    number: int
    cells: list[str]


def read(file: IO[bytes]) -> list[Sheet]:
    return of_text(file.read().decode("utf-8-sig"))


def of_text(text: str) -> list[Sheet]:
    lines = split(text)
    if not any(map(_has_a_number, lines)):
        return []
    start = _header_index(lines)
    if start is None:
        return _nameless(lines)
    if len(lines[-1].cells) < len(lines[start].cells) and not text.endswith(("\n", "\r")):
        lines.pop()  # it was being written when the run stopped
    table, too_wide = _columns(lines[start:])
    sheet = cells.sheet(table)
    sheet.numbers.pop(_UNNAMED, None)
    if too_wide:
        sheet.faults.append(f"rows with more cells than the header, such as line {too_wide[0]}; they count as NaN")
    return [_monitor(sheet, text) if {"r", "l", "t"} <= sheet.numbers.keys() else sheet]


def split(text: str) -> list[Line]:
    """The lines that are neither empty nor a comment. NumPy writes a header as a comment, so that one may stay."""
    lines = list(io.StringIO(text, newline=None))
    filled = [line for line in lines if line.strip(' \t\n,;"') and line[0] != "#"]
    separator = _separator(filled[-20:])
    is_headless = bool(filled) and cells.is_number(filled[0].strip().split(separator)[0])
    for index, line in enumerate(lines):
        if line[0] == "#":
            is_header = is_headless and lines[index + 1 : index + 2] == filled[:1]
            lines[index] = line[1:].lstrip(" ") if is_header else "\n"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [Line(reader.line_num, row) for row in reader if any(row) and "".join(row).strip()]


def _separator(sample: list[str]) -> str:
    """The mark that most lines have. Blanks part columns only where there is no other."""
    counts = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    if sample and not any(counts.values()) and len(sample[-1].split()) > 1:
        return " "
    return max(counts, key=counts.__getitem__)


def _has_a_number(line: Line) -> bool:
    return any(map(cells.is_number, line.cells))


def _names_a_step(line: Line) -> bool:
    return any(map(vocabulary.counter_rank, line.cells)) and not _has_a_number(line)


def _header_index(lines: list[Line]) -> int | None:
    """The header is the fullest line above the numbers; what stands over it is a title, even if it has numbers."""
    named = next((index for index, line in enumerate(lines[:TITLE_LINES]) if _names_a_step(line)), 0)
    first = next((index for index in range(named, len(lines)) if _has_a_number(lines[index])), len(lines))
    if first == 0:
        return None
    return max(range(named, first), key=lambda at: (_names_a_step(lines[at]), sum(map(bool, lines[at].cells))))


def _nameless(lines: list[Line]) -> list[Sheet]:
    """Only numbers, as `numpy.savetxt` writes them."""
    try:
        matrix = np.array([line.cells for line in lines], float)
    except ValueError:
        raise ValueError("it has no header line") from None
    return list(filter(None, [arrays.of_matrix("", matrix)]))


def _names(header: Line) -> list[str]:
    """A name that is used twice is numbered. pandas gives none to its first column, which may label the rows."""
    seen: Counter[str] = Counter()
    names = []
    for name in (cell.strip() for cell in header.cells):
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return [names[0] or _UNNAMED, *names[1:]]


def _columns(lines: list[Line]) -> tuple[dict[str, list[str]], list[int]]:
    """Each column's cells, and the lines that are wider than their header. A restart may write a header again."""
    sections: list[tuple[list[str], list[list[str]]]] = [(_names(lines[0]), [])]
    known, too_wide = set(filter(None, sections[0][0])), []
    for line in lines[1:]:
        names, rows = sections[-1]
        if not known.isdisjoint(line.cells) and not _has_a_number(line):
            sections.append((_names(line), []))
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
    numbers = {_MONITOR_NAMES.get(name, name): column for name, column in sheet.numbers.items()}
    episodes = Episodes(comment.get("env_id", ""), numbers["length"].values, began, ends)
    return Sheet(sheet.length, numbers, prefix="monitor/", episodes=episodes, faults=sheet.faults)
