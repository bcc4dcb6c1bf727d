"""Rewrite a W&B run file with only its numbers, for a bundle.

The original also holds the program's output, its arguments and configuration, the git remote's URL, and the machine's
name. Masking cannot be used: records have checksums, and a secret may be split between two blocks.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from htsweep.worker.metrics.readers.wandb_records import BLOCK_SIZE, SIGNATURE, Record, RecordParser

_HEADER_SIZE = 7  # of a chunk
_CHUNK_TYPES = {(True, True): 1, (True, False): 2, (False, False): 3, (False, True): 4}  # by (is first, is last)


def copy_numbers(source: IO[bytes], target: IO[bytes]) -> None:
    """Write the numbers, x axes, run ID and exit code of `source` to the empty file `target`. Stop at any damage."""
    target.write(SIGNATURE)
    parser = RecordParser()
    with suppress(ValueError):
        for piece in iter(lambda: source.read(BLOCK_SIZE), b""):
            for record in parser.feed(piece):
                for message in _encode(record):
                    _write_chunks(message, target)


def _encode(record: Record) -> Iterator[bytes]:
    """Yield the message of a record, if it is kept. The field numbers are those that the parser reads."""
    kind, values = record
    if kind in ("history", "summary"):
        numbers = {name: value for name, value in values.items() if value is None or isinstance(value, (int, float))}
        items = (_field(1, name.encode()) + _field(16, json.dumps(value).encode()) for name, value in numbers.items())
        yield _field(2 if kind == "history" else 3, b"".join(_field(1, item) for item in items))
    elif kind == "metric":
        for name, axis in values.items():
            yield _field(12, _field(2 if "*" in name else 1, name.encode()) + _field(4, axis.encode()))
    elif kind == "run":
        yield _field(17, _field(1, values["id"].encode()))
    elif kind == "exit":
        yield _field(18, b"\x08" + _varint(values["code"] % 2**64))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _write_chunks(message: bytes, target: IO[bytes]) -> None:
    is_first = True
    while message:
        room = BLOCK_SIZE - target.tell() % BLOCK_SIZE
        if room < _HEADER_SIZE:
            target.write(bytes(room))
            continue
        chunk, message = message[: room - _HEADER_SIZE], message[room - _HEADER_SIZE :]
        kind = _CHUNK_TYPES[is_first, not message]
        target.write(struct.pack("<IHB", zlib.crc32(bytes([kind]) + chunk), len(chunk), kind) + chunk)
        is_first = False
