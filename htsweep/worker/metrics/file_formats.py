"""Guess the format of a metric file from its name."""

from __future__ import annotations

import re

from ..file_patterns import match_patterns

_FORMAT_BY_EXTENSION = {
    "npz": "npz",
    "npy": "npy",
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "txt": "text",
    "log": "text",
}
_NOT_METRICS = re.compile(
    r"""(^|/)(wandb|\.hydra)/ | (^|/)\._ | (config|args|params|variant|metadata)[^/]*\.json$
    | (^|[/.])(meta|manifest|settings|options|vocab|tokenizer|added_tokens|index)\.json$""",
    re.I | re.X,
)


def guess_format(name: str, named_by_user: bool = False) -> str:
    """Return the format, or "" for a file without metrics. A file that the user named is always read."""
    if _NOT_METRICS.search(name) and not named_by_user:
        return ""
    if "tfevents" in name.rpartition("/")[2]:
        return "tensorboard"
    return _FORMAT_BY_EXTENSION.get(name.rpartition(".")[2].lower(), "text" if named_by_user else "")


def matches_file_setting(name: str, pattern: str) -> bool:
    """Return whether the setting `metric.file` matches a file. The setting may start with results/."""
    return bool(pattern) and any(match_patterns([pattern], path) for path in (name, f"results/{name}"))
