"""The scalars in TensorBoard's event files, read one record at a time.

A record is a length, its checksum, an `Event` as a protocol buffer, and that one's checksum. The field numbers
are those of TensorBoard's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from htsweep.results import vocabulary
from htsweep.results.sheets import Column, Sheet

_HEADER, _FOOTER = struct.Struct("<QI"), 4
_LARGEST = 8 * 1024**2  # a larger record holds a graph or a video, and is passed over without being held
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_SUMMARY_VALUE = 1
_VALUE_TAG, _VALUE_SIMPLE, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_BYTES = 1, 2, 4
_TENSOR_NUMBERS = {5: "<f", 6: "<d"}  # by field
_TYPES = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_AFTER_TIME = 9  # an event starts with its time, and then its step unless that is 0


class _Span(NamedTuple):
    start: int
    end: int


class _Scalar(NamedTuple):
    tag: str
    at: int
    format: str


class _Layout(NamedTuple):
    """Of a summary with one scalar. The next with its tag has the same bytes around its value, and is not parsed."""

    before: bytes
    after: bytes
    number: struct.Struct
    rows: array[int]
    values: array[float]


def read(file: IO[bytes]) -> list[Sheet]:
    steps, faults = array("d"), []
    tags: dict[str, tuple[array[int], array[float]]] = defaultdict(lambda: (array("q"), array("d")))
    try:
        _gather(file, steps, tags)
    except (IndexError, ValueError, struct.error):
        faults.append("all that follows a damaged record")
    numbers = {tag: Column(np.array(rows), np.array(values)) for tag, (rows, values) in tags.items()}
    sheet = Sheet(len(steps), numbers, own_step=("step", np.array(steps)), faults=faults)
    return [sheet, *_final_evaluations(sheet)]


def _gather(file: IO[bytes], steps: array[float], tags: dict[str, tuple[array[int], array[float]]]) -> None:
    layouts: dict[bytes, _Layout] = {}
    for event in _events(file):
        step, start = _varint(event, _AFTER_TIME + 1) if event[_AFTER_TIME:][:1] == b"\x10" else (0, _AFTER_TIME)
        key = event[start : start + 6 + event[start + 5]] if len(event) > start + 5 else b""  # up to the end of the tag
        known = layouts.get(key)
        if known and event.startswith(known.before, start) and event.endswith(known.after):
            known.rows.append(len(steps))
            known.values.append(known.number.unpack_from(event, start + len(known.before))[0])
            steps.append(step)
            continue
        step, scalars = _parsed(event)
        for tag, at, form in scalars:
            number, (rows, values) = struct.Struct(form), tags[tag]
            rows.append(len(steps))
            values.append(number.unpack_from(event, at)[0])
            if len(scalars) == 1 and len(event) < 256 and event[start] >> 3 == _EVENT_SUMMARY:
                layouts[key] = _Layout(event[start:at], event[at + number.size :], number, rows, values)
        if scalars:
            steps.append(step)


def _events(file: IO[bytes]) -> Iterator[bytes]:
    """A last record that is cut off was being written when the run stopped."""
    sound: set[bytes] = set()
    while len(header := file.read(_HEADER.size)) == _HEADER.size and any(header):
        length, checksum = _HEADER.unpack(header)
        if header not in sound and checksum != _checksum(header[:8]):
            raise ValueError
        if length > _LARGEST:
            for done in range(0, length + _FOOTER, _LARGEST):
                file.read(min(_LARGEST, length + _FOOTER - done))
            continue
        if length < 256:
            sound.add(header)
        event = file.read(length)
        if len(event) == length:
            yield event
        file.read(_FOOTER)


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
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    value |= byte << shift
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


def _parsed(event: bytes) -> tuple[int, list[_Scalar]]:
    fields = dict(_fields(event, _Span(0, len(event))))
    step = _varint(event, fields[_EVENT_STEP].start)[0] if _EVENT_STEP in fields else 0
    summary = _fields(event, fields.get(_EVENT_SUMMARY, _Span(0, 0)))
    values = (_scalar(event, span) for number, span in summary if number == _SUMMARY_VALUE)
    return step, list({scalar.tag: scalar for scalar in values if scalar}.values())


def _scalar(event: bytes, span: _Span) -> _Scalar | None:
    """PyTorch writes a plain float, and TensorFlow 2 a tensor with no dimensions."""
    value = dict(_fields(event, span))
    tag = event[slice(*value.get(_VALUE_TAG, (0, 0)))].decode("utf-8", "replace")
    if _VALUE_SIMPLE in value:
        return _Scalar(tag, value[_VALUE_SIMPLE].start, "<f")
    tensor = dict(_fields(event, value.get(_VALUE_TENSOR, _Span(0, 0))))
    shape = tensor.get(_TENSOR_SHAPE)
    if _TENSOR_TYPE not in tensor or (shape and shape.end > shape.start) or tag.startswith("_hparams_"):
        return None
    formats = {_TENSOR_BYTES: _TYPES.get(event[tensor[_TENSOR_TYPE].start], ""), **_TENSOR_NUMBERS}
    for field, form in formats.items():
        if form and field in tensor and tensor[field].end - tensor[field].start == struct.calcsize(form):
            return _Scalar(tag, tensor[field].start, form)
    return None


def _final_evaluations(sheet: Sheet) -> Iterator[Sheet]:
    """An evaluation that is logged after training, from step 0 or 1 again, has its episodes' numbers for steps.

    Such tags are taken out of the sheet.
    """
    assert sheet.own_step
    of_training = [column.rows[-1] for tag, column in sheet.numbers.items() if vocabulary.role(tag) != "evaluation"]
    for tag, column in list(sheet.numbers.items()):
        steps = sheet.own_step[1][column.rows]
        afterwards = (
            of_training and column.rows[0] > max(of_training) and sheet.own_step[1][max(of_training)] > steps[-1]
        )
        if afterwards and len(steps) > 1 and steps[0] <= 1 and (np.diff(steps) == 1).all():
            yield Sheet(len(steps), {tag: Column.full(sheet.numbers.pop(tag).values)}, own_step=("episode", steps))
