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
    return f"{value:.{max(0, 2 - math.floor(math.log10(scale))) if scale else 0}f}"


def cell(value: Any) -> str:
    if isinstance(value, Estimate):
        if math.isnan(value.low):
            return number(value.value)
        size = max(map(abs, value))
        scale = max(min(size, 10 * (value.high - value.low)), size / 1000) if value.high > value.low else size
        return "{} [{}, {}]".format(*(number(part, scale) for part in value))
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else number(value)
    return params.show(value)


def worded(table: Table) -> list[list[str]]:
    """The header and the rows, as a reader sees them."""
    count = len(table.labels)
    return [
        [*table.labels, *table.columns],
        *([*map(params.show, r[:count]), *map(cell, r[count:])] for r in table.rows),
    ]


def plain(table: Table) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows at full precision, each interval in columns of its own."""
    names = [*table.labels, *table.columns]
    wide = {index for row in table.rows for index, value in enumerate(row) if isinstance(value, Estimate)}
    header = [name + end for i, name in enumerate(names) for end in (("", "_low", "_high") if i in wide else ("",))]
    header = [
        f"--{name}" if i < len(table.labels) and name in header[i + 1 :] else name for i, name in enumerate(header)
    ]
    rows = [
        [p for i, value in enumerate(row) for p in ((value or [None] * 3) if i in wide else [value])]
        for row in table.rows
    ]
    return header, [[None if isinstance(p, float) and not math.isfinite(p) else p for p in row] for row in rows]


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
    document = {"caption": table.caption, "notes": table.notes, "rows": [dict(zip(header, row)) for row in rows]}
    return json.dumps(document) + "\n"


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return (
            re.sub(r"[\\`*_|~$!#]|\](?=\()", r"\\\g<0>", " ".join(text.split()))
            .replace("&", "&amp;")
            .replace("<", "&lt;")
        )

    header, *rows = (["", *map(escape, row), ""] for row in worded(table))
    rule = ["", *["---"] * len(table.labels), *["---:"] * len(table.columns), ""]
    body = "\n".join(" | ".join(row).strip() for row in (header, rule, *rows))
    return "\n\n".join([escape(table.caption), body, *map(escape, table.notes)]) + "\n"


def _latex(table: Table) -> str:
    def escape(text: str) -> str:
        text = " ".join(text.split())
        text = re.sub(r"[\\~^<>|&%$#_{}]", lambda m: f"\\{_LATEX[m[0]]}{{}}" if m[0] in _LATEX else f"\\{m[0]}", text)
        return "{}" * text.startswith(("[", "*")) + text.replace("--", "-{}-")  # which \\ would take for its own

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in worded(table))
    lines = [f"% {escape(line)}" for line in (table.caption, *table.notes, "Needs the booktabs package.")]
    lines += [rf"\begin{{tabular}}{{{'l' * len(table.labels)}{'r' * len(table.columns)}}}", r"\toprule", header]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


FORMATS: dict[str, Callable[[Table], str]] = {"csv": _csv, "json": _json, "markdown": _markdown, "latex": _latex}
