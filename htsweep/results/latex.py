"""Write text and tables that pdfLaTeX compiles with only the booktabs package."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_LATEX_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
_LATEX_SYMBOLS = {
    "\u2212": "-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "∆": r"\Delta",
}
_LATEX_SYMBOLS |= {"ϵ": r"\epsilon", "ϕ": r"\phi", "\u2113": r"\ell", "∇": r"\nabla", "\u03bf": "o", "ς": r"\varsigma"}
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΦΨΩ"  # the other Greek capitals look like Latin ones, and have no command


def escape_latex(text: str) -> str:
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


def format_latex_score(text: str, bold: bool) -> str:
    """Format a score for LaTeX, with its interval in smaller type."""
    value, _, interval = re.sub(r"(?<!e)-", "$-$", text).partition(" ")
    value = rf"\textbf{{{value}}}" if bold else value
    return rf"{value} {{\scriptsize {interval}}}" if interval else value


def format_tabular(rows: list[list[str]], labels: int, comments: Iterable[str]) -> str:
    """Return a LaTeX `tabular`. The first row is the header, and the first `labels` columns are left-aligned."""
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    alignment = "l" * labels + "r" * (len(rows[0]) - labels)
    lines = [f"% {escape_latex(line)}" for line in (*comments, "Needs the booktabs package.")]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
