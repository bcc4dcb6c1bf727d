"""Parse the file run-ID.wandb, which W&B writes for each run, online or offline.

After a signature, the file is a LevelDB log: blocks of 32 KB that hold chunks, each with a checksum, a size and a type.
One or more chunks make a `Record` protocol buffer. The field numbers come from W&B's wandb_internal.proto.
"""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .base import decode
from .protobuf import read_fields

SIGNATURE = b":W&B\xe1\xbe\x00"  # the last byte is 1 if W&B was set to store history only as typed values
BLOCK_SIZE = 32768
_CHUNK_HEADER = struct.Struct("<IHB")
_ZEROS = re.compile(b"\0*")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4  # the types of chunk
_KINDS = {2: "history", 3: "summary", 5: "config", 12: "metric", 17: "run", 18: "exit"}  # by field of a record
_RUN_ID, _RUN_CONFIG, _METRIC_NAME, _METRIC_GLOB, _METRIC_STEP, _EXIT_CODE = 1, 4, 1, 2, 4, 1
_UPDATE, _REMOVE, _KEY, _NESTED_KEY, _FROM_HISTORY, _VALUE_JSON = 1, 2, 1, 2, 3, 16  # of items, and in an item


class Record(NamedTuple):
    """One thing that a run logged. In every kind, nested names are joined by dots.

    history: one row, with W&B's own `_step`, `_runtime` and `_timestamp`, and without images, tables and histograms.
    summary, config: the values that changed; None removes a value. A row of history also changes the summary.
    metric: a name or a glob, and the name of its x axis. run: `id`. exit: `code`.
    """

    kind: str
    values: dict[str, Any]


class RecordParser:
    """Parses one file from its start, in pieces of any size. The file may end anywhere, as a running job's does."""

    def __init__(self) -> None:
        self._rest = b""  # the bytes after the last complete chunk
        self._position = 0  # the offset of `_rest` in the file
        self._chunks: list[bytes] = []  # of an incomplete record

    def feed(self, data: bytes) -> list[Record]:
        """Return the records that the next piece of the file completes. Raise `ValueError` if the file is damaged."""
        try:
            fields = [field for message in self._split(self._rest + data) for field in read_fields(message)]
            records = (record for number, content in fields for record in _read(_KINDS.get(number), content))
            return [record for record in records if record.values]
        except (TypeError, AttributeError, RecursionError, json.JSONDecodeError):
            raise ValueError("a record is damaged") from None

    def _split(self, data: bytes) -> Iterator[bytes]:
        """Yield the complete messages in `data`, and keep the rest."""
        used, offset = 0, 0 if self._position else len(SIGNATURE)
        if not SIGNATURE.startswith(data[:offset]):
            raise ValueError("this is not a W&B run file, or it has typed values or a format newer than htsweep")
        while True:
            room = -(self._position + offset) % BLOCK_SIZE
            start = offset + _CHUNK_HEADER.size + (room if room < _CHUNK_HEADER.size else 0)
            if start > len(data) or _ZEROS.fullmatch(data, offset):  # a machine that crashed may leave zeros
                break
            checksum, size, kind = _CHUNK_HEADER.unpack_from(data, start - _CHUNK_HEADER.size)
            is_expected = kind in ((_MIDDLE, _LAST) if self._chunks else (_WHOLE, _FIRST)) and size <= BLOCK_SIZE
            if is_expected and start + size > len(data):
                break
            if not is_expected or zlib.crc32(data[start - 1 : start + size]) != checksum:  # of the type and the chunk
                raise ValueError(f"the record at byte {self._position + offset} is damaged")
            self._chunks.append(data[start : start + size])
            used = offset = start + size
            if kind in (_WHOLE, _LAST):
                yield b"".join(self._chunks)
                self._chunks = []
        self._rest, self._position = data[used:], self._position + used


def _read(kind: str | None, message: bytes) -> Iterator[Record]:
    if kind in ("history", "summary", "config"):
        yield Record(kind, flatten(kind, _read_items(kind, message)))
    elif kind:
        fields = dict(read_fields(message))
        if kind == "exit":
            yield Record(kind, {"code": int(fields.get(_EXIT_CODE, 0))})
        elif kind == "run":
            yield Record(kind, {"id": decode(fields.get(_RUN_ID, b""))})
            yield from _read("config", fields.get(_RUN_CONFIG, b""))
        elif _METRIC_STEP in fields:
            name = fields.get(_METRIC_NAME) or fields.get(_METRIC_GLOB, b"")
            yield Record(kind, {decode(name): decode(fields[_METRIC_STEP])})


def _read_items(kind: str, message: bytes) -> dict[str, Any]:
    names, texts = [], []
    for number, item in read_fields(message):
        if number == _UPDATE or (number == _REMOVE and kind != "history"):
            keys, text = [], b"null"
            for field, content in read_fields(item):
                if field == _VALUE_JSON:
                    text = content or text
                elif field in (_KEY, _NESTED_KEY):
                    keys.append(content)
                elif field == _FROM_HISTORY and kind == "summary" and content:
                    break
            else:
                names.append(b".".join(keys).decode("utf-8", "replace"))
                texts.append(text)
    values = json.loads((b"[%b]" % b",".join(texts)).decode("utf-8", "replace"))  # much faster than one by one
    if len(values) != len(names):
        raise ValueError("a record is damaged")
    return dict(zip(names, values))


def flatten(kind: str, row: dict[str, Any]) -> dict[str, Any]:
    """Join nested names. Leave out W&B's own settings, and media, whose sizes would look like metrics."""
    while dict in map(type, row.values()):
        row = dict(pair for name, value in row.items() for pair in _unnest(name, value))
    hidden = tuple([name[: -len("_type")] for name in row if name.endswith("._type") and kind != "config"])
    hidden += () if kind == "history" else ("_wandb", "_runtime", "_step", "_timestamp")
    return {name: value for name, value in row.items() if not name.startswith(hidden)} if hidden else row


def _unnest(name: str, value: Any) -> list[tuple[str, Any]]:
    return [(f"{name}.{key}", inner) for key, inner in value.items()] if isinstance(value, dict) else [(name, value)]
