"""Read the scalars in TensorBoard's event files.

A record is a length, its checksum, an `Event` protocol buffer, and the event's checksum. The field numbers come from
TensorBoard's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from functools import lru_cache
from typing import Any

from ..table import Table, step_name
from .base import Reader, ReadOptions
from .protobuf import read_fields, read_varint

_HEADER, _FOOTER = 12, 4
_MAX_RECORD_SIZE = 8 * 1024**2  # a larger record holds a graph or a video, and is skipped
_EVENT_STEP, _EVENT_SUMMARY, _SUMMARY_VALUE = 2, 5, 1
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_BYTES = 1, 2, 4
_TENSOR_NUMBERS = {5: "<f", 6: "<d"}  # by field
_TYPES = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}
# How a record usually begins: its header, the time, the step unless that is 0, and a short summary up to its tag.
_USUAL_START = re.compile(rb"(?s)(..\0{6}....)\x09.{8}(?:\x10([\x80-\xff]*[\0-\x7f]))?(?=\x2a[\0-\x7f]\x0a.\x0a.)")


@lru_cache(maxsize=1024)
def _record_size(header: bytes) -> int:
    """Return the size of the record with this header, or 0 if the header is invalid."""
    crc = 0xFFFFFFFF  # a CRC-32C, which TensorFlow masks
    for byte in header[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    length, checksum = struct.unpack("<QI", header)
    return _HEADER + length + _FOOTER if checksum == ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF else 0


def _find_scalar(value: bytes) -> tuple[str, bytes, str] | None:
    """Return the tag, bytes and `struct` format of a scalar. PyTorch writes a float, and TensorFlow 2 a 0-D tensor."""
    fields = dict(read_fields(value))
    tag = str(fields.get(_VALUE_TAG, b""), "utf-8", "replace")
    if _VALUE_SIMPLE in fields:
        return tag, fields[_VALUE_SIMPLE], "<f"
    tensor = dict(read_fields(fields.get(_VALUE_TENSOR, b"")))
    if not (tensor.get(_TENSOR_SHAPE) or tag.startswith("_hparams_")):
        for field, layout in {_TENSOR_BYTES: _TYPES.get(tensor.get(_TENSOR_TYPE, 0)), **_TENSOR_NUMBERS}.items():
            if layout and len(tensor.get(field, b"")) == struct.calcsize(layout):
                return tag, tensor[field], layout
    return None


class TensorBoardReader(Reader):
    """Reads a table for each tag. A last record that is cut off, or zeros in its place, is ignored."""

    max_bytes = float("inf")
    is_incremental = can_skip = True

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.by_tag: dict[str, Table] = {}
        self.points: dict[str, list[float]] = defaultdict(list)  # each tag's new steps and values, in turn
        # Parsing every event would be slow. Summaries that are equal up to their tag have their value at one offset.
        self.layouts: dict[bytes, tuple[list[float], Any, int]] = {}
        self.unwanted = 0  # bytes that are still to come of a record that is skipped

    def feed(self, data: bytes) -> None:
        data, self.unwanted = bytes(self.rest) + data[self.unwanted :], max(self.unwanted - len(data), 0)
        try:
            self.rest = bytearray(data[self._read_records(data) :])
        except (ValueError, TypeError, AttributeError, struct.error):
            self.errors["damaged"] = "everything after a damaged record"
            self.rest, self.unwanted = bytearray(), 2**62
        for tag, points in self.points.items():
            if tag not in self.by_tag:
                self.by_tag[tag] = Table(step=step_name(tag))
                self.tables.append(self.by_tag[tag])
            table = self.by_tag[tag]
            rows = range(table.length, table.length + len(points) // 2)
            table.add_column(table.step, rows, points[::2])
            table.add_column(tag, rows, points[1::2])
            table.length = rows.stop
            points.clear()

    def skip(self, size: int, following: bytes) -> None:
        starts = (match.start() for match in _USUAL_START.finditer(following) if _record_size(match[1]))
        self.rest, self.unwanted = bytearray(), next(starts, 2**62)
        self.feed(following)

    def _read_records(self, data: bytes) -> int:
        """Read the complete records, and return the offset after them."""
        offset, last_start, layouts = 0, len(data) - _HEADER, self.layouts
        step, step_bytes = 0, None
        while offset <= last_start:
            match = _USUAL_START.match(data, offset)
            size = _record_size(match[1] if match else data[offset : offset + _HEADER])
            if not size and any(data[offset : offset + _HEADER]):
                raise ValueError
            if size > _MAX_RECORD_SIZE:
                self.unwanted = max(offset + size - len(data), 0)
            elif not size or offset + size > len(data):
                return offset if size else len(data)
            elif match:
                start = match.end()
                key = data[start : start + 6 + data[start + 5]]
                if key in layouts:
                    if match[2] != step_bytes:
                        step_bytes = match[2]
                        step = read_varint(step_bytes or b"\0", 0)[0]
                    points, unpack, at = layouts[key]
                    points += step, unpack(data, start + at)[0]
                else:
                    self._read_event(data[offset + _HEADER : offset + size - _FOOTER], key)
            else:
                self._read_event(memoryview(data)[offset + _HEADER : offset + size - _FOOTER])  # images are not copied
            offset += size
        return offset

    def _read_event(self, event: Any, key: bytes = b"") -> None:
        fields = dict(read_fields(event))
        summary = fields.get(_EVENT_SUMMARY, b"")
        values = [value for number, value in read_fields(summary) if number == _SUMMARY_VALUE]
        for tag, number, layout in filter(None, map(_find_scalar, values)):
            self.points[tag] += fields.get(_EVENT_STEP, 0), struct.unpack(layout, number)[0]
            if key and len(values) == 1 and summary.find(number) == summary.rfind(number):
                self.layouts[key] = self.points[tag], struct.Struct(layout).unpack_from, summary.find(number) + 2
