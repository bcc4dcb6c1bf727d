"""Plain text that reads well in 80 columns and when piped."""

from __future__ import annotations

import io
import json
import logging
import re
import shutil
import signal
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsweep.cli.shortening import Shortening
from htsweep.files import write_text

_NARROWEST = 7  # a column of text
_OVER_A_BAR = "\r\x1b[K"  # empties the line; a bar is drawn again at its next step


class _Notes(logging.Handler):
    """One command gives a warning once, though several of its steps may come upon the cause."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = clean(record.getMessage())
        start = _OVER_A_BAR if sys.stderr.isatty() else ""
        if record.levelno < logging.WARNING:
            print(start + text, file=sys.stderr)
        elif text not in self.warned:
            self.warned.add(text)
            print(f"{start}warning: {text}", file=sys.stderr)


def set_up() -> None:
    logger = logging.getLogger("htsweep")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that local workers are ended and cleaned up


def error(message: str, hint: str = "") -> None:
    print(f"error: {message}", file=sys.stderr)
    if hint:
        print(f"hint: {hint}", file=sys.stderr)


def is_terminal() -> bool:
    return sys.stdout.isatty()


def width() -> int:
    return max(shutil.get_terminal_size().columns, 40) if is_terminal() else 80


def clean(text: str) -> str:
    """Text that cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text))


def clip(text: str, room: int) -> str:
    text = clean(text)
    if len(text) <= room:
        return text
    head = (room - 2) // 2
    tail = (room - 3) // 2
    return text[:head] + "..." + text[len(text) - tail :]


def wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        clean(text), width(), initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )


def note(text: str) -> list[str]:
    """A note's second line is one to paste, and so stays whole."""
    first, *rest = text.rsplit("\n", 1)
    return [*wrap(f"note: {first}"), *(f"    {clean(line)}" for line in rest)]


def table(rows: Sequence[Sequence[object]], labels: int, *, fit: bool = True) -> list[str]:
    """The first `labels` columns are text, set left and shortened to fit; the others are numbers, set right."""
    columns = [[clean(str(cell)) for cell in column] for column in zip(*rows)]
    widths = [max(map(len, column)) for column in columns]
    if fit and (excess := sum(widths) + 2 * (len(widths) - 1) - width()) > 0:
        columns[:labels] = _narrowed(columns[:labels], excess)
        widths = [max(map(len, column)) for column in columns]
    return [_table_line(row, widths, labels) for row in zip(*columns)]


def blocks(rows: Sequence[Sequence[str]], labels: int) -> list[str]:
    """A table. If shortening cannot make it fit, the numbers go on in further ones below, with the same labels."""
    whole = table(rows, labels)
    widths = [max(map(len, column)) + 2 for column in zip(*rows)]
    room = width() + 2 - sum(widths[:labels])
    if max(map(len, whole)) <= width() or max(widths[labels:], default=room) >= room:
        return whole
    parts: list[list[int]] = [[]]
    for index in range(labels, len(widths)):
        if sum(widths[column] for column in (*parts[-1], index)) > room:
            parts.append([])
        parts[-1].append(index)
    tables = [table([[*row[:labels], *(row[index] for index in part)] for row in rows], labels) for part in parts]
    return [line for lines in tables for line in ("", *lines)][1:]


def _narrowed(columns: list[list[str]], excess: int) -> list[list[str]]:
    """Take from the widest until the table fits, or until only what tells the values apart is left."""
    values = [Shortening(column[1:]) for column in columns]
    rooms = [max(map(len, column)) for column in columns]
    for _ in range(excess):
        if spare := [index for index, room in enumerate(rooms) if room > max(values[index].least, _NARROWEST)]:
            rooms[max(spare, key=rooms.__getitem__)] -= 1
    return [
        [clip(heading, room), *(own.of(cell, room) for cell in cells)]
        for (heading, *cells), own, room in zip(columns, values, rooms)
    ]


def _table_line(row: Sequence[str], widths: list[int], labels: int) -> str:
    texts = [cell.ljust(room) for cell, room in zip(row[:labels], widths)]
    numbers = [cell.rjust(room) for cell, room in zip(row[labels:], widths[labels:])]
    return "  ".join(texts + numbers).rstrip()


def show(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(line + "\n" for line in lines))


def deliver(text: str, file: str | None, provenance: str = "") -> None:
    """To a file if one is named, else to stdout."""
    if file:
        from htsweep.config.project import Project
        from htsweep.staging import written

        write_text(Path(file), text)
        written.record(Project.find(), Path(file), provenance)
        print(f"wrote {file}")
    else:
        print(text, end="")


def show_json(head: Mapping[str, Any], name: str, rows: Iterable[Any]) -> None:
    """One object whose long list is written as it is made."""
    opening = json.dumps(head).removesuffix("}")
    if head:
        opening += ", "
    sys.stdout.write(f'{opening}"{name}": [')
    separator = ""
    for row in rows:
        sys.stdout.write(separator + json.dumps(row))
        separator = ", "
    print("]}")
