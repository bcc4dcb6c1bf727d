"""The public names for writing a backend in another package. docs/backends.md has an example."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

from htsweep.backends import job_files, shared_filesystem
from htsweep.backends.base import HELD_FOR_DISK_SPACE, Backend, BatchState, JobState
from htsweep.backends.capabilities import (
    TAIL_BYTES,
    DefersSubmission,
    FetchesProgress,
    HasSchedulerIds,
    HoldsJobs,
    LogsJobStarts,
    OpensShell,
    TailsLogs,
    TakesLauncherOptions,
)
from htsweep.backends.job_files import SchedulerFeatures
from htsweep.backends.job_files import render as render_jobs
from htsweep.backends.run_tool import run as run_tool
from htsweep.config import site_profile, yaml_document
from htsweep.config.schema import boolean, count, duration, key, read_dataclass, require_mapping, size, text
from htsweep.model.errors import BatchPartlyRefused, CheckResult, HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.store.batch import Batch, Receipt

__all__ = [
    "HELD_FOR_DISK_SPACE", "TAIL_BYTES", "Backend", "Batch", "BatchPartlyRefused", "BatchState", "CheckResult",
    "DefersSubmission", "FetchesProgress", "HasSchedulerIds", "HoldsJobs", "HtsweepError", "JobState", "LogsJobStarts",
    "OpensShell", "Receipt", "SchedulerError", "SchedulerFeatures", "SchedulerNoAnswer", "TailsLogs",
    "TakesLauncherOptions", "boolean", "count", "duration", "key", "prepare_job", "read_options", "render_jobs",
    "run_tool", "size", "text",
]  # fmt: skip

Options = TypeVar("Options")


def read_options(batch: Batch, options_class: type[Options]) -> Options:
    """Read the section that is named after the batch's backend. The settings override the site profile.

    Args:
        batch: The batch whose settings to read.
        options_class: A dataclass whose fields are declared with `key`.

    Raises:
        HtsweepError: The section has an unknown key or a bad value.
    """
    merged: dict[str, Any] = {}
    for source in (site_profile.load(batch.project, batch.settings).sections, batch.settings.raw):
        merged = yaml_document.merge(merged, require_mapping(source.get(batch.backend) or {}, batch.backend))
    return read_dataclass(options_class, merged, batch.backend)


def prepare_job(batch: Batch, job: int, sandbox: Path) -> list[str]:
    """Make an empty folder the sandbox of a job that can see the project's files.

    Args:
        batch: A batch whose `render_jobs` files have been written.
        job: The job's index in `batch.jobs`.
        sandbox: The folder's absolute path. It gets symlinks into the project.

    Returns:
        The command that runs the job, with the sandbox as its working directory.
    """
    return [*shared_filesystem.create_sandbox(batch, sandbox), f"jobs/{job_files.file_name(job)}", str(job)]
