"""Read .txt and .log files, and read a metric from printed output with the user's pattern."""

from __future__ import annotations

import io
from typing import IO

from htsweep.metrics.raw_table import MAX_BYTES, RawTable
from htsweep.metrics.readers import csv_file, json_file, parse_numbers
from htsweep.worker.logs import GAP_NOTICE
from htsweep.worker.metrics.parse_text import find_printed, looks_like_table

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


def read_printed(file: IO[bytes], name: str, pattern: str) -> list[RawTable]:
    """Read one row from each match of a pattern, which has a group `value` and may have a group `step`."""
    data = file.read()
    matches = find_printed(pattern, data)
    if not matches:
        return []
    groups = {name: "value", **({"step": "step"} if "step" in matches[0] else {})}
    table = parse_numbers.parse_table({column: [row[group] for row in matches] for column, group in groups.items()})
    if text_column := next(iter(table.texts), None):
        cell = table.texts[text_column][0]
        raise ValueError(f"the pattern's {groups[text_column]} is {cell!r}, which is not a number")
    if "step" in groups:
        table.own_step = "step", table.numbers.pop("step").to_dense(table.length)
    if GAP_NOTICE in data:
        table.errors.append("the middle of the log, which was cut to fit max_log")
    return [table]
