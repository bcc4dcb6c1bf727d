"""Calls to Slurm's commands, and the paths that are passed to them.

Each query covers all the user's jobs at once, because every call loads slurmctld.
"""

from __future__ import annotations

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
# The user's defaults for these could hide jobs, or submit them to a cluster whose queue we do not read.
_FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_", "SBATCH_CLUSTERS")
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_JWT")
# The messages are those of Slurm's slurm_errno.c. After an error in the exchange, the request may have been accepted.
_NO_ANSWER_PATTERN = (
    r"timed out|Unable to contact|Zero Bytes|Communication \w+ failure|Connection (reset|rejected|forced)|standby mode"
    r"|Unexpected message|socket error|Message \w+ failure|[Aa]uthentication (error|credential)|unpack credential"
    r"|Insane message|Header lengths|file descriptor|would block|shutting down|Broken pipe"
)
_TEMPORARY_PATTERN = (
    r"[Tt]emporar|try again|Rate limit|Unable to create job record|MaxJobCount|I/O error writing|internal error"
    r"|(submissions?|presently) (is |are )?disabled|inactive or drain|[Mm]unge|connect to database"
)
_NAMED_LIMIT_PATTERN = r"(Max|Min|Grp)[A-Z]"


class JobLimitReached(SchedulerError):
    """The user has reached the site's limit on queued jobs."""


class RequestRefused(SchedulerError):
    """Slurm rejected the request itself, so repeating it will not help."""


class PolicyViolated(RequestRefused):
    """A site's submit plugin returned Slurm's accounting error, which can mean a full queue or anything else."""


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


class Slurm(NamedTuple):
    """The commands of one cluster."""

    timeout: float
    cluster: str = ""  # the value of --clusters, or "" for the cluster of this machine

    def command(self, tool: str, *arguments: str) -> list[str]:
        is_named = self.cluster and tool != "sacctmgr"  # the database serves all clusters
        return [tool, *([f"--clusters={self.cluster}"] if is_named else []), *arguments]

    def call(self, tool: str, *arguments: str, **variables: str) -> str:
        """Run a command and return its stdout. The type of error that is raised shows whether a retry can help."""
        return _run(self.command(tool, *arguments), self.timeout, None, variables)[0]

    def submit(self, arguments: list[str], lease_folder: Path | None = None) -> str:
        """Run sbatch and return the job's id. A site's wrapper script may print other lines first."""
        output, _ = _run(self.command("sbatch", "--parsable", *arguments), 3 * self.timeout, lease_folder, {})
        if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", output, re.M)):
            raise SchedulerNoAnswer(f"sbatch printed no job id: {' '.join(output.split())}")
        return ids[-1]

    def test(self, flags: list[str]) -> int:
        """Ask whether sbatch would accept a job. Return the number of CPUs that it would get, or 0 if not told."""
        streams = _run(self.command("sbatch", "--test-only", *flags, "--wrap=true"), self.timeout, None, {})
        allocation = re.search(r"using (\d+) processors", "".join(streams))
        return int(allocation[1]) if allocation else 0

    def query_queue(self) -> list[QueueRow]:
        flags = [f"--user={os.getuid()}", "--all", "--states=all", "--array", "--noheader"]
        output = self.call("squeue", *flags, "--format=%F|%K|%T|%r|%e|%j|%k", SLURM_TIME_FORMAT="%s")
        rows = (line.split("|", len(QueueRow._fields) - 1) for line in output.splitlines())
        return [QueueRow(*row) for row in rows if len(row) == len(QueueRow._fields)]

    def query_accounting(self, ids: Collection[str]) -> dict[str, str]:
        """Return the last state of each task by ARRAY_INDEX, or nothing if the site has no accounting database."""
        with suppress(SchedulerError):
            flags = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State", f"--jobs={','.join(ids)}"]
            return dict(re.findall(r"^(\d+_\d+)\|(\w+)", self.call("sacct", *flags), re.M))
        return {}


def is_in_a_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def clean_environment() -> dict[str, str]:
    """Return the environment for Slurm's commands, without the user's filters or an enclosing job's variables."""
    dropped = (*_FILTER_VARIABLES, *(("SLURM_", "SRUN_") if is_in_a_job() else ()))
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) or name.startswith(_CLUSTER_VARIABLES)
    }


def _run(argv: list[str], timeout: float, lease_folder: Path | None, variables: dict[str, str]) -> tuple[str, str]:
    env = clean_environment() | variables
    status, out, err = run_tool.run(argv, timeout, MISSING_HINT, lease_folder=lease_folder, env=env)
    if not status:
        return out, err
    lines = [line for line in (err.strip() or out).splitlines() if line.strip()]
    lines = [line for line in lines if not line.endswith("Unspecified error")] or lines  # after a plugin's own words
    message = "; ".join(re.sub(r"^\w+: (error: )?", "", line).rstrip(". ") for line in lines)
    problem = f"{argv[0]} failed: {message}"
    if status < 0 or re.search(_NO_ANSWER_PATTERN, message):
        raise SchedulerNoAnswer(problem, "try again in a few minutes")
    if "SubmitJob" in message:
        hint = "you have as many jobs in the queue as the site allows; wait for some, or cancel some"
        raise JobLimitReached(problem, hint)
    if "be reached now" in message:
        raise SchedulerError(problem, "check `slurm.cluster`, or try again later")
    if re.search(_TEMPORARY_PATTERN, message):
        raise SchedulerError(problem, "try again later, on a login node")
    hint = "check what the runs ask for, and the keys under `slurm`; `htsweep doctor` tries other settings"
    is_unexplained = "accounting/QOS policy" in message and not re.search(_NAMED_LIMIT_PATTERN, message)
    raise (PolicyViolated if is_unexplained else RequestRefused)(problem, hint)


def batch_folder(batch: Batch) -> Path:
    """Return a path to the batch's folder that can never lead to a later folder of the same name."""
    if re.search(r"[\\\n]", str(batch.folder)):
        raise HtsweepError(f"Slurm cannot work in {batch.results}", "move the project to a path without a backslash")
    return batch.token_folder / ".."


def log_path(batch: Batch, pattern: str) -> str:
    """Return a log path for sbatch, in which only `pattern` can contain % placeholders."""
    return f"{str(batch_folder(batch)).replace('%', '%%')}/{pattern}"
