"""Write text and tables that pdfLaTeX compiles with only the booktabs package."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_NAMED = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_NAMED |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_SYMBOLS = {"\u2212": "-", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "∆": r"\Delta"}
_SYMBOLS |= {"ϵ": r"\epsilon", "ϕ": r"\phi", "\u2113": r"\ell", "∇": r"\nabla", "\u03bf": "o", "ς": r"\varsigma"}
_CAPITALS = "ΓΔΘΛΞΠΣΦΨΩ"  # the other Greek capitals look like Latin ones, and have no command


def escape(text: str) -> str:
    text = "".join(map(_character, " ".join(text.split())))
    text = re.sub(r"-(?=-)", "-{}", text)
    if text.startswith(("[", "*")):  # a preceding \\ would read these as its argument
        return "{}" + text
    return text


def _character(char: str) -> str:
    if char in _NAMED:
        return f"\\{_NAMED[char]}{{}}"
    if char in "&%$#_{}":
        return f"\\{char}"
    if char in _SYMBOLS:
        return f"${_SYMBOLS[char]}$"
    if "\u03b1" <= char <= "ω" or char in _CAPITALS:
        letter = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{letter.title() if char.isupper() else letter}$"
    return char


def score(text: str, bold: bool) -> str:
    """Format a score for LaTeX, with its interval in smaller type."""
    value, _, interval = re.sub(r"(?<!e)-", "$-$", text).partition(" ")
    value = rf"\textbf{{{value}}}" if bold else value
    return rf"{value} {{\scriptsize {interval}}}" if interval else value


def tabular(rows: list[list[str]], labels: int, comments: Iterable[str]) -> str:
    """Return a LaTeX `tabular`. The first row is the header, and the first `labels` columns are left-aligned."""
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    alignment = "l" * labels + "r" * (len(rows[0]) - labels)
    lines = [f"% {escape(line)}" for line in (*comments, "Needs the booktabs package.")]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
