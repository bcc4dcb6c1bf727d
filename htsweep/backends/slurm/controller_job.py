"""The controller job: a small job that runs htsweep for a batch at intervals, and queues its own successor.

Slurm has no policy that can give a job more memory and nothing like DAGMan, and nothing may run on the login node.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from htsweep.backends.base import controller_command
from htsweep.backends.slurm import commands, options
from htsweep.backends.slurm.commands import batch_folder, log_path
from htsweep.backends.slurm.options import SlurmOptions
from htsweep.store.batch import Batch

SCRIPT, OPTIONS_FILE, LOG_FILE = "wake.sh", "wake.txt", "wake.log"
MINUTES, MIN_MINUTES, MEGABYTES = 15, 5, 2000
MAX_READ_SECONDS = 180  # how long a search may spend reading new results


def _job_name(batch: Batch) -> str:
    return f"htsweep-wake-{batch.token}"


def render(batch: Batch, config: SlurmOptions) -> dict[str, str]:
    log = log_path(batch, LOG_FILE)
    fixed = {"job-name": _job_name(batch), "nodes": "1", "time": str(MINUTES), "time-min": str(MIN_MINUTES)}
    fixed |= options.size_options(MEGABYTES, 1, config.memory_as)
    fixed |= {"chdir": str(batch_folder(batch)), "output": log, "error": log, "open-mode": "truncate"}
    flags = options.to_flags(config.placement | config.wake_options | fixed | {"export": "ALL", "requeue": ""})
    return {OPTIONS_FILE: "\n".join([*flags, ""]), SCRIPT: Path(__file__).with_name(SCRIPT).read_text()}


def start(batch: Batch) -> str:
    interval = str(max(round(batch.settings.follow_interval), 1))
    flags = [*(batch.folder / OPTIONS_FILE).read_text(encoding="utf-8").splitlines(), f"--begin=now+{interval}"]
    folder = batch_folder(batch)
    script = [str(folder / SCRIPT), str(folder), interval, *controller_command(batch, MAX_READ_SECONDS)]
    return commands.submit([*flags, *script], batch.settings.scheduler_timeout, batch.folder)


def stop(batch: Batch) -> None:
    """Cancel the pending controller job. One that is already running finds nothing left to do and exits."""
    filters = [f"--user={os.getuid()}", f"--name={_job_name(batch)}", "--state=PENDING"]
    commands.call(["scancel", *filters], batch.settings.scheduler_timeout)


def find_row(batch: Batch, rows: Iterable[commands.QueueRow]) -> commands.QueueRow | None:
    own_name = _job_name(batch)
    return next((row for row in rows if row.name == own_name and row.is_active), None)


def has_finished(batch: Batch) -> bool:
    log = batch.folder / LOG_FILE
    return log.exists() and bool(re.search(rb"^htsweep ended", log.read_bytes(), re.M))
