"""Which reader a file that a run wrote is for. A new format is a module in metric_files/ and a line in READERS."""

from __future__ import annotations

import re
from collections.abc import Callable

from htsweep.results.curves import Curves
from htsweep.results.metric_files import csv_file, json_file, npz_file, tensorboard_file

Reader = Callable[[bytes], Curves]

READERS: dict[str, Reader] = {  # by the file's ending
    "npz": npz_file.read,
    "csv": csv_file.read,
    "tsv": csv_file.read,
    "json": json_file.read,
    "jsonl": json_file.read_lines,
    "ndjson": json_file.read_lines,
}
_NOT_METRICS = re.compile(
    r"(^|/)(wandb|\.hydra)/|(^|/)[^/]*(config|args|params|variant|metadata)[^/]*\.json$|(^|/)\._", re.I
)


def reader_for(name: str) -> Reader | None:
    if _NOT_METRICS.search(name):
        return None
    if "tfevents" in name:
        return tensorboard_file.read
    return READERS.get(name.rpartition(".")[2].lower())
