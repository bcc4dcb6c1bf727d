"""What a program printed, read by the user's own pattern."""

from __future__ import annotations

import re
from typing import IO

from htsweep.results.metric_files import cells
from htsweep.results.sheets import Sheet
from htsweep.worker.logs import GAP

_STYLE = re.compile(r"\x1b\[[\d;]*m")


def read(file: IO[bytes], name: str, pattern: str) -> list[Sheet]:
    """Each match is a row. The pattern has a group `value`, and may have `step`."""
    data = file.read()
    text = _STYLE.sub("", data.decode("utf-8", "replace").replace("\r\n", "\n"))
    found = [match.groupdict("") for match in re.finditer(pattern, text, re.M)]
    if not found:
        return []
    groups = {name: "value", **({"step": "step"} if "step" in found[0] else {})}
    sheet = cells.sheet({column: [row[group].rstrip(",;:|") for row in found] for column, group in groups.items()})
    if worded := next(iter(sheet.texts), None):
        raise ValueError(f"the pattern's {groups[worded]} is {sheet.texts[worded][0]!r}, which is no number")
    if "step" in groups:
        sheet.own_step = "step", sheet.numbers.pop("step").dense(sheet.length)
    if GAP in data:
        sheet.faults.append("its middle, which was over max_log")
    return [sheet]
