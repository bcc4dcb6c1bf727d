"""Tell the format of a metric file from its path, and find a last row that was cut off."""

from __future__ import annotations

import json
import re

from ..file_patterns import match_patterns
from .name_heuristics import counter_rank

STREAMS = ("stdout", "stderr")
EDGE_BYTES = 65536  # bytes to read from each end of a file
_WRITE_BUFFER = 4096  # a smaller file cannot have been cut at the end of a write buffer
_NOT_METRICS = r"""(^|/)(wandb|\.hydra|_sources|[0-9a-f]{32}/(params|tags))/ | (^|/)\._
    | (config|args|params|variant|metadata)[^/]*\.json$ | (^|/)samples_[^/]*\d{4}-\d\d-\d\dT[^/]*\.jsonl$
    | (^|[/.])(meta|manifest|settings|options|vocab|tokenizer|added_tokens|index)\.json$"""
# The first match decides.
_FORMATS = (
    (r"(^|/)[^/.][^/]*\.wandb$", "wandb"),
    (r"(^|/)wandb-summary\.json$", "wandb summary"),
    (_NOT_METRICS, ""),
    (r"(^|/)[0-9a-f]{32}/metrics/", "mlflow"),
    (r"(^|/)plots/metrics/.*\.tsv$", "dvclive"),
    (r"tfevents[^/]*$", "tensorboard"),
    (r"\.[ct]sv$", "csv"),
    (r"\.(jsonl|ndjson)$", "jsonl"),
    (r"\.json$", "json"),
    (r"\.npz$", "npz"),
    (r"\.npy$", "npy"),
    (r"\.(txt|log|out)$", "text"),
)


def guess_format(name: str, named_by_user: bool = False) -> str:
    """Return the format, or "" for a file without metrics. A file that the user named is always read."""
    for pattern, file_format in _FORMATS:
        if (file_format or not named_by_user) and re.search(pattern, name, re.I | re.X):
            return file_format
    return "text" if named_by_user else ""


def matches_file_setting(name: str, pattern: str) -> bool:
    """Return whether the setting `metric.file` matches a file. The setting may start with results/."""
    return bool(pattern) and any(match_patterns([pattern], path) for path in (name, f"results/{name}"))


def truncated_row_length(file_format: str, start: bytes, end: bytes, killed: bool) -> int:
    """Return the length of a truncated last row, or 0. `start` and `end` are the first and last bytes of the file.

    Some programs never end a file with a newline, so a last line counts as complete unless shown otherwise.
    """
    before, newline, last = end.rpartition(b"\n")
    if not (newline and last):
        return 0
    if file_format == "jsonl":
        return 0 if _is_json(last) else len(last)
    names = re.split(r"[^\w/ .-]+", start.decode("utf-8", "replace"))
    if file_format != "csv" or not any(map(counter_rank, names)):  # without a step column it may not be a log
        return 0
    previous = before.rpartition(b"\n")[2]
    separator = next((mark for mark in (b"\t", b";", b"|", b",") if mark in previous), b" ")
    is_short = last.count(separator) < previous.count(separator)
    return len(last) if is_short or (killed and len(end) >= _WRITE_BUFFER) else 0


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
