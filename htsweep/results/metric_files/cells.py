"""Parse columns of text as numbers, including those with decimal commas and thousands separators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Union

import numpy as np

from htsweep.results.sheets import Column, Sheet, are_labels
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.spelling import PUNCTUATED, THOUSANDS_COMMAS, bare, meaning_of

# Maps each distinct cell of a column to its number, to its text if it is not a number, or to None if it is empty.
Meanings = dict[str, Union[float, str, None]]

_SWAP_MARKS = str.maketrans(",.", ".,")


def sheet(table: Mapping[str, Sequence[str]]) -> Sheet:
    """Build a table from the cells of each column. A column is numeric if most of its filled cells are numbers."""
    plain = {name: _all_numbers(cells) for name, cells in table.items()}
    parsed = {name: _meanings(table[name]) for name, column in plain.items() if column is None}
    if any(map(_is_punctuated, parsed.values())):
        parsed = meanings_of(table)
    numbers, texts, errors = {}, {}, []
    for name, cells in table.items():
        column = _column(cells, parsed[name]) if name in parsed else plain[name]
        stray = [] if vocabulary.counter_rank(name) else _words(parsed.get(name, {}))
        if column is None or are_labels(name, column.values, stray):
            texts[name] = np.array([cell.strip() for cell in cells], object)
            continue
        numbers[name] = column
        if stray:
            errors.append(f"{min(stray)[:40]!r} under {name}, which is not a number and counts as NaN")
    return Sheet(len(next(iter(table.values()), ())), numbers, texts, faults=errors)


def meanings_of(table: Mapping[str, Sequence[str]]) -> dict[str, Meanings]:
    """Parse the distinct cells of each column.

    A cell such as 1,234 has two readings. It gets the decimal mark that the file's other numbers need. If they allow
    both marks, ValueError is raised, except in a step column, whose numbers are whole.
    """
    parsed = {name: _meanings(cells) for name, cells in table.items()}
    if not any(map(_is_punctuated, parsed.values())):
        return parsed
    readings = {name: by_mark for name, column in parsed.items() if (by_mark := _readings(column))}
    if not any(_is_punctuated(parsed[name]) for name in readings):
        return parsed  # the cells that looked like numbers are dates or versions
    file_marks = [mark for mark in ".," if all(mark in by_mark for by_mark in readings.values())]
    for name, by_mark in readings.items():
        candidates = [by_mark[mark] for mark in file_marks or by_mark]
        parsed[name] = candidates[0] if len(candidates) == 1 else _choose_reading(name, table[name], *candidates)
    return parsed


def _is_punctuated(parsed: Meanings) -> bool:
    """Return whether a column has digits with commas or points that `float` cannot read."""
    return any(map(PUNCTUATED.fullmatch, _words(parsed)))


def _words(parsed: Meanings) -> list[str]:
    return [value for value in parsed.values() if isinstance(value, str)]


def _all_numbers(cells: Sequence[str]) -> Column | None:
    try:
        return Column.full(np.array(cells, float))
    except ValueError:
        return None


def _meanings(cells: Sequence[str]) -> Meanings:
    return {cell: meaning_of(cell) for cell in set(cells)}


def _column(cells: Sequence[str], parsed: Meanings) -> Column | None:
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
    return Column(np.flatnonzero(filled), np.array(values, float), np.array(blanks, int))


def _readings(parsed: Meanings) -> dict[str, Meanings]:
    """Parse a column with each decimal mark, "." and ",", that fits all of its numbers."""
    numerals = {cell: text for cell in parsed if PUNCTUATED.fullmatch(text := bare(cell))}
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


def _choose_reading(name: str, cells: Sequence[str], with_point: Meanings, with_comma: Meanings) -> Meanings:
    """Choose between the two readings of a column, or raise ValueError if they differ and it is no step column."""
    cell = next((cell for cell in cells if repr(with_point[cell]) != repr(with_comma[cell])), None)
    if cell is None:
        return with_point
    if vocabulary.counter_rank(name):
        return with_comma if "." in cell else with_point
    both = f"{with_point[cell]:g} or {with_comma[cell]:g}"
    raise ValueError(f"{cell!r} under {name} could be {both}; save it without thousands separators")
