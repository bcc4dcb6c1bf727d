"""Read what a program printed: lines such as `step 10 loss: 0.3 val_acc=0.9`, or the matches of the user's pattern."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from ...logs import GAP_NOTICE
from .. import cells, name_heuristics
from ..name_heuristics import ROLES, counter_rank, is_score_name
from .base import LineReader, Reader, ReadOptions, decode

_STYLE = re.compile(r"\x1b\[[\d;]*[A-Za-z]|\x08+")
# A number that is no part of a name, a time, a date or a version. It may be a fraction, or have a unit.
_NUMBER = re.compile(
    r"""(?<![\w.@/+-]) ([-+]? (?:(?:[1-9]\d{0,2}(?:,\d{3})+ | \d+) (?:\.\d*)? | \.\d+) (?:e[-+]?\d+)? | -?nan | -?inf)
    (?:\ ?/\ ?(\d+(?:,\d{3})*))? ([a-z]{0,3}) (?![a-z_\d] | [,:./-]\d)""",
    re.X | re.I,
)
_NAME = re.compile(
    r"""(?:\b(?P<label>[^\W\d]\w*):\ +(?![\w.]+\($))? (?P<name>(?:[^\W\d_][\w/.@-]*\ ){0,3} [^\W\d_][\w/.@-]*)
    (?:\ ?\(%\))? ['"]? \s* (?P<mark>[:=|\u2502]?) \s*
    (?:(?:tensor|array|np\.float\d+)\()? [\[('"]* \s* $""",
    re.X,
)
_VALUE = r"(?i:-?(?:[\d.]*\d(?:e[-+]?\d+)?|nan\b|inf\b))"
# A text that each pattern needs, which is much faster to search for; the pattern; and its replacement.
_RESPELLINGS = (
    ("top ", r"(?i)\b(top) (?=\d\b)", r"\1"),
    ("s", rf" (is|was):? +(?={_VALUE}|tensor\()", ": "),
    ("the ", r"\b[Tt]he ", ""),
    (",", r"(?im)^(\d+) (epoch|episode|step),", r"\2 \1,"),
    ("|", rf"(?m)\b(\w+) +\| +({_VALUE}) +\| +({_VALUE})(?=[ |]*$)", r"\1: \2 \1: \3"),  # training and validation
    ("return ", r"(?m)^[ \t]+return [^\s:=].*", ""),  # source code, as in a warning or a traceback
)
_MEAN_SO_FAR = re.compile(r" +\( *[\d.e+-]+\)")  # follows the value of one batch, as in "Loss 0.41 (0.36)"
_HEADING = re.compile(r"(?i)(?:^|[-=:\]] ?)(val|valid|validation|dev|test|testing|evaluation)\W*$")  # for the next line
_SENTENCE = re.compile(r"(?:^|[-:\]] )(\w+) ((?:of|on) [^:=]*):([ \d.%]+)$")  # "Accuracy on 500 test images: 55 %"
_LIST = re.compile(r",\s*-?\d")
_LOG_LEVEL = re.compile(r"\b(INFO|DEBUG|WARNING)\b")
_SECTION = re.compile(r"\| (\S+/) +\| +\|")  # a heading in the table that Stable-Baselines3 prints
_COCO_KIND = re.compile(r"(?:IoU metric: |Evaluate annotation type \*)(\w+)")
_COCO_SCORE = re.compile(r"\((A[PR])\) @\[ IoU=0\.(\d+)(:\S+)? *\| area= *(\w+) \| maxDets= *(\d+) \]( = .*)")
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6}
_MAX_LINE = 4096


def _to_text(reader: Reader, lines: bytes) -> str:
    """Return printed lines without their colours. If lines are missing, the reader gets an error."""
    if GAP_NOTICE in lines:
        reader.errors["gap"] = "the middle of the log, which was cut to fit max_log"
    return _STYLE.sub("", decode(lines).replace("\r\n", "\n").replace("\xa0", " "))


@lru_cache(maxsize=4096)
def _parse_label(text: str) -> tuple[str, str, str]:
    """Return a role word in the text before a number, a label such as `cat:`, and the number's name, or else ""."""
    roles = [word for word in re.split(r"[\s:,|\[\]()]+|\.\.\.", text) if word.lower() in ROLES]
    role, match = "".join(roles[-1:]).lower(), _NAME.search(_LOG_LEVEL.sub("|", text[-120:]))
    words = [word for word in match["name"].split() if word.lower() not in ROLES] if match else []
    if not (match and words):
        return role, "", ""
    if counter_rank(words[-1]) and not is_score_name("_".join(words)):
        return role, "", "_".join(words[-2:] if counter_rank("_".join(words[-2:])) else words[-1:]).lower()
    ending = "_".join(words[-2:]) if name_heuristics.is_generic_name(words[-1]) else words[-1]  # as in "error rate"
    is_name = match["mark"] or is_score_name(ending) or re.fullmatch("[A-Z]{2,}", match["name"])
    return role, match["label"] or "", "_".join(words) if is_name else ""


def _parse_line(line: str, prefix: str) -> dict[str, float]:
    """Return the named numbers of a line. A word such as `val`, or a label, holds for the names after it."""
    row: dict[str, float] = {}
    end = 0
    for match in _NUMBER.finditer(line):
        before, end = line[end : match.start()], match.end()
        role, label, name = _parse_label(before)
        prefix = role or prefix or label
        if not name or (before.endswith("[") and _LIST.match(line, end)):
            continue
        value = float(match[1].replace(",", "")) * _MULTIPLES.get(match[3], 1)
        if not counter_rank(name):
            name = f"{prefix}/{name}" if prefix and not name_heuristics.guess_role(name) else name
            name += "_of_batch" if _MEAN_SO_FAR.match(line, end) and not before.rstrip().endswith(("=", ":")) else ""
            value /= float((match[2] or "1").replace(",", "")) or 1  # as in "accuracy: 9833/10000"
        row[f"{name} (2)" if name in row else name] = value
    sentence = None if any(map(is_score_name, row)) else _SENTENCE.search(line)
    if sentence and is_score_name(sentence[1]):
        return _parse_line(f"{sentence[1]}:{sentence[3]}", _parse_label(sentence[2])[0] or prefix)
    return row


def _name_coco_score(line: str, kind: str) -> str:
    """Return a line of pycocotools' summary with its score's usual name, such as AP50, or any other line as it is."""
    match = _COCO_SCORE.search(line)
    if not match:
        return line
    name, iou, is_range, area, most, value = match.groups()
    suffix = f"_{area}" if area != "all" else iou if not is_range else most if name == "AR" else ""
    return "" if "-" in value else f"val/{kind}/{name}{suffix}{value}"  # -1 means that there were no such objects


class PrintedReader(LineReader):
    """Reads names and numbers. A line that has no step of its own gets the last one that was printed."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.counters: dict[str, float] = {}
        self.heading = self.section = ""
        self.coco_kind = "coco"
        self.table.is_printed = True
        self.box: dict[str, float] = {}

    def read_lines(self, lines: bytes) -> None:
        text = _to_text(self, lines)
        lower = text.lower()
        for needed, pattern, replacement in _RESPELLINGS:
            text = re.sub(pattern, replacement, text) if needed in lower else text
        self.table.add_rows(self._parse(text))
        columns = self.table.numbers
        repeated = [name for name in columns if len(set(columns[name].values[-999:])) > 1]
        start = min((columns[name].rows[0] for name in filter(counter_rank, repeated)), default=0)
        # What is printed only before the first step is an option, or the program's own source.
        self.table.numbers = names = {name: column for name, column in columns.items() if column.rows[-1] >= start}
        has_curves = any(map(counter_rank, repeated)) and not all(map(counter_rank, repeated))
        self.tables = [self.table] if has_curves or any(map(is_score_name, names)) else []

    def _parse(self, text: str) -> Iterator[dict[str, float]]:
        for line in text.split("\n"):
            line = line.rstrip().rpartition("\r")[2][:_MAX_LINE]  # a progress bar's last state
            self.coco_kind = (_COCO_KIND.findall(line) or [self.coco_kind])[0]
            row, heading = _parse_line(_name_coco_score(line, self.coco_kind), self.heading), _HEADING.search(line)
            self.heading = heading[1].lower() if heading else "" if any(map(is_score_name, row)) else self.heading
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
            if len(row) > len(counters) and (counters or any(map(is_score_name, row))):
                yield {**self.counters, **row}


class PatternReader(LineReader):
    """Reads a row from each match of a pattern, which has the group `value` and may have the group `step`."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.tables, self.decimal_marks = [], [".", ","]
        self.unmatched = ""  # the last lines, since a pattern may span several

    def read_lines(self, lines: bytes) -> None:
        text = self.unmatched + _to_text(self, lines)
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
