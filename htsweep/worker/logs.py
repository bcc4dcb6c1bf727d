"""Making a finished log fit to keep: no secrets, no redrawn progress bars, and within `max_log` if that is set."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

SHORTEST_SECRET = 8  # anything shorter would match all over an innocent log
BLOCK = 1024**2
GAP = b"\nhtsweep: the middle of this log is left out, to keep it within max_log\n\n"
ROWS, COLUMNS = 200, 65536  # how far up a redraw can reach, and the length at which a line counts as finished
_MOVE = r"([\n\r\x08]|\x1b\[\d{0,3}[AFK])"  # line feed, return, backspace, up, start of a line above, erase
_STYLE = r"\x1b\[[\d;?]*[a-z]"


def tidy(path: str, secrets: Iterable[str], limit: int) -> None:
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return
    hidden = _hidden(secrets)
    if hidden:
        _rewrite(path, _blanked(path, hidden))
    with suppress(OSError):  # on a full disk, an untidy log is better than none
        if any(b"\r" in block or b"\b" in block or b"\x1b[" in block for block in _blocks(path)):
            _rewrite(path, (text.encode("utf-8", "surrogateescape") for text in _shown(path)))
        if 0 < limit < os.path.getsize(path):
            _rewrite(path, _ends(path, limit))


def _hidden(secrets: Iterable[str]) -> list[bytes]:
    parts = [os.fsencode(part) for value in secrets for part in value.splitlines()]
    return [part for part in parts if len(part) >= SHORTEST_SECRET]


def presentable(end: bytes, secrets: Iterable[str], cut: bool) -> str:
    """The end of a log that is still being written, as a terminal shows it. Part of a secret may be at either edge."""
    hidden = _hidden(secrets)
    for secret in hidden:
        end = end.replace(secret, b"[secret]")
    for secret in hidden:
        parts = range(len(secret) - 1, 0, -1)
        end = end[next((size for size in parts if cut and end.startswith(secret[-size:])), 0) :]
        end = end[: len(end) - next((size for size in parts if end.endswith(secret[:size])), 0)]
    lines = end.decode("utf-8", "replace").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines[cut and len(lines) > 2 :])


def end_of(path: str, secrets: Iterable[str], size: int = 16384) -> str:
    try:
        with open(path, "rb") as stream:
            start = stream.seek(max(os.path.getsize(path) - size, 0))
            return presentable(stream.read(size), secrets, cut=start > 0)
    except FileNotFoundError:
        return ""


def _rewrite(path: str, pieces: Iterable[bytes]) -> None:
    try:
        with open(path + ".part", "wb") as target:
            target.writelines(pieces)
        os.replace(path + ".part", path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path + ".part")


def _blocks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        yield from iter(lambda: stream.read(BLOCK), b"")


def _blanked(path: str, hidden: list[bytes]) -> Iterator[bytes]:
    held, longest = b"", max(map(len, hidden))
    for block in _blocks(path):
        held += block
        for secret in hidden:
            held = held.replace(secret, b"[secret]")
        yield held[:-longest]
        held = held[-longest:]  # it may be the start of a secret
    yield held


def _ends(path: str, limit: int) -> Iterator[bytes]:
    """The whole lines of the start and of the end, in halves."""
    half = max(limit - len(GAP), 0) // 2
    with open(path, "rb") as stream:
        start = stream.read(half)
        stream.seek(-half, os.SEEK_END)
        end = stream.read()
    yield start[: start.rfind(b"\n") + 1] or start
    yield GAP
    yield end.partition(b"\n")[2] or end


class _Screen:
    """As much of a terminal as progress bars use."""

    def __init__(self) -> None:
        self.lines = [""]
        self.row = self.column = 0

    def write(self, text: str) -> None:
        line = self.lines[self.row]
        if self.column != len(line):  # colour codes take no column, so a line that is drawn over loses them
            line, text = re.sub(_STYLE, "", line), re.sub(_STYLE, "", text)
        self.lines[self.row] = line[: self.column].ljust(self.column) + text + line[self.column + len(text) :]
        self.column += len(text)

    def move(self, code: str) -> None:
        if code == "\n":
            self.row, self.column = self.row + 1, 0
            if self.row == len(self.lines):
                self.lines.append("")
        elif code == "\r":
            self.column = 0
        elif code == "\b":
            self.column = max(self.column - 1, 0)
        elif code[-1] == "K":
            self.lines[self.row] = "" if code[2:-1] == "2" else self.lines[self.row][: self.column]
        else:
            self.row = max(self.row - int(code[2:-1] or 1), 0)
            if code[-1] == "F":
                self.column = 0

    def scroll(self) -> str:
        """Take off the screen what no redraw will reach."""
        if self.column > COLUMNS:
            gone = "\n".join(self.lines)
            self.lines, self.row, self.column = [""], 0, 0
            return gone
        if self.row < 2 * ROWS:
            return ""
        gone = "\n".join(self.lines[:ROWS]) + "\n"
        self.lines, self.row = self.lines[ROWS:], self.row - ROWS
        return gone


def _shown(path: str) -> Iterator[str]:
    screen, moves = _Screen(), re.compile(_MOVE)
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as stream:
        for line in iter(lambda: stream.readline(BLOCK), ""):
            for index, piece in enumerate(moves.split(line)):
                if index % 2:
                    screen.move(piece)
                elif piece:
                    screen.write(piece)
            yield screen.scroll()
    yield "\n".join(screen.lines)
