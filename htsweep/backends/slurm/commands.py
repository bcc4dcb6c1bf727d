"""Calls to Slurm's commands, and the paths that are passed to them.

Each query covers all the user's jobs at once, because every call loads slurmctld.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htsweep.backends import run_tool
from htsweep.model.errors import HtsweepError, SchedulerError, SchedulerNoAnswer
from htsweep.store.batch import Batch

MISSING_HINT = "work on the cluster's login node, with its Slurm module loaded if it has one; or use --backend local"
FINAL_STATES = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"
}  # fmt: skip
_FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_")  # the user's defaults for these could hide jobs
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_JWT")
_NO_ANSWER_PATTERN = r"timed out|Unable to contact|Zero Bytes|Communication connection|Connection reset|standby mode"
_TEMPORARY_PATTERN = r"[Tt]emporar|[Pp]ermission denied|submissions? (is|are )?disabled|inactive or drain|[Mm]unge"


class JobLimitReached(SchedulerError):
    """The user has reached the site's limit on queued jobs."""


class RequestRefused(SchedulerError):
    """Slurm rejected the request itself, so repeating it will not help."""


class QueueRow(NamedTuple):
    """One line of squeue: a job, or a task of an array."""

    id: str  # the job id, which all tasks of an array share
    task: str  # the index in the array
    state: str
    reason: str
    end: str  # the Unix time of the job's end, if known
    name: str
    comment: str

    @property
    def is_active(self) -> bool:
        return self.state not in FINAL_STATES


class ClusterConfig(NamedTuple):
    name: str
    max_array: int
    kill_wait: int


class PartitionLimits(NamedTuple):
    """A partition's limits for one job on one node."""

    seconds: float = math.inf
    cpus: float = math.inf


def clean_environment() -> dict[str, str]:
    """Return the environment for Slurm's commands, without the user's filters or an enclosing job's variables."""
    dropped = (*_FILTER_VARIABLES, *(("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()))
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) or name.startswith(_CLUSTER_VARIABLES)
    }


def call(argv: list[str], timeout: float, lease_folder: Path | None = None, **variables: str) -> str:
    """Run a Slurm command and return its stdout. The type of error that is raised shows whether a retry can help."""
    env = clean_environment() | variables
    status, out, err = run_tool.run(argv, timeout, MISSING_HINT, lease_folder=lease_folder, env=env)
    if not status:
        return out
    lines = [line for line in (err.strip() or out).splitlines() if line.strip()]
    message = "; ".join(re.sub(r"^\w+: (error: )?", "", line) for line in lines)
    problem = f"{argv[0]} failed: {message}"
    if re.search(_NO_ANSWER_PATTERN, message):
        raise SchedulerNoAnswer(problem, "try again in a few minutes")
    if re.search(r"SubmitJob|job submit limit", message) and not re.search(r"(Max|Min|Grp)(?!Submit)[A-Z]", message):
        hint = "you have as many jobs in the queue as the site allows; wait for some, or cancel some"
        raise JobLimitReached(problem, hint)
    if re.search(_TEMPORARY_PATTERN, message):
        raise SchedulerError(problem, "try again later, on a login node")
    raise RequestRefused(problem, "check what the runs ask for, and the keys under `slurm`; see `htsweep doctor`")


def submit(arguments: list[str], timeout: float, lease_folder: Path) -> str:
    """Run sbatch and return the job's id. A site's wrapper script may print other lines first."""
    output = call(["sbatch", "--parsable", *arguments], 3 * timeout, lease_folder)
    if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", output, re.M)):
        raise SchedulerNoAnswer(f"sbatch printed no job id: {' '.join(output.split())}")
    return ids[-1]


def query_queue(timeout: float) -> list[QueueRow]:
    command = ["squeue", f"--user={os.getuid()}", "--all", "--states=all", "--array", "--noheader"]
    output = call([*command, "--format=%F|%K|%T|%r|%e|%j|%k"], timeout, SLURM_TIME_FORMAT="%s")
    rows = (line.split("|", len(QueueRow._fields) - 1) for line in output.splitlines())
    return [QueueRow(*row) for row in rows if len(row) == len(QueueRow._fields)]


def query_accounting(ids: Collection[str], timeout: float) -> dict[str, str]:
    """Return the last state of each task by ARRAY_INDEX, or nothing if the site has no accounting database."""
    with suppress(SchedulerError):
        command = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State"]
        return dict(re.findall(r"^(\d+_\d+)\|(\w+)", call([*command, f"--jobs={','.join(ids)}"], timeout), re.M))
    return {}


def query_cluster(timeout: float) -> ClusterConfig:
    config = dict(re.findall(r"^(\w+) *= (\S+)", call(["scontrol", "show", "config"], timeout), re.M))
    name = config.get("ClusterName", "")
    return ClusterConfig(name, int(config.get("MaxArraySize", 1001)), int(config.get("KillWait", 30)))


def query_partition_limits(partitions: str, timeout: float) -> PartitionLimits:
    """Return the highest limits among comma-separated partitions, or the default partition's if none is named."""
    output = call(["sinfo", "--all", "--exact", "--noheader", "--format=%P|%l|%c"], timeout)
    chosen = []
    for name, is_default, time_limit, cpus in re.findall(r"^([^|*\n]+)(\*?)\|(\S+)\|(\d+)", output, re.M):
        if name in partitions.split(",") if partitions else is_default:
            chosen.append(PartitionLimits(_parse_seconds(time_limit), int(cpus)))
    if not chosen:
        return PartitionLimits()
    return PartitionLimits(max(limit.seconds for limit in chosen), max(limit.cpus for limit in chosen))


def _parse_seconds(limit: str) -> float:
    """Parse a time limit from sinfo: [DAYS-][HOURS:]MINUTES:SECONDS, or a word for no limit."""
    parts = reversed(re.findall(r"\d+", limit))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400))) or math.inf


def batch_folder(batch: Batch) -> Path:
    """Return a path to the batch's folder that can never lead to a later folder of the same name."""
    if re.search(r"[\\\n]", str(batch.folder)):
        raise HtsweepError(f"Slurm cannot work in {batch.results}", "move the project to a path without a backslash")
    return batch.token_folder / ".."


def log_path(batch: Batch, pattern: str) -> str:
    """Return a log path for sbatch, in which only `pattern` can contain % placeholders."""
    return f"{str(batch_folder(batch)).replace('%', '%%')}/{pattern}"
