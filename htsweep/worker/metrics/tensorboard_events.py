"""Parse the scalars in TensorBoard event files.

A record is a length, its checksum, an `Event` protocol buffer, and the event's checksum. The field numbers come from
TensorBoard's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

HEADER, FOOTER = 12, 4
_BLOCK_SIZE = 256 * 1024
_MAX_RECORD_SIZE = 8 * 1024**2  # a larger record holds a graph or a video, and is skipped
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_SUMMARY_VALUE = 1
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_BYTES = 1, 2, 4
_TENSOR_NUMBERS = {5: "<f", 6: "<d"}  # by field
_TYPES = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


class _Span(NamedTuple):
    start: int
    end: int


class Scalar(NamedTuple):
    """Where a scalar is stored in an event, and its `struct` format."""

    tag: str
    at: int  # offset in the event
    format: str


def read_blocks(file: IO[bytes]) -> Iterator[tuple[bytes, list[int]]]:
    """Yield the file in blocks, each with the offsets that bound its complete records.

    A truncated last record, or zeros in its place, is ignored: it was being written when the run stopped.
    """
    block = b""
    for chunk in iter(lambda: file.read(_BLOCK_SIZE), b""):
        block += chunk
        bounds = find_record_bounds(block)
        yield block, bounds
        block = block[bounds[-1] :]
        size = record_size(block[:HEADER])
        if size > _MAX_RECORD_SIZE:
            for position in range(len(block), size, _BLOCK_SIZE):
                file.read(min(_BLOCK_SIZE, size - position))
            block = b""
        elif not size and len(block) >= HEADER:
            if any(block[:HEADER]):
                raise ValueError("a record's length is damaged")
            return


def find_record_bounds(block: bytes) -> list[int]:
    """Return the offsets that bound the complete records of a block that starts with a record."""
    offset, bounds, size = 0, [0], record_size(block[:HEADER])
    while size and offset + size <= len(block):
        offset += size
        bounds.append(offset)
        size = record_size(block[offset : offset + HEADER])
    return bounds


@lru_cache(maxsize=1024)
def record_size(header: bytes) -> int:
    """Return the size of the record with this header, or 0 if the header is invalid."""
    length, checksum = struct.unpack("<QI", header) if len(header) == HEADER else (0, None)
    return HEADER + length + FOOTER if checksum == _checksum(header[:8]) else 0


def _checksum(data: bytes) -> int:
    """Return the CRC-32C, masked as TensorFlow does."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value of a varint and the offset after it."""
    value = shift = 0
    while data[offset] > 0x7F:
        value |= (data[offset] & 0x7F) << shift
        shift += 7
        offset += 1
    value |= data[offset] << shift
    return value - (value >> 63 << 64), offset + 1


def _read_fields(data: bytes, span: _Span) -> Iterator[tuple[int, _Span]]:
    """Yield the number of each field of a message, and the span of its content."""
    offset = span.start
    while offset < span.end:
        key, offset = _read_varint(data, offset)
        if key & 7 == 0:
            end = _read_varint(data, offset)[1]
        elif key & 7 == 2:
            size, offset = _read_varint(data, offset)
            end = offset + size
        else:
            end = offset + _FIXED_SIZES.get(key & 7, -1)
        if not offset <= end <= span.end:
            raise ValueError
        yield key >> 3, _Span(offset, end)
        offset = end


def parse_event(event: bytes) -> tuple[int, list[Scalar]]:
    fields = dict(_read_fields(event, _Span(0, len(event))))
    step = _read_varint(event, fields[_EVENT_STEP].start)[0] if _EVENT_STEP in fields else 0
    summary = _read_fields(event, fields.get(_EVENT_SUMMARY, _Span(0, 0)))
    values = (_find_scalar(event, span) for number, span in summary if number == _SUMMARY_VALUE)
    return step, list({scalar.tag: scalar for scalar in values if scalar}.values())


def _find_scalar(event: bytes, span: _Span) -> Scalar | None:
    """Locate the scalar of a summary value. PyTorch writes a float; TensorFlow 2 writes a 0-D tensor."""
    value = dict(_read_fields(event, span))
    tag = event[slice(*value.get(_VALUE_TAG, (0, 0)))].decode("utf-8", "replace")
    if _VALUE_SIMPLE in value:
        return Scalar(tag, value[_VALUE_SIMPLE].start, "<f")
    tensor = dict(_read_fields(event, value.get(_VALUE_TENSOR, _Span(0, 0))))
    shape = tensor.get(_TENSOR_SHAPE)
    if _TENSOR_TYPE not in tensor or (shape and shape.end > shape.start) or tag.startswith("_hparams_"):
        return None
    formats = {_TENSOR_BYTES: _TYPES.get(event[tensor[_TENSOR_TYPE].start], ""), **_TENSOR_NUMBERS}
    for field, struct_format in formats.items():
        content = tensor.get(field)
        if struct_format and content and content.end - content.start == struct.calcsize(struct_format):
            return Scalar(tag, content.start, struct_format)
    return None
