"""Read the scalars in TensorBoard event files.

Parsing every event would be slow. The events of one tag differ only in their time, step and value, so one of them is
parsed, and NumPy takes the steps and values of the others from the same offsets.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from htsweep.metrics.curve import Array
from htsweep.metrics.raw_table import NumberColumn, RawTable
from htsweep.worker.metrics.tensorboard_events import FOOTER, HEADER, Scalar, parse_event, read_blocks

_TIME_KEY, _STEP_KEY, _SUMMARY_KEY = 0x09, 0x10, 0x2A  # the usual order of an event; a step of 0 is left out
_TIME_SIZE = 9
_MAX_SCALAR_SIZE = 256  # a larger event holds more than one scalar


class _TagPoints(NamedTuple):
    """Some points of one tag."""

    tag: str
    records: Array  # the index of each point's record
    steps: Array
    values: Array


def read(file: IO[bytes]) -> list[RawTable]:
    """Read an event file into a table with one row per record."""
    by_tag: dict[str, bytearray] = defaultdict(bytearray)  # each tag's records, steps and values, as rows of floats
    count, errors = 0, []
    try:
        for block, bounds in read_blocks(file):
            first, count = count, count + len(bounds) - 1
            for tag, records, tag_steps, values in _EventBlock(block, bounds).read_scalars():
                by_tag[tag] += np.column_stack([first + records, tag_steps, values.astype(float)]).tobytes()
    except (IndexError, ValueError):
        errors.append("everything after a damaged record")
    steps, numbers = np.full(count, np.nan), {}
    for tag, data in by_tag.items():
        points = np.frombuffer(data).reshape(-1, 3)
        records, tag_steps, values = points[np.argsort(points[:, 0])].T
        numbers[tag] = NumberColumn(records.astype(int), values)
        steps[numbers[tag].rows] = tag_steps
    numbers = dict(sorted(numbers.items(), key=lambda item: item[1].rows[0]))
    return [RawTable(count, numbers, own_step=("step", steps), errors=errors)]


class _EventBlock:
    """The complete records in one block of an event file."""

    def __init__(self, block: bytes, bounds: list[int]) -> None:
        self.block = block
        self.bytes = np.frombuffer(block, np.uint8)
        self.starts = np.array(bounds[:-1], int) + HEADER
        self.ends = np.array(bounds[1:], int) - FOOTER
        self.steps, self.summaries = self._read_steps()

    def _bytes_at(self, offsets: Array) -> Array:
        return self.bytes.take(offsets, mode="clip")  # an unusual event may be shorter

    def _read_steps(self) -> tuple[Array, Array]:
        """Return each event's step, and the offset after the step."""
        offsets = self.starts + _TIME_SIZE
        has_more = self._bytes_at(offsets) == _STEP_KEY
        offsets, steps = offsets + has_more, np.zeros(len(offsets), np.int64)
        for shift in range(0, 64, 7):
            byte = np.where(has_more, self._bytes_at(offsets), 0).astype(np.int64)
            steps |= (byte & 0x7F) << shift
            offsets, has_more = offsets + has_more, byte > 0x7F
        return steps, offsets

    def read_scalars(self) -> Iterator[_TagPoints]:
        sizes = self.ends - self.summaries
        usual = (self._bytes_at(self.starts) == _TIME_KEY) & (self._bytes_at(self.summaries) == _SUMMARY_KEY)
        usual &= (sizes > 0) & (sizes < _MAX_SCALAR_SIZE)
        for size in np.unique(sizes[usual]):
            yield from self._read_same_size(np.flatnonzero(usual & (sizes == size)), size)
        yield from self._read_one_by_one(np.flatnonzero(~usual))

    def _parse_record(self, record: int) -> tuple[int, list[Scalar]]:
        """Parse one event, with the offsets of its scalars counted from the start of the block."""
        start = int(self.starts[record])
        step, scalars = parse_event(self.block[start : self.ends[record]])
        return step, [scalar._replace(at=start + scalar.at) for scalar in scalars]

    def _read_one_by_one(self, records: Array) -> Iterator[_TagPoints]:
        points = defaultdict(list)
        for record in records:
            step, scalars = self._parse_record(record)
            for tag, offset, struct_format in scalars:
                points[tag].append((record, step, *struct.unpack_from(struct_format, self.block, offset)))
        return (_TagPoints(tag, *map(np.array, zip(*tag_points))) for tag, tag_points in points.items())

    def _read_same_size(self, records: Array, size: int) -> Iterator[_TagPoints]:
        """Read summaries of one size together. Those that are equal except for the value's bytes have the same tag."""
        _, scalars = self._parse_record(records[0])
        if len(scalars) != 1:
            yield from self._read_one_by_one(records)
            return
        _, value_at, struct_format = scalars[0]
        offset = value_at - self.summaries[records[0]]
        summaries = np.lib.stride_tricks.sliding_window_view(self.bytes, size)[self.summaries[records]]
        value = summaries[:, offset : offset + struct.calcsize(struct_format)]
        values = value.copy().view(struct_format)[:, 0]
        value[:] = 0
        tag_ids = np.unique(summaries.view(f"V{size}")[:, 0], return_inverse=True)[1]
        order = np.argsort(tag_ids, kind="stable")
        for indexes in np.split(order, np.flatnonzero(np.diff(tag_ids[order])) + 1):
            tag_records = records[indexes]
            _, scalars = self._parse_record(tag_records[0])
            layout = [(scalar.at - self.summaries[tag_records[0]], scalar.format) for scalar in scalars]
            if layout == [(offset, struct_format)]:
                yield _TagPoints(scalars[0].tag, tag_records, self.steps[tag_records], values[indexes])
            else:
                yield from self._read_one_by_one(tag_records)
