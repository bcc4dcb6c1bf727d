"""Choose the reader for a metric file. A new format needs a reader and a line in READERS."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO

from htsweep.results.metric_files import csv_file, json_file, numpy_file, tensorboard_file, text_file
from htsweep.results.sheets import Sheet
from htsweep.worker.metrics.formats import format_of

Reader = Callable[[IO[bytes]], list[Sheet]]

READERS: dict[str, Reader] = {
    "npz": numpy_file.read_archive,
    "npy": numpy_file.read_array,
    "csv": csv_file.read,
    "json": json_file.read,
    "jsonl": json_file.read_lines,
    "text": text_file.read,
    "tensorboard": tensorboard_file.read,
}
BOUNDED = (tensorboard_file.read, text_file.read, numpy_file.read_array)  # these never load the whole of a large file


def reader_for(name: str, stated: bool = False) -> Reader | None:
    return READERS.get(format_of(name, stated))
