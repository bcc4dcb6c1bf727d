"""TensorBoard's event files, as far as their scalars go.

A record is a length, its checksum, an `Event` as a protocol buffer, and that one's checksum. The field numbers are
those of TensorBoard's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import struct
from functools import lru_cache

from ..tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO

HEADER, FOOTER = 12, 4
_BLOCK = 256 * 1024
_LARGEST = 8 * 1024**2  # a larger record holds a graph or a video, and is passed over without being held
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
    tag: str
    at: int  # in its event
    format: str


def blocks(file: IO[bytes]) -> Iterator[tuple[bytes, list[int]]]:
    """Pieces of the file, each with the bounds of its whole records.

    A last record that is cut off, or zeros in its place, was being written when the run stopped.
    """
    block = b""
    for more in iter(lambda: file.read(_BLOCK), b""):
        block += more
        bounds = whole_records(block)
        yield block, bounds
        block = block[bounds[-1] :]
        size = size_of(block[:HEADER])
        if size > _LARGEST:
            for done in range(len(block), size, _BLOCK):
                file.read(min(_BLOCK, size - done))
            block = b""
        elif not size and len(block) >= HEADER:
            if any(block[:HEADER]):
                raise ValueError("a record's length is damaged")
            return


def whole_records(block: bytes) -> list[int]:
    """Their bounds, in a block that starts with one."""
    at, bounds, size = 0, [0], size_of(block[:HEADER])
    while size and at + size <= len(block):
        at += size
        bounds.append(at)
        size = size_of(block[at : at + HEADER])
    return bounds


@lru_cache(maxsize=1024)
def size_of(header: bytes) -> int:
    """Of the record that starts so. It is 0 if none does."""
    length, checksum = struct.unpack("<QI", header) if len(header) == HEADER else (0, None)
    return HEADER + length + FOOTER if checksum == _checksum(header[:8]) else 0


def _checksum(data: bytes) -> int:
    """CRC-32C, masked as TensorFlow does."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = shift = 0
    while data[at] > 0x7F:
        value |= (data[at] & 0x7F) << shift
        shift += 7
        at += 1
    value |= data[at] << shift
    return value - (value >> 63 << 64), at + 1


def _fields(data: bytes, span: _Span) -> Iterator[tuple[int, _Span]]:
    """Each field of a message: its number, and where its content lies."""
    at = span.start
    while at < span.end:
        key, at = _varint(data, at)
        if key & 7 == 0:
            end = _varint(data, at)[1]
        elif key & 7 == 2:
            size, at = _varint(data, at)
            end = at + size
        else:
            end = at + _FIXED_SIZES.get(key & 7, -1)
        if not at <= end <= span.end:
            raise ValueError
        yield key >> 3, _Span(at, end)
        at = end


def parsed(event: bytes) -> tuple[int, list[Scalar]]:
    """Its step, and where its scalars lie."""
    fields = dict(_fields(event, _Span(0, len(event))))
    step = _varint(event, fields[_EVENT_STEP].start)[0] if _EVENT_STEP in fields else 0
    summary = _fields(event, fields.get(_EVENT_SUMMARY, _Span(0, 0)))
    values = (_scalar(event, span) for number, span in summary if number == _SUMMARY_VALUE)
    return step, list({scalar.tag: scalar for scalar in values if scalar}.values())


def _scalar(event: bytes, span: _Span) -> Scalar | None:
    """PyTorch writes a plain float, and TensorFlow 2 a tensor with no dimensions."""
    value = dict(_fields(event, span))
    tag = event[slice(*value.get(_VALUE_TAG, (0, 0)))].decode("utf-8", "replace")
    if _VALUE_SIMPLE in value:
        return Scalar(tag, value[_VALUE_SIMPLE].start, "<f")
    tensor = dict(_fields(event, value.get(_VALUE_TENSOR, _Span(0, 0))))
    shape = tensor.get(_TENSOR_SHAPE)
    if _TENSOR_TYPE not in tensor or (shape and shape.end > shape.start) or tag.startswith("_hparams_"):
        return None
    formats = {_TENSOR_BYTES: _TYPES.get(event[tensor[_TENSOR_TYPE].start], ""), **_TENSOR_NUMBERS}
    for field, form in formats.items():
        if form and field in tensor and tensor[field].end - tensor[field].start == struct.calcsize(form):
            return Scalar(tag, tensor[field].start, form)
    return None
