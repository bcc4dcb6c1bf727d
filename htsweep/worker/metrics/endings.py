"""Detect a truncated last row, which would be read as a wrong number or would corrupt the next row."""

from __future__ import annotations

import json
import re

from . import csv_lines, vocabulary

EDGE_BYTES = 65536  # bytes to read from each end of a file
WRITE_BUFFER = 4096  # a smaller file cannot have been cut at the end of a write buffer


def truncated_row_length(file_format: str, start: bytes, end: bytes, killed: bool) -> int:
    """Return the length of a truncated last row, or 0. `start` and `end` are the first and last bytes of the file.

    Some programs never end a file with a newline, so a last line counts as complete unless shown otherwise.
    """
    before, newline, last = end.rpartition(b"\n")
    if not (newline and last):
        return 0
    if file_format == "jsonl":
        return 0 if _is_json(last) else len(last)
    names = re.split(r"[^\w/ .-]+", start.decode("utf-8", "replace"))
    # without a step column it may not be a log
    if file_format != "csv" or not any(map(vocabulary.counter_rank, names)):
        return 0
    separator = csv_lines.detect_separator(before.decode("utf-8", "replace")).encode()
    is_short = last.count(separator) < before.rpartition(b"\n")[2].count(separator)
    return len(last) if is_short or (killed and len(end) >= WRITE_BUFFER) else 0


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
