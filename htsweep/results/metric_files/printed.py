"""Read a metric from printed output with the user's pattern."""

from __future__ import annotations

import re
from typing import IO

from htsweep.results.metric_files import cells
from htsweep.results.sheets import RawTable
from htsweep.worker.logs import GAP_NOTICE

_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")


def read_printed(file: IO[bytes], name: str, pattern: str) -> list[RawTable]:
    """Read one row from each match of a pattern, which has a group `value` and may have a group `step`."""
    data = file.read()
    text = _ANSI_STYLE.sub("", data.decode("utf-8", "replace").replace("\r\n", "\n"))
    matches = [match.groupdict("") for match in re.finditer(pattern, text, re.M)]
    if not matches:
        return []
    groups = {name: "value", **({"step": "step"} if "step" in matches[0] else {})}
    table = cells.parse_table(
        {column: [row[group].rstrip(",;:|") for row in matches] for column, group in groups.items()}
    )
    if text_column := next(iter(table.texts), None):
        raise ValueError(
            f"the pattern's {groups[text_column]} is {table.texts[text_column][0]!r}, which is not a number"
        )
    if "step" in groups:
        table.own_step = "step", table.numbers.pop("step").to_dense(table.length)
    if GAP_NOTICE in data:
        table.errors.append("the middle of the log, which was cut to fit max_log")
    return [table]
