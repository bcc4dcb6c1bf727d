"""Tell the format of a metric file from its path."""

from __future__ import annotations

import re

from ..file_patterns import match_patterns

STREAMS = ("stdout", "stderr")
_NOT_METRICS = r"""(^|/)(wandb|\.hydra|_sources|[0-9a-f]{32}/(params|tags))/ | (^|/)\._
    | (config|args|params|hyper|variant|metadata)[^/]*\.json$ | (checkpoint|ckpt|weights)[^/]*\.np[yz]$
    | (^|/)samples_[^/]*\d{4}-\d\d-\d\dT[^/]*\.jsonl$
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


def choose_format(name: str, file: str, pattern: str) -> str:
    """Return the format of a file under the settings `metric.file` and `metric.pattern`, or "" if it is not read."""
    is_named = matches_file_setting(name, file)
    return "pattern" if is_named and pattern else guess_format(name, is_named)


def is_wanted(name: str, file: str, pattern: str) -> bool:
    """Return whether the settings `metric.file` and `metric.pattern` select a file or stream. Without them, all are."""
    return matches_file_setting(name, file) if file else not pattern or name in STREAMS


def matches_file_setting(name: str, pattern: str) -> bool:
    """Return whether the setting `metric.file` matches a file. The setting may start with results/."""
    return bool(pattern) and any(match_patterns([pattern], path) for path in (name, f"results/{name}"))
