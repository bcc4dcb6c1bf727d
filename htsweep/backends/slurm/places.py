"""The paths that are passed to Slurm."""

from __future__ import annotations

import re
from pathlib import Path

from htsweep.errors import HtsweepError
from htsweep.store.batch import Batch


def batch_folder(batch: Batch) -> Path:
    """Return a path to the batch's folder that can never lead to a later folder of the same name."""
    if re.search(r"[\\\n]", str(batch.folder)):
        raise HtsweepError(f"Slurm cannot work in {batch.results}", "move the project to a path without a backslash")
    return batch.token_folder / ".."


def log_path(batch: Batch, pattern: str) -> str:
    """Return a log path for sbatch, in which only `pattern` can contain % placeholders."""
    return f"{str(batch_folder(batch)).replace('%', '%%')}/{pattern}"
