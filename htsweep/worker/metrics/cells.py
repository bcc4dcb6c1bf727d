"""Parse the cells of a text file as numbers, as programs and spreadsheets write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from .name_heuristics import counter_rank

if TYPE_CHECKING:
    # Maps each distinct cell of a column to its number, to its text if it is not a number, or to None if it is empty.
    ParsedCells = dict[str, float | str | None]

_SPECIAL_CELLS = {
    "true": 1.0,
    "false": 0.0,
    **dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--")),
}
_WRAPPED_NUMBER = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^\],)]*).*\)|\[([^,\s]*)\]|(.*?) ?%", re.I)
_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")  # (5) and 5- are how spreadsheets can show -5
_DIGIT_SPACES = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_NUMERAL = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.I)
_THOUSANDS_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


@lru_cache(maxsize=4096)
def looks_like_number(cell: str) -> bool:
    return isinstance(parse_cell(cell), float) or bool(_NUMERAL.fullmatch(_strip_number(cell)))


def _strip_number(cell: str) -> str:
    """Remove what surrounds a number, such as `tensor(...)`, brackets or `%`, and the spaces between its digits."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    for pattern, sign in ((_WRAPPED_NUMBER, ""), (_NEGATIVE, "-")):
        match = pattern.fullmatch(text)
        if match:
            text = sign + match[match.lastindex or 0]
    return _DIGIT_SPACES.sub("", text)


def parse_cell(cell: str) -> float | str | None:
    """Return the cell's number, or its text if it is not a number, or None if it is empty or NA."""
    with suppress(ValueError):
        return float(cell)
    text = _strip_number(cell)
    with suppress(ValueError):
        return float(text)
    return _SPECIAL_CELLS.get(text.lower(), text)


def has_commas(cells: Iterable[float | str | None]) -> bool:
    """Return whether some cell has digits with commas or points that `float` cannot read."""
    return any(isinstance(cell, str) and _NUMERAL.fullmatch(cell) for cell in cells)


def parse_columns(table: Mapping[str, Sequence[str]], marks: list[str] | None = None) -> dict[str, ParsedCells]:
    """Parse the distinct cells of each column.

    A cell such as 1,234 has two readings. It gets the decimal mark that the file's other numbers need. If they allow
    both marks, ValueError is raised, except in a step column, whose numbers are whole. `marks` has the marks that
    earlier rows allow, and is updated.
    """
    marks = [".", ","] if marks is None else marks
    parsed = {name: {cell: parse_cell(cell) for cell in set(cells)} for name, cells in table.items()}
    readings = {name: _parse_with_each_mark(column) for name, column in parsed.items()}
    readings = {name: by_mark for name, by_mark in readings.items() if by_mark}
    if "." in marks and not any(has_commas(parsed[name].values()) for name in readings):
        return parsed
    fitting = [mark for mark in marks if all(mark in by_mark for by_mark in readings.values())]
    marks[:] = fitting or marks
    for name, by_mark in readings.items():
        candidates = [by_mark[mark] for mark in fitting or by_mark]
        parsed[name] = candidates[0] if len(candidates) == 1 else _choose_reading(name, table[name], *candidates)
    return parsed


def _parse_with_each_mark(parsed: ParsedCells) -> dict[str, ParsedCells]:
    """Parse a column with each decimal mark, "." and ",", that fits all of its numbers."""
    numerals = {cell: text for cell, text in zip(parsed, map(_strip_number, parsed)) if _NUMERAL.fullmatch(text)}
    readings = {}
    for mark in ".," if numerals else ():
        with suppress(ValueError):
            readings[mark] = {**parsed, **{cell: _parse_number(text, mark) for cell, text in numerals.items()}}
    return readings


def _parse_number(text: str, decimal_mark: str) -> float:
    """Parse 1,234.5 or 1.234,5. The other mark must separate groups of three digits, or ValueError is raised."""
    if decimal_mark == ",":
        text = text.translate(_SWAP_MARKS)
    return float(text.replace(",", "") if _THOUSANDS_COMMAS.fullmatch(text) else text)


def _choose_reading(name: str, cells: Sequence[str], with_point: ParsedCells, with_comma: ParsedCells) -> ParsedCells:
    """Choose between the two readings of a column, or raise ValueError if they differ and it is no step column."""
    cell = next((cell for cell in cells if repr(with_point[cell]) != repr(with_comma[cell])), None)
    if cell is None:
        return with_point
    if counter_rank(name):
        return with_comma if "." in cell else with_point
    both = f"{with_point[cell]:g} or {with_comma[cell]:g}"
    raise ValueError(f"{cell!r} under {name} could be {both}; save it without thousands separators")
