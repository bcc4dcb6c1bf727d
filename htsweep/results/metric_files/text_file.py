"""Read .txt and .log files."""

from __future__ import annotations

import io
from typing import IO

from htsweep.results.metric_files import csv_file, json_file
from htsweep.results.sheets import MAX_BYTES, RawTable
from htsweep.worker.metrics.csv_lines import looks_like_table

_SNIFF_BYTES = 65536


def read(file: IO[bytes]) -> list[RawTable]:
    """Read a text file if it starts like a table or like JSON lines. Most text files are neither."""
    start = file.read(_SNIFF_BYTES)
    whole_lines = start if len(start) < _SNIFF_BYTES else start[: start.rfind(b"\n") + 1]
    if start.lstrip().startswith(b'{"'):
        reader = json_file.read
    elif looks_like_table(whole_lines.decode("utf-8-sig", "replace")):
        reader = csv_file.read
    else:
        return []
    data = start + file.read(MAX_BYTES)
    if len(data) > MAX_BYTES:
        raise ValueError(f"over the limit of {MAX_BYTES >> 20} MB")
    return reader(io.BytesIO(data))
