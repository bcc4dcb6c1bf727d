"""Parse one cell of text as a number, as programs and spreadsheets write numbers."""

from __future__ import annotations

import re
import unicodedata

_WORDS = {"true": 1.0, "false": 0.0, **dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "null", "none", "-"))}
_WRAPPED = re.compile(r"(?:tensor|array|np\.float\d+)\(\[?([^\],)]*).*\)|\[([^,\s]*)\]|(.*?) ?%", re.I)
_NEGATIVE = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")  # (5) and 5- are how spreadsheets can show -5
_SPACED = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
PUNCTUATED = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.I)
THOUSANDS_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def is_number(cell: str) -> bool:
    return isinstance(meaning_of(cell), float) or bool(PUNCTUATED.fullmatch(bare(cell)))


def bare(cell: str) -> str:
    """Remove what surrounds a number, such as `tensor(...)`, brackets or `%`, and the spaces between its digits."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    for pattern, sign in ((_WRAPPED, ""), (_NEGATIVE, "-")):
        match = pattern.fullmatch(text)
        if match:
            text = sign + match[match.lastindex or 0]
    return _SPACED.sub("", text)


def meaning_of(cell: str) -> float | str | None:
    """Return the cell's number, or its text if it is not a number, or None if it is empty or NA."""
    try:
        return float(cell)
    except ValueError:
        text = bare(cell)
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)
