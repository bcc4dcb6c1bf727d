"""Paths as Slurm is given them."""

from __future__ import annotations

import re
from pathlib import Path

from htsweep.errors import HtsweepError
from htsweep.store.batch import Batch


def folder(batch: Batch) -> Path:
    """The batch's own. Once that is deleted, this never leads to a new one of its name."""
    if re.search(r"[\\\n]", str(batch.folder)):
        raise HtsweepError(f"Slurm cannot work in {batch.results}", "move the project to a path without a backslash")
    return batch.anchor / ".."


def log_path(batch: Batch, pattern: str) -> str:
    return f"{str(folder(batch)).replace('%', '%%')}/{pattern}"
