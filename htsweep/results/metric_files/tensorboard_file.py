"""The scalars in TensorBoard's event files.

Parsing each event would take most of the time. The events of one tag differ only in their time, step and value, so one
of them is parsed, and NumPy takes the steps and values of the others from the same places.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from htsweep.results.curves import Array
from htsweep.results.sheets import Column, Sheet
from htsweep.worker.metrics import event_format

_TIME_KEY, _STEP_KEY, _SUMMARY_KEY = 0x09, 0x10, 0x2A  # the usual order of an event; a step of 0 is left out
_TIME_SIZE = 9
_SMALL = 256  # a larger event is more than a scalar


class _Found(NamedTuple):
    tag: str
    records: Array  # their numbers
    steps: Array
    values: Array


def read(file: IO[bytes]) -> list[Sheet]:
    """Each record is a row."""
    found: dict[str, bytearray] = defaultdict(bytearray)  # each tag's records, steps and values, as rows of floats
    count, faults = 0, []
    try:
        for block, bounds in event_format.blocks(file):
            first, count = count, count + len(bounds) - 1
            for tag, records, own_steps, values in _Block(block, bounds).scalars():
                found[tag] += np.column_stack([first + records, own_steps, values.astype(float)]).tobytes()
    except (IndexError, ValueError):
        faults.append("all that follows a damaged record")
    steps, numbers = np.full(count, np.nan), {}
    for tag, data in found.items():
        points = np.frombuffer(data).reshape(-1, 3)
        records, own_steps, values = points[np.argsort(points[:, 0])].T
        numbers[tag] = Column(records.astype(int), values)
        steps[numbers[tag].rows] = own_steps
    numbers = dict(sorted(numbers.items(), key=lambda item: item[1].rows[0]))
    return [Sheet(count, numbers, own_step=("step", steps), faults=faults)]


class _Block:
    def __init__(self, block: bytes, bounds: list[int]) -> None:
        self.block = block
        self.bytes = np.frombuffer(block, np.uint8)
        self.starts = np.array(bounds[:-1], int) + event_format.HEADER
        self.ends = np.array(bounds[1:], int) - event_format.FOOTER
        self.steps, self.summaries = self._steps()

    def _at(self, places: Array) -> Array:
        return self.bytes.take(places, mode="clip")  # an event of an unusual form may be shorter

    def _steps(self) -> tuple[Array, Array]:
        """Each event's step, and where that ends."""
        at = self.starts + _TIME_SIZE
        going = self._at(at) == _STEP_KEY
        at, steps = at + going, np.zeros(len(at), np.int64)
        for shift in range(0, 64, 7):
            byte = np.where(going, self._at(at), 0).astype(np.int64)
            steps |= (byte & 0x7F) << shift
            at, going = at + going, byte > 0x7F
        return steps, at

    def scalars(self) -> Iterator[_Found]:
        sizes = self.ends - self.summaries
        usual = (self._at(self.starts) == _TIME_KEY) & (self._at(self.summaries) == _SUMMARY_KEY)
        usual &= (sizes > 0) & (sizes < _SMALL)
        for size in np.unique(sizes[usual]):
            yield from self._of_one_size(np.flatnonzero(usual & (sizes == size)), size)
        yield from self._one_by_one(np.flatnonzero(~usual))

    def _parsed(self, record: int) -> tuple[int, list[event_format.Scalar]]:
        """With each scalar's place counted from the start of the block."""
        start = int(self.starts[record])
        step, scalars = event_format.parsed(self.block[start : self.ends[record]])
        return step, [scalar._replace(at=start + scalar.at) for scalar in scalars]

    def _one_by_one(self, records: Array) -> Iterator[_Found]:
        points = defaultdict(list)
        for record in records:
            step, scalars = self._parsed(record)
            for tag, at, form in scalars:
                points[tag].append((record, step, *struct.unpack_from(form, self.block, at)))
        return (_Found(tag, *map(np.array, zip(*own))) for tag, own in points.items())

    def _of_one_size(self, records: Array, size: int) -> Iterator[_Found]:
        """Summaries that are the same but for the place where the first has its value are of one tag."""
        _, scalars = self._parsed(records[0])
        if len(scalars) != 1:
            yield from self._one_by_one(records)
            return
        _, at, form = scalars[0]
        offset = at - self.summaries[records[0]]
        summaries = np.lib.stride_tricks.sliding_window_view(self.bytes, size)[self.summaries[records]]
        value = summaries[:, offset : offset + struct.calcsize(form)]
        values = value.copy().view(form)[:, 0]
        value[:] = 0
        kinds = np.unique(summaries.view(f"V{size}")[:, 0], return_inverse=True)[1]
        order = np.argsort(kinds, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
            own = records[alike]
            _, scalars = self._parsed(own[0])
            if [(one.at - self.summaries[own[0]], one.format) for one in scalars] == [(offset, form)]:
                yield _Found(scalars[0].tag, own, self.steps[own], values[alike])
            else:
                yield from self._one_by_one(own)
