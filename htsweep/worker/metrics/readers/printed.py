"""Read what a program printed: lines such as `step 10 loss: 0.3 val_acc=0.9`, or the matches of the user's pattern."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from ...logs import GAP_NOTICE
from .. import cells, name_heuristics
from ..name_heuristics import counter_rank
from .base import LineReader, Reader, ReadOptions, decode

_STYLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|\x08+")
# A number that is no part of a name, a time, a date or a version. It may be a fraction, or have a unit.
_NUMBER = re.compile(
    r"""(?<![\w.@/+-]) ( [-+]? (?: (?:\d{1,3}(?:,\d{3})+ | \d+) (?:\.\d*)? | \.\d+ ) (?:e[-+]?\d+)? | -?nan | -?inf )
    (?:\ ?/\ ?(\d+(?:,\d{3})*))? ([a-z]{0,3}) (?![a-z_\d] | [:.-]\d)""",
    re.X | re.I,
)
_NAME = re.compile(
    r"""((?:[^\W\d_][\w/.@-]*\ ){0,2} [^\W\d_][\w/.@-]*) (?:\ ?\(%\))? ['"]? \s* ([:=|\u2502]?) \s*
    (?:(?:tensor|array|np\.float\d+)\()? [\[('"]* \s* $""",
    re.X,
)
_LOG_LEVEL = re.compile(r"\b(INFO|DEBUG|WARNING)\b")
_SECTION = re.compile(r"\| (\S+/) +\| +\|")  # a heading in the table that Stable-Baselines3 prints
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6}
_MAX_LINE = 4096


def _clean(lines: bytes) -> str:
    return _STYLE.sub("", decode(lines).replace("\r\n", "\n"))


def _check_gap(reader: Reader, lines: bytes) -> None:
    if GAP_NOTICE in lines:
        reader.errors["gap"] = "the middle of the log, which was cut to fit max_log"


@lru_cache(maxsize=4096)
def _parse_label(text: str) -> tuple[str, str]:
    """Return the role word in the text before a number, and the number's name. Each may be empty."""
    roles = [word for word in re.split(r"[\s:,|\[\]()]+", text) if name_heuristics.is_role_word(word)]
    role, match = "".join(roles[-1:]).lower(), _NAME.search(_LOG_LEVEL.sub("|", text[-120:]))
    words = [word for word in match[1].split() if not name_heuristics.is_role_word(word)] if match else []
    if not (match and words):
        return role, ""
    if counter_rank(words[-1]) and not name_heuristics.is_score_name("_".join(words)):
        is_one_name = words[1:] and counter_rank("_".join(words[-2:]))
        return role, "_".join(words[-2:] if is_one_name else words[-1:])
    return role, "_".join(words) if match[2] or name_heuristics.is_score_name(words[-1]) else ""


def _parse_line(line: str) -> dict[str, float]:
    """Return the named numbers of a line. A word such as `val` holds for the names after it."""
    row: dict[str, float] = {}
    role, end = "", 0
    for match in _NUMBER.finditer(line):
        new_role, name = _parse_label(line[end : match.start()])
        role, end = new_role or role, match.end()
        if not name:
            continue
        value = float(match[1].replace(",", "")) * _MULTIPLES.get(match[3], 1)
        if not counter_rank(name):
            name = f"{role}/{name}" if role and not name_heuristics.guess_role(name) else name
            value /= float((match[2] or "1").replace(",", "")) or 1  # as in "accuracy: 9833/10000"
        row[f"{name} (2)" if name in row else name] = value
    return row


class PrintedReader(LineReader):
    """Reads names and numbers. A line that has no step of its own gets the last one that was printed."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.counters: dict[str, float] = {}
        self.section = ""
        self.box: dict[str, float] = {}

    def read_lines(self, lines: bytes) -> None:
        _check_gap(self, lines)
        self.table.add_rows(self._parse(_clean(lines)))
        names = self.table.numbers
        repeated = [name for name in names if len(names[name].rows) > 1]
        has_curves = any(map(counter_rank, repeated)) and not all(map(counter_rank, repeated))
        self.tables = [self.table] if has_curves or any(map(name_heuristics.is_score_name, names)) else []

    def _parse(self, text: str) -> Iterator[dict[str, float]]:
        for line in text.split("\n"):
            line = line.rstrip().rpartition("\r")[2][:_MAX_LINE]  # a progress bar's last state
            row = _parse_line(line)
            if line.startswith("| ") and line.count("|") == 3:  # the lines of such a table are one row
                heading = _SECTION.match(line)
                self.section = heading[1] if heading else self.section
                self.box.update((self.section + name, value) for name, value in row.items())
                continue
            if self.box:
                yield self.box
                self.section, self.box = "", {}
            counters = {name: row[name] for name in row if counter_rank(name)}
            self.counters.update((name, row[name]) for name in counters if not name_heuristics.is_amount(name))
            if len(row) > len(counters) and (counters or any(map(name_heuristics.is_score_name, row))):
                yield {**self.counters, **row}


class PatternReader(LineReader):
    """Reads a row from each match of a pattern, which has the group `value` and may have the group `step`."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.tables, self.decimal_marks = [], [".", ","]
        self.unmatched = ""  # the last lines, since a pattern may span several

    def read_lines(self, lines: bytes) -> None:
        _check_gap(self, lines)
        text = self.unmatched + _clean(lines)
        matches = list(re.finditer(self.options.pattern, text, re.M))
        self.unmatched = text[max(matches[-1].end() if matches else 0, len(text) - _MAX_LINE) :].partition("\n")[2]
        if not matches:
            return
        names = {"value": self.options.name, "step": "step"}
        columns = {names[group]: [(m[group] or "").rstrip(",;:|") for m in matches] for group in matches[0].groupdict()}
        parsed = cells.parse_columns(columns, self.decimal_marks)
        self.table.step = "step" if len(columns) > 1 else ""
        self.table.add_rows(
            {name: parsed[name][cell] for name, cell in zip(columns, row)} for row in zip(*columns.values())
        )
        for name, words in self.table.texts.items():
            if name not in self.table.numbers:
                group = "value" if name == self.options.name else "step"
                raise ValueError(f"the pattern's {group} is {words.values[0]!r}, which is not a number")
        self.tables = [self.table]
