"""Choose the reader for a metric file. A new format needs a reader and a line in READERS."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO

from htsweep.results.metric_files import csv_file, json_file, numpy_file, tensorboard_file, text_file
from htsweep.results.sheets import RawTable
from htsweep.worker.metrics.formats import guess_format

MetricReader = Callable[[IO[bytes]], list[RawTable]]

READERS: dict[str, MetricReader] = {
    "npz": numpy_file.read_npz,
    "npy": numpy_file.read_npy,
    "csv": csv_file.read,
    "json": json_file.read,
    "jsonl": json_file.read_lines,
    "text": text_file.read,
    "tensorboard": tensorboard_file.read,
}
BOUNDED_READERS = (
    tensorboard_file.read,
    text_file.read,
    numpy_file.read_npy,
)  # these never load the whole of a large file


def find_reader(name: str, named_by_user: bool = False) -> MetricReader | None:
    return READERS.get(guess_format(name, named_by_user))
