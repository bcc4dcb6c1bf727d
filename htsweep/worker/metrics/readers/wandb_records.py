"""Parse the file run-ID.wandb, which W&B writes for each run, online or offline.

After a signature, the file is a LevelDB log: blocks of 32 KB that hold chunks, each with a checksum, a size and a type.
One or more chunks make a `Record` protocol buffer. The field numbers come from W&B's wandb_internal.proto.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from .protobuf import read_fields, read_varint

SIGNATURES = (b":W&B\xe1\xbe\x00", b":W&B\xe1\xbe\x01")  # the last byte is 1 if history has only typed values
BLOCK_SIZE = 32768
_CHUNK_HEADER = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4  # the types of chunk
_CHECKSUM_SEEDS = {kind: zlib.crc32(bytes([kind])) for kind in (_WHOLE, _FIRST, _MIDDLE, _LAST)}
_KINDS = {2: "history", 3: "summary", 5: "config", 12: "metric", 17: "run", 18: "exit"}  # by field of a record
_RUN_ID, _RUN_CONFIG = 1, 4
_METRIC_NAME, _METRIC_GLOB, _METRIC_STEP = 1, 2, 4
_EXIT_CODE = 1
# The fields of an item, which is one name and its value.
_KEY, _NESTED_KEY, _BOOLEAN, _INTEGER, _NUMBER, _TEXT, _JSON, _VALUE_JSON = 1, 2, 4, 5, 6, 7, 8, 16


class Record(NamedTuple):
    """One thing that a run logged. In every kind, nested names are joined by dots.

    history: one row, with W&B's own `_step`, `_runtime` and `_timestamp`, and without images, tables and histograms.
    summary, config: the values that changed; None removes a value. A row of history also changes the summary.
    metric: a name or a glob, and the name of its x axis.
    run: `id`.
    exit: `code`.
    """

    kind: str
    values: dict[str, Any]


class RecordParser:
    """Parses one file from its start, in pieces of any size. The file may end anywhere, as a running job's does."""

    def __init__(self) -> None:
        self._rest = b""  # the bytes after the last complete chunk
        self._position = 0  # the offset of `_rest` in the file
        self._chunks: list[bytes] = []  # of an incomplete record
        self._names: dict[bytes, str] = {}  # by the encoded key fields of an item
        self._media_types: set[str] = set()  # the names so far that end in ._type

    def feed(self, data: bytes) -> list[Record]:
        """Return the records that the next piece of the file completes. Raise `ValueError` if the file is damaged."""
        records: list[tuple[str, list[str]]] = []
        texts: list[bytes] = []  # the values of all records, so that one call parses their JSON
        try:
            for message in self._split(self._rest + data):
                for number, content in read_fields(message):
                    if number in _KINDS:
                        records += self._read_record(_KINDS[number], content, texts)
                        break
            parsed = json.loads((b"[%b]" % b",".join(texts)).decode("utf-8", "replace"))
        except (IndexError, TypeError, AttributeError, struct.error, RecursionError, json.JSONDecodeError):
            raise ValueError("a record is damaged") from None
        if len(parsed) != len(texts):
            raise ValueError("a record is damaged")
        values = iter(parsed)
        rows = ((kind, self._flatten(kind, dict(zip(names, values)))) for kind, names in records if names)
        return [Record(kind, row) for kind, row in rows if row]

    def _split(self, data: bytes) -> Iterator[bytes]:
        """Yield the complete messages in `data`, and keep the rest."""
        offset = 0 if self._position else len(SIGNATURES[0])
        if not any(signature.startswith(data[:offset]) for signature in SIGNATURES):
            raise ValueError("this is not a W&B run file, or its format is newer than htsweep")
        used = 0
        while True:
            room = -(self._position + offset) % BLOCK_SIZE
            start = offset + _CHUNK_HEADER.size + (room if room < _CHUNK_HEADER.size else 0)
            if start > len(data):
                break
            checksum, size, kind = _CHUNK_HEADER.unpack_from(data, start - _CHUNK_HEADER.size)
            if not kind and data.count(0, offset) == len(data) - offset:  # a machine that crashed may leave zeros
                break
            if kind not in ((_MIDDLE, _LAST) if self._chunks else (_WHOLE, _FIRST)) or size > BLOCK_SIZE:
                raise ValueError(f"the record at byte {self._position + offset} is damaged")
            if start + size > len(data):
                break
            chunk = data[start : start + size]
            if zlib.crc32(chunk, _CHECKSUM_SEEDS[kind]) != checksum:
                raise ValueError(f"the record at byte {self._position + offset} is damaged")
            used = offset = start + size
            if kind == _WHOLE:
                yield chunk
            elif kind == _LAST:
                yield b"".join([*self._chunks, chunk])
                self._chunks = []
            else:
                self._chunks.append(chunk)
        self._rest, self._position = data[used:], self._position + used

    def _read_record(self, kind: str, content: bytes, texts: list[bytes]) -> list[tuple[str, list[str]]]:
        """Return the kind and the names of each record in a message, and add the JSON of their values to `texts`."""
        if kind in ("history", "summary", "config"):
            return [(kind, self._read_items(kind, content, texts))]
        fields = dict(read_fields(content))
        if kind == "exit":
            texts.append(b"%d" % fields.get(_EXIT_CODE, 0))
            return [(kind, ["code"])]
        if kind == "run":
            texts.append(_quote(fields.get(_RUN_ID, b"")))
            return [(kind, ["id"]), *self._read_record("config", fields.get(_RUN_CONFIG, b""), texts)]
        if _METRIC_STEP not in fields:
            return []
        texts.append(_quote(fields[_METRIC_STEP]))
        return [(kind, [(fields.get(_METRIC_NAME) or fields.get(_METRIC_GLOB, b"")).decode("utf-8", "replace")])]

    def _read_items(self, kind: str, data: bytes, texts: list[bytes]) -> list[str]:
        """Return the names of the items, and add their values to `texts`.

        Most of the time is spent here, so short items are read from their bytes, without `read_fields`.
        """
        names, known, offset = [], self._names, 0
        while offset < len(data) and (data[offset] == 0x0A or (data[offset] == 0x12 and kind != "history")):
            size, start = (data[offset + 1], offset + 2) if data[offset + 1] < 0x80 else read_varint(data, offset + 1)
            at, offset = start, start + max(size, 0)
            while at < offset and data[at] in (0x0A, 0x12) and data[at + 1] < 0x80:  # the key fields
                at += data[at + 1] + 2
            if kind == "summary" and data.startswith(b"\x18\x01", at, offset):  # it repeats a value of the history
                continue
            name = known.get(data[start:at])
            if name and size < 0x80 and at + 3 < offset == at + 3 + data[at + 2] and data[at] == 0x82:
                text = data[at + 3 : offset]  # the only other field is the JSON
            else:
                name, text = self._read_item(kind, data[start:offset], at - start)
            names.append(name)
            texts.append(text)
        return names

    def _read_item(self, kind: str, item: bytes, key_size: int) -> tuple[str, bytes]:
        """Return the name and the JSON of any item. Remember the name, if the first `key_size` bytes hold it all."""
        fields = list(read_fields(item))
        keys = [content for number, content in fields if number in (_KEY, _NESTED_KEY)]
        name = b".".join(keys).decode("utf-8", "replace")
        if key_size == sum(len(key) + 2 for key in keys):
            self._names[item[:key_size]] = name
        if name.endswith("._type"):
            self._media_types.add(name)
        return name, _value_json(dict(fields))

    def _flatten(self, kind: str, row: dict[str, Any]) -> dict[str, Any]:
        """Join nested names. Leave out W&B's own settings, and media, whose sizes would look like metrics."""
        while dict in map(type, row.values()):
            row = dict(pair for name, value in row.items() for pair in _unnest(name, value))
            self._media_types.update(name for name in row if name.endswith("._type"))
        hidden: tuple[str, ...] = () if kind == "history" else ("_wandb", "_runtime", "_step", "_timestamp")
        if kind != "config" and self._media_types:
            hidden += tuple(name[: -len("_type")] for name in self._media_types.intersection(row))
        return {name: value for name, value in row.items() if not name.startswith(hidden)} if hidden else row


def _unnest(name: str, value: Any) -> list[tuple[str, Any]]:
    return [(f"{name}.{key}", inner) for key, inner in value.items()] if isinstance(value, dict) else [(name, value)]


def _quote(text: bytes) -> bytes:
    return json.dumps(text.decode("utf-8", "replace")).encode()


def _value_json(fields: dict[int, Any]) -> bytes:
    """Return an item's value as JSON. W&B has a setting that stores history in typed fields instead."""
    if _NUMBER in fields:
        return json.dumps(struct.unpack("<d", fields[_NUMBER])[0]).encode()
    if _INTEGER in fields:  # in zigzag encoding
        return b"%d" % (fields[_INTEGER] % 2**64 >> 1 ^ -(fields[_INTEGER] & 1))
    if _BOOLEAN in fields:
        return b"true" if fields[_BOOLEAN] else b"false"
    if _TEXT in fields:
        return _quote(fields[_TEXT])
    return fields.get(_VALUE_JSON) or fields.get(_JSON) or b"null"
