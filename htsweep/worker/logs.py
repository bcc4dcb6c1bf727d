"""Clean a run's logs: remove secrets and redrawn progress bars, and shorten them to `max_log` if that is set."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

MIN_SECRET_LENGTH = 8  # anything shorter would match all over an innocent log
BLOCK_BYTES = 1024**2
GAP_NOTICE = b"\nhtsweep: the middle of this log is left out, to keep it within max_log\n\n"
ROWS = 200  # how far up a redraw can reach
COLUMNS = 65536  # the length at which a line counts as finished
_MOVE = r"([\n\r\x08]|\x1b\[\d{0,3}[AFK])"  # line feed, return, backspace, up, start of a line above, erase
_STYLE = r"\x1b\[[\d;?]*[a-z]"


def clean_log(path: str, secrets: Iterable[str], limit: int) -> None:
    """Clean a finished log in place. A `limit` of 0 means that the log is not shortened."""
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return
    secret_lines = _secret_lines(secrets)
    if secret_lines:
        _rewrite(path, _redact(path, secret_lines))
    with suppress(OSError):  # on a full disk, an untidy log is better than none
        if any(b"\r" in block or b"\b" in block or b"\x1b[" in block for block in _read_blocks(path)):
            _rewrite(path, (text.encode("utf-8", "surrogateescape") for text in _render(path)))
        if 0 < limit < os.path.getsize(path):
            _rewrite(path, _shorten(path, limit))


def clean_tail(end: bytes, secrets: Iterable[str], cut: bool) -> str:
    """Return the end of a growing log as a terminal shows it, without secrets. `cut` means that its start is missing.

    A part of a secret at either edge is removed too.
    """
    secret_lines = _secret_lines(secrets)
    for secret in secret_lines:
        end = end.replace(secret, b"[secret]")
    for secret in secret_lines:
        sizes = range(len(secret) - 1, 0, -1)
        at_start = next((size for size in sizes if cut and end.startswith(secret[-size:])), 0)
        end = end[at_start:]
        at_end = next((size for size in sizes if end.endswith(secret[:size])), 0)
        end = end[: len(end) - at_end]
    lines = end.decode("utf-8", "replace").split("\n")
    if cut and len(lines) > 2:
        del lines[0]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def read_tail(path: str, secrets: Iterable[str], size: int = 16384) -> str:
    """Return the cleaned last `size` bytes of a log, or nothing if it does not exist."""
    try:
        with open(path, "rb") as stream:
            start = stream.seek(max(os.path.getsize(path) - size, 0))
            return clean_tail(stream.read(size), secrets, cut=start > 0)
    except FileNotFoundError:
        return ""


def _secret_lines(secrets: Iterable[str]) -> list[bytes]:
    parts = [os.fsencode(part) for value in secrets for part in value.splitlines()]
    return [part for part in parts if len(part) >= MIN_SECRET_LENGTH]


def _rewrite(path: str, pieces: Iterable[bytes]) -> None:
    try:
        with open(path + ".part", "wb") as target:
            target.writelines(pieces)
        os.replace(path + ".part", path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path + ".part")


def _read_blocks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")


def _redact(path: str, secret_lines: list[bytes]) -> Iterator[bytes]:
    buffer, longest = b"", max(map(len, secret_lines))
    for block in _read_blocks(path):
        buffer += block
        for secret in secret_lines:
            buffer = buffer.replace(secret, b"[secret]")
        yield buffer[:-longest]
        buffer = buffer[-longest:]  # this may be the start of a secret
    yield buffer


def _shorten(path: str, limit: int) -> Iterator[bytes]:
    """Yield the start and the end of a log in whole lines, each within half of `limit`."""
    half = max(limit - len(GAP_NOTICE), 0) // 2
    with open(path, "rb") as stream:
        start = stream.read(half)
        stream.seek(-half, os.SEEK_END)
        end = stream.read()
    yield start[: start.rfind(b"\n") + 1] or start
    yield GAP_NOTICE
    yield end.partition(b"\n")[2] or end


class _Terminal:
    """A minimal terminal, with only the cursor movements that progress bars use."""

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
        """Remove and return the lines that no redraw can reach any more."""
        if self.column > COLUMNS:
            finished = "\n".join(self.lines)
            self.lines, self.row, self.column = [""], 0, 0
            return finished
        if self.row < 2 * ROWS:
            return ""
        finished = "\n".join(self.lines[:ROWS]) + "\n"
        self.lines, self.row = self.lines[ROWS:], self.row - ROWS
        return finished


def _render(path: str) -> Iterator[str]:
    screen, moves = _Terminal(), re.compile(_MOVE)
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as stream:
        for line in iter(lambda: stream.readline(BLOCK_BYTES), ""):
            for index, piece in enumerate(moves.split(line)):
                if index % 2:
                    screen.move(piece)
                elif piece:
                    screen.write(piece)
            yield screen.scroll()
    yield "\n".join(screen.lines)
