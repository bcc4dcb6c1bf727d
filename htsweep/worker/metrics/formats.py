"""Which format a file that a run wrote has, to judge by its name."""

from __future__ import annotations

import re

from .. import patterns

_BY_ENDING = {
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


def format_of(name: str, stated: bool = False) -> str:
    """Nothing, if it holds no metrics. A file that the user has `stated` is read whatever its name."""
    if _NOT_METRICS.search(name) and not stated:
        return ""
    if "tfevents" in name.rpartition("/")[2]:
        return "tensorboard"
    return _BY_ENDING.get(name.rpartition(".")[2].lower(), "text" if stated else "")


def is_stated(name: str, file: str) -> bool:
    """Whether the user's `file` names it. It may do so with the results/ in front that tarballs have."""
    return bool(file and (patterns.verdict([file], name) or patterns.verdict([file], f"results/{name}")))
