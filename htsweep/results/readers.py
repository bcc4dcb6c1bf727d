"""Which reader a file that a run wrote is for. A new format is a module in metric_files/ and a line in READERS."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import IO

from htsweep.results.metric_files import csv_file, json_file, numpy_file, tensorboard_file, text_file
from htsweep.results.sheets import Sheet

Reader = Callable[[IO[bytes]], list[Sheet]]

READERS: dict[str, Reader] = {  # by the file's ending
    "npz": numpy_file.read_archive,
    "npy": numpy_file.read_array,
    "csv": csv_file.read,
    "tsv": csv_file.read,
    "json": json_file.read,
    "jsonl": json_file.read_lines,
    "ndjson": json_file.read_lines,
    "txt": text_file.read,
    "log": text_file.read,
}
BOUNDED = (tensorboard_file.read, text_file.read, numpy_file.read_array)  # these never hold the whole of a large file
_NOT_METRICS = re.compile(
    r"""(^|/)(wandb|\.hydra)/ | (^|/)\._ | (config|args|params|variant|metadata)[^/]*\.json$
    | (^|[/.])(meta|manifest|settings|options|vocab|tokenizer|added_tokens|index)\.json$""",
    re.I | re.X,
)


def reader_for(name: str, stated: bool = False) -> Reader | None:
    """A file that the user has `stated` is read whatever its name."""
    if _NOT_METRICS.search(name) and not stated:
        return None
    if "tfevents" in name.rpartition("/")[2]:
        return tensorboard_file.read
    return READERS.get(name.rpartition(".")[2].lower(), text_file.read if stated else None)
