"""The small job that calls htsweep now and then for a batch, and queues its own successor.

Slurm has no policy that could give a job more memory, nor anything like DAGMan, and the login node is not ours to use.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from htsweep.backends.base import wake_command
from htsweep.backends.slurm import options, tools
from htsweep.backends.slurm.options import Options
from htsweep.backends.slurm.places import folder, log_path
from htsweep.store.batch import Batch

SCRIPT, OPTIONS, LOG = "wake.sh", "wake.txt", "wake.log"
MINUTES, FEWEST_MINUTES, MEGABYTES = 15, 5, 2000
READING = 180  # seconds that a search may spend on new results


def name(batch: Batch) -> str:
    return f"htsweep-wake-{batch.token}"


def render(batch: Batch, given: Options) -> dict[str, str]:
    log = log_path(batch, LOG)
    ours = {
        "job-name": name(batch),
        "nodes": "1",
        "time": str(MINUTES),
        "time-min": str(FEWEST_MINUTES),
        **options.size(MEGABYTES, 1, given.memory_as),
    }
    ours |= {"chdir": str(folder(batch)), "output": log, "error": log, "open-mode": "truncate"}
    words = options.words(given.placement | given.wake_options | ours | {"export": "ALL", "requeue": ""})
    return {OPTIONS: "\n".join([*words, ""]), SCRIPT: Path(__file__).with_name(SCRIPT).read_text()}


def start(batch: Batch) -> str:
    interval = str(max(round(batch.settings.follow_interval), 1))
    words = [*(batch.folder / OPTIONS).read_text(encoding="utf-8").splitlines(), f"--begin=now+{interval}"]
    script = [str(folder(batch) / SCRIPT), str(folder(batch)), interval, *wake_command(batch, READING)]
    return tools.submit([*words, *script], batch.settings.scheduler_timeout, batch.folder)


def stop(batch: Batch) -> None:
    """One that is at work finds nothing more to do, and ends by itself."""
    ours = [f"--user={os.getuid()}", f"--name={name(batch)}", "--state=PENDING"]
    tools.call(["scancel", *ours], batch.settings.scheduler_timeout)


def row_of(batch: Batch, rows: Iterable[tools.Row]) -> tools.Row | None:
    ours = name(batch)
    return next((row for row in rows if row.name == ours and row.is_live), None)


def has_ended(batch: Batch) -> bool:
    log = batch.folder / LOG
    return log.exists() and bool(re.search(rb"^htsweep ended", log.read_bytes(), re.M))
