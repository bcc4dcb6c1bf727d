"""A table as CSV, JSON, Markdown or LaTeX. In each, a user's text stays text."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from htsweep import params
from htsweep.results.statistics import Estimate
from htsweep.results.tables import Table

_LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX |= {"<": "textless", ">": "textgreater", "|": "textbar"}


def number(value: float, scale: float | None = None) -> str:
    """Rounded to three significant digits of `scale`, but never short of its whole part."""
    scale = abs(scale or value)
    if not math.isfinite(value) or (scale and not 1e-4 <= scale < 1e9):
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(scale))) if scale else 0
    return f"{value:.{decimals}f}"


def cell(value: Any) -> str:
    if isinstance(value, Estimate):
        return _with_interval(value)
    if not isinstance(value, float):
        return params.show(value)
    if value.is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    return number(value)


def _with_interval(estimate: Estimate) -> str:
    """A narrow interval gets more digits, so that its ends differ."""
    if math.isnan(estimate.low):
        return number(estimate.value)
    size = max(map(abs, estimate))
    if estimate.high > estimate.low:
        width = estimate.high - estimate.low
        scale = max(min(size, 10 * width), size / 1000)
    else:
        scale = size
    value, low, high = (number(part, scale) for part in estimate)
    return f"{value} [{low}, {high}]"


def worded(table: Table) -> list[list[str]]:
    """The header and the rows, as a reader sees them."""
    count = len(table.labels)
    rows = [[*map(params.show, row[:count]), *map(cell, row[count:])] for row in table.rows]
    return [[*table.labels, *table.columns], *rows]


def plain(table: Table) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows at full precision, each interval in columns of its own."""
    wide = {index for row in table.rows for index, value in enumerate(row) if isinstance(value, Estimate)}
    return _plain_header(table, wide), [_plain_row(row, wide) for row in table.rows]


def _plain_header(table: Table, wide: set[int]) -> list[str]:
    header = []
    for index, name in enumerate([*table.labels, *table.columns]):
        header.append(name)
        if index in wide:
            header += [f"{name}_low", f"{name}_high"]
    for index in range(len(table.labels)):
        if header[index] in header[index + 1 :]:  # a parameter that is named like one of our columns
            header[index] = f"--{header[index]}"
    return header


def _plain_row(row: list[Any], wide: set[int]) -> list[Any]:
    cells: list[Any] = []
    for index, value in enumerate(row):
        if index in wide:
            cells += value or [None, None, None]
        else:
            cells.append(value)
    return [None if isinstance(value, float) and not math.isfinite(value) else value for value in cells]


def spreadsheet(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which text that a spreadsheet would run as a formula has an apostrophe in front."""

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
    return json.dumps(document) + "\n"


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        text = " ".join(text.split())
        text = re.sub(r"[\\`*_|~$!#]|\](?=\()", r"\\\g<0>", text)
        return text.replace("&", "&amp;").replace("<", "&lt;")

    header, *rows = (["", *map(escape, row), ""] for row in worded(table))
    rule = ["", *["---"] * len(table.labels), *["---:"] * len(table.columns), ""]
    body = "\n".join(" | ".join(row).strip() for row in (header, rule, *rows))
    return "\n\n".join([escape(table.caption), body, *map(escape, table.remarks)]) + "\n"


def _latex(table: Table) -> str:
    def escape(text: str) -> str:
        text = " ".join(text.split())
        text = re.sub(r"[\\~^<>|&%$#_{}]", lambda m: f"\\{_LATEX[m[0]]}{{}}" if m[0] in _LATEX else f"\\{m[0]}", text)
        text = text.replace("--", "-{}-")
        if text.startswith(("[", "*")):  # which \\ would take for its own
            return "{}" + text
        return text

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in worded(table))
    lines = [f"% {escape(line)}" for line in (table.caption, *table.remarks, "Needs the booktabs package.")]
    alignment = "l" * len(table.labels) + "r" * len(table.columns)
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


FORMATS: dict[str, Callable[[Table], str]] = {"csv": _csv, "json": _json, "markdown": _markdown, "latex": _latex}
