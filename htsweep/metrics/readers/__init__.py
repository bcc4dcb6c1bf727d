"""One reader for each format of metric file. A reader takes an open file and returns its raw tables.

A new format needs a module here, a line in READERS, and its extension in worker/metrics/file_formats.py. With the
extension in worker/file_patterns.py too, the worker also keeps copies of its files at checkpoints.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import IO

from htsweep.metrics.raw_table import RawTable
from htsweep.metrics.readers import csv_file, json_file, numpy_arrays, tensorboard_file, text_file
from htsweep.worker.metrics.file_formats import guess_format

MetricReader = Callable[[IO[bytes]], list[RawTable]]

READERS: dict[str, MetricReader] = {
    "npz": numpy_arrays.read_npz,
    "npy": numpy_arrays.read_npy,
    "csv": csv_file.read,
    "json": json_file.read,
    "jsonl": json_file.read_lines,
    "text": text_file.read,
    "tensorboard": tensorboard_file.read,
}
BOUNDED_READERS = (tensorboard_file.read, text_file.read, numpy_arrays.read_npy)  # these never load a large file whole


def find_reader(name: str, named_by_user: bool = False) -> MetricReader | None:
    return READERS.get(guess_format(name, named_by_user))
