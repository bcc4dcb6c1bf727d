"""A .txt or .log file, which is read only if it starts like a table or like JSON lines. Most are neither."""

from __future__ import annotations

import csv
import io
from typing import IO

from htsweep.results.metric_files import cells, csv_file, json_file
from htsweep.results.sheets import MAX_BYTES, Sheet

_GLANCE = 65536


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
    """A line of names, near the top, and under it only lines as wide that are mostly numbers."""
    try:
        rows = [[cell for cell in line.cells if cell.strip()] for line in csv_file.split(text)[:20]]
        widths = [len(line.cells) for line in csv_file.split(text)[:20]]
    except csv.Error:
        return False
    numeric = [2 * sum(map(cells.is_number, row)) > len(row) for row in rows]
    first = numeric.index(True) if any(numeric) else 0
    if not 0 < first <= 3 or any(map(cells.is_number, rows[first - 1])) or widths[first - 1] < 2:
        return False
    return all(abs(width - widths[first - 1]) <= 1 for width in widths[first:-1] or widths[first:])
