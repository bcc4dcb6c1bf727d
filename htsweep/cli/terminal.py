"""Printing text, tables and JSON that read well in 80 columns and when piped.

`--help` loads this module, so it imports logging, json and pathlib only where they are used.
"""

from __future__ import annotations

import io
import itertools
import re
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

_WORD = re.compile(r"(?:\d\.\d|e-\d|[^\W_]){1,12}[\W_]?|.")  # a word or number, with the punctuation after it
_GAP = "..."
_MIN_COLUMN_WIDTH = 7  # characters of a text column
_ERASE_LINE = "\r\x1b[K"  # erases a progress bar, which is drawn again at its next step


def set_up() -> None:
    """Set up logging, stdout and signals for a command. The log goes to stderr, and shows each warning only once."""
    import logging
    import signal

    warned: set[str] = set()

    class StderrHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = strip_control_codes(record.getMessage())
            start = _ERASE_LINE if sys.stderr.isatty() else ""
            if record.levelno < logging.WARNING:
                print(start + text, file=sys.stderr)
            elif text not in warned:
                warned.add(text)
                print(f"{start}warning: {text}", file=sys.stderr)

    logger = logging.getLogger("htsweep")
    logger.handlers = [StderrHandler()]
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that local workers are stopped and cleaned up


def print_error(message: str, hint: str = "") -> None:
    print(f"error: {message}", file=sys.stderr)
    if hint:
        print(f"hint: {hint}", file=sys.stderr)


def is_terminal() -> bool:
    return sys.stdout.isatty()


def width() -> int:
    return max(shutil.get_terminal_size().columns, 40) if is_terminal() else 80


def strip_control_codes(text: str) -> str:
    """Remove colour codes and control characters, so that the text cannot control the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text))


def clip(text: str, max_width: int) -> str:
    """Shorten text to `max_width` characters by replacing its middle with dots."""
    text = strip_control_codes(text)
    if len(text) <= max_width:
        return text
    head = (max_width - 2) // 2
    tail = (max_width - 3) // 2
    return text[:head] + "..." + text[len(text) - tail :]


def wrap(text: str, indent: str = "") -> list[str]:
    text = strip_control_codes(text)
    return textwrap.wrap(text, width(), initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False)


def format_note(text: str) -> list[str]:
    """Return the lines of a note. The last line of a multi-line note is for pasting, so it is not wrapped."""
    first, *rest = text.rsplit("\n", 1)
    return [*wrap(f"note: {first}"), *(f"    {strip_control_codes(line)}" for line in rest)]


def format_table(rows: Sequence[Sequence[object]], labels: int, *, fit: bool = True) -> list[str]:
    """Return the lines of a table.

    The first `labels` columns are left-aligned text, which `fit` shortens if needed. The rest are numbers.
    """
    columns = [[strip_control_codes(str(cell)) for cell in column] for column in zip(*rows)]
    widths = [max(map(len, column)) for column in columns]
    if fit and (excess := sum(widths) + 2 * (len(widths) - 1) - width()) > 0:
        columns[:labels] = _narrow_columns(columns[:labels], excess)
        widths = [max(map(len, column)) for column in columns]
    return [_format_row(row, widths, labels) for row in zip(*columns)]


def format_split_table(rows: Sequence[Sequence[str]], labels: int) -> list[str]:
    """Return the lines of a table. If it is too wide, split its number columns over several tables."""
    single_table = format_table(rows, labels)
    widths = [max(map(len, column)) + 2 for column in zip(*rows)]
    available = width() + 2 - sum(widths[:labels])
    if max(map(len, single_table)) <= width() or max(widths[labels:], default=available) >= available:
        return single_table
    parts: list[list[int]] = [[]]
    for index in range(labels, len(widths)):
        if sum(widths[column] for column in (*parts[-1], index)) > available:
            parts.append([])
        parts[-1].append(index)
    lines = []
    for part in parts:
        lines += ["", *format_table([[*row[:labels], *(row[index] for index in part)] for row in rows], labels)]
    return lines[1:]


class _ColumnShortener:
    """A shortener for the values of one column. It keeps the words in which the values differ."""

    def __init__(self, values: Iterable[str]) -> None:
        self._words = {value: _WORD.findall(value) for value in values}
        following: dict[str, set[str]] = defaultdict(set)  # the words that follow each prefix
        for words in self._words.values():
            for prefix, word in zip(_prefixes(words), [*words, ""]):
                following[prefix].add(word)
        self._distinguishing: dict[str, set[int]] = {}  # the indexes of the words at which a value departs from others
        for value, words in self._words.items():
            forks = [index for index, prefix in enumerate(_prefixes(words)) if len(following[prefix]) > 1]
            self._distinguishing[value] = {min(index, len(words) - 1) for index in forks}
        shortest_forms = (self._keep_words(value, kept) for value, kept in self._distinguishing.items())
        self.min_width = max(map(len, shortest_forms), default=0)

    def shorten(self, value: str, max_width: int) -> str:
        """Shorten a value to `max_width`, keeping its distinguishing words and as many neighbours as fit."""
        if len(value) <= max_width:
            return value
        kept, count = self._distinguishing[value], len(self._words[value])
        anchors = kept or {count}
        # The nearest words come first. The 0.1 breaks ties in favour of the word after an anchor.
        for index in sorted(range(count), key=lambda index: min(abs(index - 0.1 - anchor) for anchor in anchors)):
            is_adjacent = not {index - 1, index + 1}.isdisjoint(kept | anchors)
            if is_adjacent and len(self._keep_words(value, kept | {index})) <= max_width:
                kept = kept | {index}
        return self._keep_words(value, kept) if kept else _GAP + value[len(_GAP) - max_width :]

    def _keep_words(self, value: str, kept: Collection[int]) -> str:
        """Return the value with only the words at the indexes in `kept`, and dots for the others."""
        parts = []
        for is_kept, span in itertools.groupby(enumerate(self._words[value]), lambda pair: pair[0] in kept):
            text = "".join(word for _, word in span)
            parts.append(text if is_kept or len(text) <= len(_GAP) else _GAP)
        return "".join(parts)


def _prefixes(words: list[str]) -> Iterable[str]:
    return itertools.accumulate(words, initial="")


def _narrow_columns(columns: list[list[str]], excess: int) -> list[list[str]]:
    """Narrow the widest columns by up to `excess` characters in total, while keeping their values distinct."""
    shorteners = [_ColumnShortener(column[1:]) for column in columns]
    widths = [max(map(len, column)) for column in columns]
    min_widths = [max(shortener.min_width, _MIN_COLUMN_WIDTH) for shortener in shorteners]
    for _ in range(excess):
        if shrinkable := [index for index in range(len(columns)) if widths[index] > min_widths[index]]:
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return [
        [clip(heading, column_width), *(shortener.shorten(cell, column_width) for cell in cells)]
        for (heading, *cells), shortener, column_width in zip(columns, shorteners, widths)
    ]


def _format_row(row: Sequence[str], widths: list[int], labels: int) -> str:
    texts = [cell.ljust(column_width) for cell, column_width in zip(row[:labels], widths)]
    numbers = [cell.rjust(column_width) for cell, column_width in zip(row[labels:], widths[labels:])]
    return "  ".join(texts + numbers).rstrip()


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(line + "\n" for line in lines))


def write_output(text: str, file: str | None, provenance: str = "") -> None:
    if file:
        from pathlib import Path

        from htsweep.config.project import Project
        from htsweep.staging import output_provenance
        from htsweep.util.files import write_text

        write_text(Path(file), text)
        output_provenance.record_file(Project.find(), Path(file), provenance)
        print(f"wrote {file}")
    else:
        print(text, end="")


def print_json(head: Mapping[str, Any], name: str, rows: Iterable[Any]) -> None:
    """Print one JSON object: the keys of `head`, and then `rows` under `name`, written one row at a time."""
    import json

    opening = json.dumps(head).removesuffix("}")
    if head:
        opening += ", "
    sys.stdout.write(f'{opening}"{name}": [')
    separator = ""
    for row in rows:
        sys.stdout.write(separator + json.dumps(row))
        separator = ", "
    print("]}")
