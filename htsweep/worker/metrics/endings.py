"""Whether a log ends in half a row, which would pass for a number or spoil the next row."""

from __future__ import annotations

import json
import re

from . import csv_lines, vocabulary

GLANCE = 65536  # bytes of each end of a file
BUFFER = 4096  # a smaller file was not cut where a buffer ended


def half_a_row(form: str, start: bytes, end: bytes, killed: bool) -> int:
    """Its length, or 0. Some programs end no file with a newline, so a last line is whole until shown not to be."""
    before, newline, last = end.rpartition(b"\n")
    if not (newline and last):
        return 0
    if form == "jsonl":
        return 0 if _is_json(last) else len(last)
    names = re.split(r"[^\w/ .-]+", start.decode("utf-8", "replace"))
    if form != "csv" or not any(map(vocabulary.counter_rank, names)):  # then it may be no log at all
        return 0
    separator = csv_lines.separator_of(before.decode("utf-8", "replace")).encode()
    is_short = last.count(separator) < before.rpartition(b"\n")[2].count(separator)
    return len(last) if is_short or (killed and len(end) >= BUFFER) else 0


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
