"""Columns of text as numbers, in the ways that programs and spreadsheets write those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Union

import numpy as np

from htsweep.results.sheets import Column, Sheet, are_labels
from htsweep.worker.metrics import vocabulary
from htsweep.worker.metrics.spelling import PUNCTUATED, bare, meaning_of

Meanings = dict[str, Union[float, str, None]]  # of each distinct cell of a column; None is no value

_LOCALES = ("en", "de")  # 1,234.5 and 1.234,5


def sheet(table: Mapping[str, Sequence[str]]) -> Sheet:
    """`table` has each column's cells. A column is of numbers if most of what it holds are."""
    plain = {name: _all_numbers(cells) for name, cells in table.items()}
    meanings = {name: _meanings(table[name]) for name, column in plain.items() if column is None}
    if _is_punctuated(meanings):
        meanings |= _by_locale(table)
    numbers, texts, faults = {}, {}, []
    for name, cells in table.items():
        column = _column(cells, meanings[name]) if name in meanings else plain[name]
        stray = [] if vocabulary.counter_rank(name) else _words(meanings.get(name, {}))
        if column is None or are_labels(name, column.values, stray):
            texts[name] = np.array([cell.strip() for cell in cells], object)
            continue
        numbers[name] = column
        if stray:
            faults.append(f"{min(stray)[:40]!r} under {name}, which is no number and counts as NaN")
    return Sheet(len(next(iter(table.values()), ())), numbers, texts, faults=faults)


def meanings_of(table: Mapping[str, Sequence[str]]) -> dict[str, Meanings]:
    """What each cell of each column is: a number, a word or no value."""
    meanings = {name: _meanings(cells) for name, cells in table.items()}
    return meanings | _by_locale(table) if _is_punctuated(meanings) else meanings


def _is_punctuated(meanings: Mapping[str, Meanings]) -> bool:
    return any(PUNCTUATED.fullmatch(word) for held in meanings.values() for word in _words(held))


def _words(meanings: Meanings) -> list[str]:
    return [meaning for meaning in meanings.values() if isinstance(meaning, str)]


def _all_numbers(cells: Sequence[str]) -> Column | None:
    try:
        return Column.full(np.array(cells, float))
    except ValueError:
        return None


def _meanings(cells: Sequence[str]) -> Meanings:
    return {cell: meaning_of(cell) for cell in set(cells)}


def _column(cells: Sequence[str], meanings: Meanings) -> Column | None:
    """A stray word among numbers counts as NaN. As a blank, it would let an earlier value pass for the last."""
    held = [meanings[cell] for cell in cells]
    filled = np.array([one is not None for one in held], bool)
    words = sum(isinstance(one, str) for one in held)
    if words and 2 * words >= filled.sum():
        return None
    values = [np.nan if isinstance(one, str) else one for one in held if one is not None]
    blanks = [row for row, cell in enumerate(cells) if not cell.strip()]
    return Column(np.flatnonzero(filled), np.array(values, float), np.array(blanks, int))


def _by_locale(table: Mapping[str, Sequence[str]]) -> dict[str, Meanings]:
    """A column that can be read in both ways, as 1,234 can, is read as the file's other columns must be."""
    readings = {name: found for name, cells in table.items() if (found := _readings(cells))}
    if all(found.get("en") == _meanings(table[name]) for name, found in readings.items()):
        return {}  # what looked like a number was a date or a version
    fitting = [locale for locale in _LOCALES if all(locale in found for found in readings.values())]
    chosen = {}
    for name, found in readings.items():
        first, *others = [found[locale] for locale in fitting] or found.values()
        doubtful = [cell for other in others for cell in table[name] if repr(first[cell]) != repr(other[cell])]
        if doubtful and not vocabulary.counter_rank(name):
            both = " or ".join(f"{reading[doubtful[0]]:g}" for reading in (first, *others))
            raise ValueError(f"{doubtful[0]!r} under {name} could be {both}; save it without thousands separators")
        chosen[name] = others[0] if doubtful and "." in doubtful[0] else first  # a counter is whole
    return chosen


def _readings(cells: Sequence[str]) -> dict[str, Meanings]:
    """The column's meanings in each locale that can read all of its numbers."""
    from babel import Locale, numbers

    plain = _meanings(cells)
    written = {cell: bare(cell) for cell in plain if PUNCTUATED.fullmatch(bare(cell))}
    readings = {}
    for name in _LOCALES if written else ():
        locale = Locale(name)
        try:
            read = {cell: float(numbers.parse_decimal(text, locale, strict=True)) for cell, text in written.items()}
        except (numbers.NumberFormatError, ArithmeticError):
            continue
        readings[name] = plain | read
    return readings
