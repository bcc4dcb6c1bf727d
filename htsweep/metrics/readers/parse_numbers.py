"""Parse columns of text as numbers, including those with decimal commas and thousands separators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Union

import numpy as np

from htsweep.metrics.raw_table import NumberColumn, RawTable, is_label_column
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.parse_text import NUMERAL, THOUSANDS_COMMAS, parse_cell, strip_number

# Maps each distinct cell of a column to its number, to its text if it is not a number, or to None if it is empty.
ParsedCells = dict[str, Union[float, str, None]]

_SWAP_MARKS = str.maketrans(",.", ".,")


def parse_table(table: Mapping[str, Sequence[str]]) -> RawTable:
    """Build a table from the cells of each column. A column is numeric if most of its filled cells are numbers."""
    plain = {name: _parse_plain_column(cells) for name, cells in table.items()}
    parsed = {name: _parse_distinct_cells(table[name]) for name, column in plain.items() if column is None}
    if any(map(_has_unparsed_numerals, parsed.values())):
        parsed = parse_columns(table)
    numbers, texts, errors = {}, {}, []
    for name, cells in table.items():
        column = _build_column(cells, parsed[name]) if name in parsed else plain[name]
        stray = [] if name_heuristics.counter_rank(name) else _text_cells(parsed.get(name, {}))
        if column is None or is_label_column(name, column.values, stray):
            texts[name] = np.array([cell.strip() for cell in cells], object)
            continue
        numbers[name] = column
        if stray:
            errors.append(f"{min(stray)[:40]!r} under {name}, which is not a number and counts as NaN")
    return RawTable(len(next(iter(table.values()), ())), numbers, texts, errors=errors)


def parse_columns(table: Mapping[str, Sequence[str]]) -> dict[str, ParsedCells]:
    """Parse the distinct cells of each column.

    A cell such as 1,234 has two readings. It gets the decimal mark that the file's other numbers need. If they allow
    both marks, ValueError is raised, except in a step column, whose numbers are whole.
    """
    parsed = {name: _parse_distinct_cells(cells) for name, cells in table.items()}
    if not any(map(_has_unparsed_numerals, parsed.values())):
        return parsed
    readings = {name: by_mark for name, column in parsed.items() if (by_mark := _parse_with_each_mark(column))}
    if not any(_has_unparsed_numerals(parsed[name]) for name in readings):
        return parsed  # the cells that looked like numbers are dates or versions
    file_marks = [mark for mark in ".," if all(mark in by_mark for by_mark in readings.values())]
    for name, by_mark in readings.items():
        candidates = [by_mark[mark] for mark in file_marks or by_mark]
        parsed[name] = candidates[0] if len(candidates) == 1 else _choose_reading(name, table[name], *candidates)
    return parsed


def _has_unparsed_numerals(parsed: ParsedCells) -> bool:
    """Return whether a column has digits with commas or points that `float` cannot read."""
    return any(map(NUMERAL.fullmatch, _text_cells(parsed)))


def _text_cells(parsed: ParsedCells) -> list[str]:
    return [value for value in parsed.values() if isinstance(value, str)]


def _parse_plain_column(cells: Sequence[str]) -> NumberColumn | None:
    try:
        return NumberColumn.from_values(np.array(cells, float))
    except ValueError:
        return None


def _parse_distinct_cells(cells: Sequence[str]) -> ParsedCells:
    return {cell: parse_cell(cell) for cell in set(cells)}


def _build_column(cells: Sequence[str], parsed: ParsedCells) -> NumberColumn | None:
    """Return a numeric column, or None if at least half of the filled cells are words.

    A stray word becomes NaN. If it were dropped, an earlier value could be mistaken for the last one.
    """
    contents = [parsed[cell] for cell in cells]
    filled = np.array([value is not None for value in contents], bool)
    word_count = sum(isinstance(value, str) for value in contents)
    if word_count and 2 * word_count >= filled.sum():
        return None
    values = [np.nan if isinstance(value, str) else value for value in contents if value is not None]
    blanks = [row for row, cell in enumerate(cells) if not cell.strip()]
    return NumberColumn(np.flatnonzero(filled), np.array(values, float), np.array(blanks, int))


def _parse_with_each_mark(parsed: ParsedCells) -> dict[str, ParsedCells]:
    """Parse a column with each decimal mark, "." and ",", that fits all of its numbers."""
    numerals = {cell: text for cell in parsed if NUMERAL.fullmatch(text := strip_number(cell))}
    if not numerals:
        return {}
    readings = {}
    for mark in ".,":
        with suppress(ValueError):
            readings[mark] = parsed | {cell: _parse_number(text, mark) for cell, text in numerals.items()}
    return readings


def _parse_number(text: str, decimal_mark: str) -> float:
    """Parse 1,234.5 or 1.234,5. The other mark must separate groups of three digits, or ValueError is raised."""
    if decimal_mark == ",":
        text = text.translate(_SWAP_MARKS)
    return float(text.replace(",", "") if THOUSANDS_COMMAS.fullmatch(text) else text)


def _choose_reading(name: str, cells: Sequence[str], with_point: ParsedCells, with_comma: ParsedCells) -> ParsedCells:
    """Choose between the two readings of a column, or raise ValueError if they differ and it is no step column."""
    cell = next((cell for cell in cells if repr(with_point[cell]) != repr(with_comma[cell])), None)
    if cell is None:
        return with_point
    if name_heuristics.counter_rank(name):
        return with_comma if "." in cell else with_point
    both = f"{with_point[cell]:g} or {with_comma[cell]:g}"
    raise ValueError(f"{cell!r} under {name} could be {both}; save it without thousands separators")
