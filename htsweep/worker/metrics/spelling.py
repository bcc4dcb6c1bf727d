"""Parse one cell of text as a number, as programs and spreadsheets write numbers."""

from __future__ import annotations

import re
import unicodedata

_SPECIAL_CELLS = {"true": 1.0, "false": 0.0, **dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "null", "none", "-"))}
_WRAPPED_NUMBER = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^\],)]*).*\)|\[([^,\s]*)\]|(.*?) ?%", re.I)
_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")  # (5) and 5- are how spreadsheets can show -5
_DIGIT_SPACES = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
NUMERAL = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.I)
THOUSANDS_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def looks_like_number(cell: str) -> bool:
    return isinstance(parse_cell(cell), float) or bool(NUMERAL.fullmatch(strip_number(cell)))


def strip_number(cell: str) -> str:
    """Remove what surrounds a number, such as `tensor(...)`, brackets or `%`, and the spaces between its digits."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    for pattern, sign in ((_WRAPPED_NUMBER, ""), (_NEGATIVE, "-")):
        match = pattern.fullmatch(text)
        if match:
            text = sign + match[match.lastindex or 0]
    return _DIGIT_SPACES.sub("", text)


def parse_cell(cell: str) -> float | str | None:
    """Return the cell's number, or its text if it is not a number, or None if it is empty or NA."""
    try:
        return float(cell)
    except ValueError:
        text = strip_number(cell)
    try:
        return float(text)
    except ValueError:
        return _SPECIAL_CELLS.get(text.lower(), text)
