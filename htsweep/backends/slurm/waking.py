"""The controller job: a small job that runs htsweep for a batch at intervals, and queues its own successor.

Slurm has no policy that can give a job more memory and nothing like DAGMan, and nothing may run on the login node.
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
READING = 180  # seconds that a search may spend reading new results


def name(batch: Batch) -> str:
    return f"htsweep-wake-{batch.token}"


def render(batch: Batch, config: Options) -> dict[str, str]:
    log = log_path(batch, LOG)
    fixed = {
        "job-name": name(batch),
        "nodes": "1",
        "time": str(MINUTES),
        "time-min": str(FEWEST_MINUTES),
        **options.size(MEGABYTES, 1, config.memory_as),
    }
    fixed |= {"chdir": str(folder(batch)), "output": log, "error": log, "open-mode": "truncate"}
    flags = options.words(config.placement | config.wake_options | fixed | {"export": "ALL", "requeue": ""})
    return {OPTIONS: "\n".join([*flags, ""]), SCRIPT: Path(__file__).with_name(SCRIPT).read_text()}


def start(batch: Batch) -> str:
    interval = str(max(round(batch.settings.follow_interval), 1))
    flags = [*(batch.folder / OPTIONS).read_text(encoding="utf-8").splitlines(), f"--begin=now+{interval}"]
    script = [str(folder(batch) / SCRIPT), str(folder(batch)), interval, *wake_command(batch, READING)]
    return tools.submit([*flags, *script], batch.settings.scheduler_timeout, batch.folder)


def stop(batch: Batch) -> None:
    """Cancel the pending controller job. One that is already running finds nothing left to do and exits."""
    filters = [f"--user={os.getuid()}", f"--name={name(batch)}", "--state=PENDING"]
    tools.call(["scancel", *filters], batch.settings.scheduler_timeout)


def row_of(batch: Batch, rows: Iterable[tools.Row]) -> tools.Row | None:
    own_name = name(batch)
    return next((row for row in rows if row.name == own_name and row.is_live), None)


def has_ended(batch: Batch) -> bool:
    log = batch.folder / LOG
    return log.exists() and bool(re.search(rb"^htsweep ended", log.read_bytes(), re.M))
