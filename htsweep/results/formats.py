"""Format a table as CSV, JSON, Markdown or LaTeX, with the user's text escaped."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from htsweep import params
from htsweep.results import latex
from htsweep.results.statistics import Estimate
from htsweep.results.table import Score, Table


def number(value: float, scale: float | None = None) -> str:
    """Format a number with the decimals of three significant digits of `scale`. The integer part is kept whole."""
    scale = abs(scale or value)
    if not math.isfinite(value) or (scale and not 1e-4 <= scale < 1e9):
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(scale))) if scale else 0
    return f"{round(value, decimals) + 0.0:.{decimals}f}"  # adding 0.0 avoids "-0.0"


def cell(value: Any) -> str:
    if isinstance(value, Score):
        text = "-" if math.isnan(value.estimate.value) else _with_interval(value.estimate, value.scale)
        return f"{text} ({value.survivors})" if value.survivors else text
    if isinstance(value, Estimate):
        return _with_interval(value)
    if not isinstance(value, float):
        return params.show(value)
    if value.is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    return number(value)


def _with_interval(estimate: Estimate, scale: float | None = None) -> str:
    """Format "value [low, high]". A narrow interval gets more digits, so that its ends differ."""
    if math.isnan(estimate.low):
        return number(estimate.value, scale and min(scale, 10 * abs(estimate.value) or scale))  # two digits at least
    size, width = max(map(abs, estimate)), estimate.high - estimate.low
    if scale is None:
        scale = max(min(size, 10 * width), size / 1000) if width > 0 else size
    value, low, high = (number(part, scale) for part in estimate)
    return f"{value} [{low}, {high}]"


def worded(
    table: Table, as_text: Callable[[str], str] = str, marked: Callable[[Any, str], str] | None = None
) -> list[list[str]]:
    """Return the header and the rows as text. `marked` decorates a cell, given its value and its text."""
    count = len(table.labels)
    lines = [list(map(as_text, table.headings))]
    for row in table.labelled():
        labels = [as_text(params.show(value)) for value in row[:count]]
        numbers = [marked(value, as_text(cell(value))) if marked else as_text(cell(value)) for value in row[count:]]
        lines.append(labels + numbers)
    return lines


def is_best(value: Any) -> bool:
    return isinstance(value, Score) and bool(value.best)


def starred(value: Any, text: str) -> str:
    """Put a star before the best score, for plain text that has no bold."""
    return f"*{text}" if is_best(value) else text


def plain(table: Table) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows at full precision, with a separate column for each part of a cell."""
    rows = [list(map(_parts, row)) for row in table.labelled()]
    names = [*table.labels, *table.columns]
    column_suffixes = [list(max((row[index] for row in rows), key=len, default=[""])) for index in range(len(names))]
    header = [name + suffix for name, suffixes in zip(names, column_suffixes) for suffix in suffixes]
    for index in range(len(table.labels)):
        if header[index] in header[index + 1 :]:  # a parameter that is named like one of our columns
            header[index] = f"--{header[index]}"
    return header, [
        [parts.get(suffix) for parts, suffixes in zip(row, column_suffixes) for suffix in suffixes] for row in rows
    ]


def _parts(value: Any) -> dict[str, Any]:
    """Return the parts of a cell, keyed by the suffix that each adds to the column's name."""
    if isinstance(value, Score):
        parts = _parts(value.estimate) | ({} if value.best is None else {"_best": value.best})
        return parts | ({"_survivors": value.survivors} if value.survivors else {})
    parts = dict(zip(("", "_low", "_high"), value)) if isinstance(value, Estimate) else {"": value}
    return {end: None if isinstance(part, float) and not math.isfinite(part) else part for end, part in parts.items()}


def spreadsheet(rows: Iterable[Sequence[Any]]) -> str:
    """Return CSV text. Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def safe(value: Any) -> Any:
        text = params.show(value) if isinstance(value, (tuple, bool)) else value
        return "'" + text if isinstance(text, str) and re.match(r"\s*[=+@-]|[\t\r]", text) else text

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(safe, row) for row in rows)
    return stream.getvalue()


def _csv(table: Table) -> str:
    header, rows = plain(table)
    return spreadsheet([header, *rows])


def _json(table: Table) -> str:
    header, rows = plain(table)
    document = {
        "caption": table.caption,
        "read": table.reading,
        "notes": table.notes,
        "rows": [dict(zip(header, row)) for row in rows],
    }
    return json.dumps(document | ({"provenance": table.provenance} if table.provenance else {})) + "\n"


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        text = " ".join(text.split())
        text = re.sub(r"[\\`*_|~$!#]|\](?=\()", r"\\\g<0>", text)
        return text.replace("&", "&amp;").replace("<", "&lt;")

    def bold(value: Any, text: str) -> str:
        return f"**{text}**" if is_best(value) else text

    header, *rows = (["", *row, ""] for row in worded(table, escape, bold))
    rule = ["", *["---"] * len(table.labels), *["---:"] * len(table.columns), ""]
    body = "\n".join(" | ".join(row).strip() for row in (header, rule, *rows))
    comment = [f"<!-- {table.provenance} -->"] if table.provenance else []
    return "\n\n".join([escape(table.caption), body, *map(escape, table.remarks), *comment]) + "\n"


def _latex(table: Table) -> str:
    def marked(value: Any, text: str) -> str:
        return latex.score(text, is_best(value)) if isinstance(value, (Score, Estimate, float)) else text

    comments = [table.caption, *table.remarks]
    text = latex.tabular(worded(table, latex.escape, marked), len(table.labels), comments)
    return f"% {table.provenance}\n{text}" if table.provenance else text


FORMATS: dict[str, Callable[[Table], str]] = {"csv": _csv, "json": _json, "markdown": _markdown, "latex": _latex}
