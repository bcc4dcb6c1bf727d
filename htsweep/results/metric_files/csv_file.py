"""CSV and its like, with any of the usual separators, as programs and spreadsheets write it."""

from __future__ import annotations

import csv
import io
import re
from typing import Any

import numpy as np

from htsweep.results.curves import Counted, Curves, of_rows, ordered, step_name

_MISSING = ("nan", "na", "n/a", "#n/a", "null", "none", "-")
_WORDS = {"true": 1.0, "false": 0.0, "": None, **dict.fromkeys(_MISSING, np.nan)}
_MONITOR_COLUMNS = {"r", "l", "t"}


def read(data: bytes) -> Curves:
    table = _split(data)
    cells = _numbers(table)
    first = _first_with_a_number(cells)
    if first is None:
        return {}
    if first == 0:
        raise ValueError("it has no header line")
    header = _header(table[:first])
    rows = [{name: cell for name, cell in zip(header, row) if name} for row in cells[first:] if row != header]
    for name in filter(None, header):
        _void_stray_words(rows, name)
    if _MONITOR_COLUMNS.issubset(header):
        return _monitor(rows)
    return of_rows(rows)


def _split(data: bytes) -> list[list[str]]:
    """The cells of each line that is neither empty nor a comment."""
    text = io.StringIO(data.decode("utf-8-sig"), newline=None)
    lines = [line for line in text if line.strip(' \t\n,;"') and line[0] != "#"]
    sample = lines[-20:]
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in sample))
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _numbers(table: list[list[str]]) -> list[list[float | str | None]]:
    """A comma in a number is a decimal one, unless the file can only be using it to group thousands."""
    decimal_comma = any(re.fullmatch(r"-?[\d. \xa0]+,(\d\d?|\d{4,})|-?0,\d+", cell) for row in table for cell in row)
    return [[_number(cell, decimal_comma) for cell in row] for row in table]


def _number(cell: str, decimal_comma: bool) -> float | str | None:
    cell = cell.strip().replace("\u2212", "-")
    if decimal_comma and re.fullmatch(r"-?\d{1,3}([. \xa0\u202f]\d{3})+(,\d+)?|[-+]?\d*,\d+(e[-+]?\d+)?", cell, re.I):
        cell = re.sub(r"[. \xa0\u202f]", "", cell).replace(",", ".")
    elif re.fullmatch(r"-?\d{1,3}([, \xa0\u202f]\d{3})+(\.\d+)?", cell):
        cell = re.sub(r"[^\d.-]", "", cell)
    try:
        return float(cell)
    except ValueError:
        return _WORDS.get(cell.lower(), cell)


def _first_with_a_number(rows: list[list[float | str | None]]) -> int | None:
    for index, row in enumerate(rows):
        if any(isinstance(cell, float) for cell in row):
            return index
    return None


def _header(above_numbers: list[list[str]]) -> list[str]:
    """The header is the fullest line above the numbers; what stands over it is a title."""

    def merit(row: list[str]) -> tuple[bool, int]:
        names_a_step = step_name(row) is not None
        filled = [cell for cell in row if cell]
        return names_a_step, len(filled)

    return [name.strip() for name in max(above_numbers, key=merit)]


def _void_stray_words(rows: list[dict[str, Any]], name: str) -> None:
    """A stray word among numbers is a missing value, not a reason to take an earlier one."""
    worded = [row for row in rows if isinstance(row.get(name), str)]
    numbers = sum(isinstance(row.get(name), float) for row in rows)
    if numbers > len(worded):
        for row in worded:
            row[name] = np.nan


def _monitor(rows: list[dict[str, Any]]) -> Curves:
    """Stable-Baselines3's monitor has a row for each episode, with its return and its length."""
    episodes = of_rows({"r": row.get("r"), "l": row.get("l")} for row in rows)
    _, lengths = episodes["l"]
    _, returns = episodes["r"]
    steps = np.cumsum(lengths)
    return {
        "monitor/return": Counted(ordered(steps, returns[: len(steps)]), steps[-1]),
        "monitor/length": Counted(ordered(steps, lengths), steps[-1]),
    }
