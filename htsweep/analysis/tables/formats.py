"""Format a table as CSV, JSON, Markdown or LaTeX, with the user's text escaped.

The LaTeX compiles with pdfLaTeX and needs only the booktabs package.
"""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from htsweep.analysis.stats.estimates import Estimate
from htsweep.analysis.tables.table import ScoreCell, Table
from htsweep.model import parameters

_MAX_METRIC_COLUMNS = 8
_LATEX_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_LATEX_SYMBOLS = {"\u2212": "-", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty"}
_LATEX_SYMBOLS |= {"∆": r"\Delta", "∇": r"\nabla", "ϵ": r"\epsilon", "ϕ": r"\phi", "ς": r"\varsigma"}
_LATEX_SYMBOLS |= {"\u2113": r"\ell", "\u03bf": "o"}
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΦΨΩ"  # the other Greek capitals look like Latin ones, and have no command


def format_number(value: float, scale: float | None = None) -> str:
    """Format a number with the decimals of three significant digits of `scale`. The integer part is kept whole."""
    scale = abs(scale or value)
    if not math.isfinite(value) or (scale and not 1e-4 <= scale < 1e9):
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(scale))) if scale else 0
    return f"{round(value, decimals) + 0.0:.{decimals}f}"  # adding 0.0 avoids "-0.0"


def format_cell(value: Any) -> str:
    if isinstance(value, ScoreCell):
        text = "-" if math.isnan(value.estimate.value) else _format_estimate(value.estimate, value.scale)
        return f"{text} ({value.survivors})" if value.survivors else text
    if isinstance(value, Estimate):
        return _format_estimate(value)
    if not isinstance(value, float):
        return parameters.format_value(value)
    if value.is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    return format_number(value)


def _format_estimate(estimate: Estimate, scale: float | None = None) -> str:
    """Format "value [low, high]". A narrow interval gets more digits, so that its ends differ."""
    if math.isnan(estimate.low):
        scale = scale and min(scale, 10 * abs(estimate.value) or scale)  # two digits at least
        return format_number(estimate.value, scale)
    size, width = max(map(abs, estimate)), estimate.high - estimate.low
    if scale is None:
        scale = max(min(size, 10 * width), size / 1000) if width > 0 else size
    value, low, high = (format_number(part, scale) for part in estimate)
    return f"{value} [{low}, {high}]"


class TextRows(NamedTuple):
    """A table as people read it."""

    rows: list[list[str]]  # the header comes first
    labels: int  # the number of leading columns that identify a row
    best: list[list[bool]]  # for each cell, whether it is marked as the best


def to_text_rows(
    table: Table, as_text: Callable[[str], str] = str, marked: Callable[[Any, str], str] | None = None
) -> TextRows:
    """Return the header and the rows as text. `marked` decorates a cell, given its value and its text.

    A table with many metrics and fewer rows is turned, so that each metric is a row.
    """
    table, count = table.without(table.hidden), len(table.labels)
    lines, best = [list(map(as_text, table.headings))], [[False] * len(table.headings)]
    for row in table.labelled_rows():
        labels = [as_text(parameters.format_value(value)) for value in row[:count]]
        cells = [as_text(format_cell(value)) for value in row[count:]]
        lines.append([*labels, *(map(marked, row[count:], cells) if marked else cells)])
        best.append(list(map(is_best, row)))
    metrics = {source.metric for source in table.metric_columns.values()}
    if len(metrics) <= _MAX_METRIC_COLUMNS or len(table.columns) <= len(table.rows):
        return TextRows(lines, count, best)
    header = [] if count else [["metric", *["value"] * len(table.rows)]]
    unmarked = [[False] * len(lines) for _ in header]
    return TextRows([*header, *map(list, zip(*lines))], 1, [*unmarked, *map(list, zip(*best))])


def is_best(value: Any) -> bool:
    return isinstance(value, ScoreCell) and bool(value.best)


def star_if_best(value: Any, text: str) -> str:
    """Put a star before the best score, for plain text that has no bold."""
    return f"*{text}" if is_best(value) else text


def to_value_rows(table: Table) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows at full precision, with a separate column for each part of a cell."""
    table = table.without(table.details) if table.metric_columns else table
    rows = [list(map(_split_cell, row)) for row in table.labelled_rows()]
    names, dropped = (
        [*table.labels, *table.columns],
        ("_low", "_high") if table.metric_columns and table.is_plain else (),
    )
    widest = (max((row[index] for row in rows), key=len, default=[""]) for index in range(len(names)))
    parts = [(index, end) for index, ends in enumerate(widest) for end in ends if end not in dropped]
    return _name_parts(table, parts), [[row[index].get(end) for index, end in parts] for row in rows]


def _name_parts(table: Table, parts: list[tuple[int, str]]) -> list[str]:
    """Return the header, given the column and the suffix of each part."""
    names, header = [*table.labels, *table.columns], []
    for index, end in parts:
        is_taken = end and names[index] + end in table.metric_columns  # as by a metric `price_low` beside `price`
        header.append(names[index] + end + ("_" if is_taken else ""))
    for index in range(len(table.labels)):
        if header[index] in header[index + 1 :]:  # a parameter that is named like one of our columns
            header[index] = f"--{header[index]}"
    return header


def _to_objects(table: Table) -> list[dict[str, Any]]:
    """Return the rows for JSON. With several metrics, the columns of each are under its name in `metrics`."""
    header, rows = to_value_rows(replace(table.without(table.metric_columns), metric_columns={}))
    if table.metric_columns:
        header = ["--metrics" if name == "metrics" else name for name in header]
    objects = [dict(zip(header, row)) for row in rows]
    places: dict[str, dict[str, int]] = defaultdict(dict)
    for name, (metric, column) in table.metric_columns.items():
        places[metric][column] = len(table.labels) + table.columns.index(name)
    for metric, own in places.items():
        cells = [[row[index] for index in own.values()] for row in table.rows]
        for item, values in zip(objects, _to_objects(Table("", [], list(own), cells))):
            item.setdefault("metrics", {})[metric] = values
    return objects


def _split_cell(value: Any) -> dict[str, Any]:
    """Return the parts of a cell, keyed by the suffix that each adds to the column's name."""
    if isinstance(value, ScoreCell):
        parts = _split_cell(value.estimate) | ({} if value.best is None else {"_best": value.best})
        return parts | ({"_survivors": value.survivors} if value.survivors else {})
    parts = dict(zip(("", "_low", "_high"), value)) if isinstance(value, Estimate) else {"": value}
    return {end: None if isinstance(part, float) and not math.isfinite(part) else part for end, part in parts.items()}


def to_safe_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Return CSV text. Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def safe(value: Any) -> Any:
        text = parameters.format_value(value) if isinstance(value, (tuple, bool)) else value
        return "'" + text if isinstance(text, str) and re.match(r"\s*[=+@-]|[\t\r]", text) else text

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(safe, row) for row in rows)
    return stream.getvalue()


def _to_csv(table: Table) -> str:
    header, rows = to_value_rows(table)
    return to_safe_csv([header, *rows])


def _to_json(table: Table) -> str:
    document = {"caption": table.caption, "read": table.read_line, "notes": table.notes, "rows": _to_objects(table)}
    return json.dumps(document | ({"provenance": table.provenance} if table.provenance else {})) + "\n"


def _to_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        text = " ".join(text.split())
        text = re.sub(r"[\\`*_|~$!#]|\](?=\()", r"\\\g<0>", text)
        return text.replace("&", "&amp;").replace("<", "&lt;")

    def bold(value: Any, text: str) -> str:
        return f"**{text}**" if is_best(value) else text

    cells, labels, _ = to_text_rows(table, escape, bold)
    header, *rows = (["", *row, ""] for row in cells)
    rule = ["", *["---"] * labels, *["---:"] * (len(cells[0]) - labels), ""]
    body = "\n".join(" | ".join(row).strip() for row in (header, rule, *rows))
    comment = [f"<!-- {table.provenance} -->"] if table.provenance else []
    return "\n\n".join([escape(table.caption), body, *map(escape, table.footer), *comment]) + "\n"


def _to_latex(table: Table) -> str:
    cells, labels, _ = to_text_rows(table, _escape_latex, _format_latex_cell)
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    alignment = "l" * labels + "r" * (len(cells[0]) - labels)
    lines = [f"% {table.provenance}"] if table.provenance else []
    lines += [f"% {_escape_latex(line)}" for line in (table.caption, *table.footer, "Needs the booktabs package.")]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_latex_cell(value: Any, text: str) -> str:
    """Put the best score in bold, and an interval in smaller type."""
    if not isinstance(value, (ScoreCell, Estimate, float)):
        return text
    score, _, interval = re.sub(r"(?<!e)-", "$-$", text).partition(" ")
    score = rf"\textbf{{{score}}}" if is_best(value) else score
    return rf"{score} {{\scriptsize {interval}}}" if interval else score


def _escape_latex(text: str) -> str:
    text = "".join(map(_escape_latex_char, " ".join(text.split())))
    text = re.sub(r"-(?=-)", "-{}", text)
    if text.startswith(("[", "*")):  # a preceding \\ would read these as its argument
        return "{}" + text
    return text


def _escape_latex_char(char: str) -> str:
    if char in _LATEX_COMMANDS:
        return f"\\{_LATEX_COMMANDS[char]}{{}}"
    if char in "&%$#_{}":
        return f"\\{char}"
    if char in _LATEX_SYMBOLS:
        return f"${_LATEX_SYMBOLS[char]}$"
    if "\u03b1" <= char <= "ω" or char in _GREEK_CAPITALS:
        letter = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{letter.title() if char.isupper() else letter}$"
    return char


FORMATTERS = {"csv": _to_csv, "json": _to_json, "markdown": _to_markdown, "latex": _to_latex}
