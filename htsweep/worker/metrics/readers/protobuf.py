"""Walk the fields of a protocol buffer, without its schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_VARINT, _SIZED = 0, 2  # wire types
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return a varint as a signed 64-bit number, and the offset after it. Raise `ValueError` if it has no end."""
    value = shift = 0
    for byte in data[offset : offset + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value - (value >> 63 << 64), offset + shift // 7
    raise ValueError("a number is damaged")


def read_fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the number and content of each field: an int for a varint, and bytes for anything else, even a float.

    Raise `ValueError` if the message is damaged.
    """
    offset, end = 0, len(data)
    while offset < end:
        key, offset = (data[offset], offset + 1) if data[offset] < 0x80 else read_varint(data, offset)
        wire_type = key & 7
        if wire_type in (_VARINT, _SIZED):
            is_short = offset < end and data[offset] < 0x80
            size, offset = (data[offset], offset + 1) if is_short else read_varint(data, offset)
            if wire_type == _VARINT:
                yield key >> 3, size
                continue
        else:
            size = _FIXED_SIZES.get(wire_type, -1)
        if not 0 <= size <= end - offset:
            raise ValueError("a field is damaged")
        yield key >> 3, data[offset : offset + size]
        offset += size
