"""One reader for each format of metric file. A new format needs a reader here, and a line in file_formats.py."""

from __future__ import annotations

import re

from ..file_formats import guess_format
from . import arrays, csv_file, json_file, printed, tensorboard, trackers
from .base import Reader, ReadOptions

_READERS = {
    "npz": arrays.NpzReader,
    "npy": arrays.NpyReader,
    "json": json_file.JsonReader,
    "jsonl": json_file.JsonLinesReader,
    "tensorboard": tensorboard.TensorBoardReader,
    "wandb": trackers.WandbReader,
    "wandb summary": trackers.WandbSummaryReader,
    "mlflow": trackers.MlflowReader,
    "dvclive": trackers.DvcliveReader,
    "printed": printed.PrintedReader,
    "pattern": printed.PatternReader,
}
_FIRST_LINES = {"mlflow": rb"\d+ \S+", "dvclive": rb"(timestamp\t)?step\t[^\t\n]+\n"}


def open_reader(file_format: str, path: str, start: bytes, options: ReadOptions) -> Reader | None:
    """Return a reader for a file that begins with `start`, or None if it holds no metrics of that format."""
    if file_format in _FIRST_LINES and not re.match(_FIRST_LINES[file_format], start):  # it only lies in such a folder
        file_format = guess_format(path.rpartition("/")[2]) or "text"
    if file_format in ("json", "text") and json_file.is_json_lines(start):
        file_format = "jsonl"
    elif file_format == "text" and start.lstrip().startswith(b'{"'):
        file_format = "json" if start.count(b"\n") < 2 else "jsonl"
    elif file_format == "text" and re.match(rb'\s*\[\s*{\s*"', start):
        file_format = "json"
    elif file_format in ("csv", "text"):
        return csv_file.open_table(path, start, options, is_sure=file_format == "csv")
    return _READERS[file_format](path, options)
