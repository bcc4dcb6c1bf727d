"""A .txt or .log file, which is read only if it starts like a table or like JSON lines. Most are neither."""

from __future__ import annotations

import csv
import io
from typing import IO

from htsweep.results.metric_files import cells, csv_file, json_file
from htsweep.results.sheets import MAX_BYTES, Sheet

_GLANCE = 65536
_TITLE_LINES = 2


def read(file: IO[bytes]) -> list[Sheet]:
    start = file.read(_GLANCE)
    whole_lines = start if len(start) < _GLANCE else start[: start.rfind(b"\n") + 1]
    if start.lstrip().startswith(b'{"'):
        reader = json_file.read
    elif _is_table(whole_lines.decode("utf-8-sig", "replace")):
        reader = csv_file.read
    else:
        return []
    data = start + file.read(MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise ValueError(f"over the limit of {MAX_BYTES >> 20} MB")
    return reader(io.BytesIO(data))


def _is_table(text: str) -> bool:
    """A line of names, near the top, and under it only lines as wide that are mostly numbers. Or a number a line."""
    try:
        rows = [line.cells for line in csv_file.split(text)[:20]]
    except csv.Error:
        return False
    numeric = [2 * sum(map(cells.is_number, row)) > sum(map(bool, row)) for row in rows]
    if not any(numeric[: _TITLE_LINES + 2]):
        return False
    first = numeric.index(True)
    if first == 0:
        return all(numeric) and all(len(row) == 1 for row in rows)
    header, below = rows[first - 1], rows[first:-1] or rows[first:]
    is_header = len(header) > 1 and not any(map(cells.is_number, header))
    return is_header and all(abs(len(row) - len(header)) <= 1 for row in below)
