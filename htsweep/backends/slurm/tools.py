"""Slurm's own commands. Each question is one call for all of the user's jobs, since every call loads the controller."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htsweep.backends import programs
from htsweep.errors import NoAnswer, SchedulerError

ELSEWHERE = "work on the cluster's login node, with its Slurm module loaded if it has one; or use --backend local"
ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_")  # a user's defaults, which would hide jobs from us
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_JWT")
_SILENCE = r"timed out|Unable to contact|Zero Bytes|Communication connection|Connection reset|standby mode"
_NOT_NOW = r"[Tt]emporar|[Pp]ermission denied|submissions? (is|are )?disabled|inactive or drain|[Mm]unge"


class NoRoom(SchedulerError):
    """The user may not have so many jobs in the queue."""


class Refused(SchedulerError):
    """For what was asked, so that asking again is of no use."""


class Row(NamedTuple):
    """A job, or a task of an array, that the controller still knows."""

    id: str  # of its array
    task: str  # its index
    state: str
    reason: str
    end: str  # in seconds, if it has come
    name: str
    comment: str

    @property
    def is_live(self) -> bool:
        return self.state not in ENDED


class Cluster(NamedTuple):
    name: str
    max_array: int
    kill_wait: int


class Limits(NamedTuple):
    """Of one job on one node."""

    seconds: float = math.inf
    cpus: float = math.inf


def environment() -> dict[str, str]:
    """Ours, without what a job that we may be running in would pass on to those that we send."""
    dropped = (*_FILTERS, *(("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()))
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) or name.startswith(_OF_THE_CLUSTER)
    }


def call(argv: list[str], timeout: float, owning: Path | None = None, **variables: str) -> str:
    status, out, err = programs.run(argv, timeout, ELSEWHERE, owning=owning, env=environment() | variables)
    if not status:
        return out
    said = "; ".join(re.sub(r"^\w+: (error: )?", "", one) for one in (err.strip() or out).splitlines() if one.strip())
    problem = f"{argv[0]} failed: {said}"
    if re.search(_SILENCE, said):
        raise NoAnswer(problem, "try again in a few minutes")
    if re.search(r"SubmitJob|job submit limit", said) and not re.search(r"(Max|Min|Grp)(?!Submit)[A-Z]", said):
        raise NoRoom(problem, "you have as many jobs in the queue as the site allows; wait for some, or cancel some")
    if re.search(_NOT_NOW, said):
        raise SchedulerError(problem, "try again later, on a login node")
    raise Refused(problem, "check what the runs ask for, and the keys under `slurm`; see `htsweep doctor`")


def submit(arguments: list[str], timeout: float, owning: Path) -> str:
    """Returns the job's id. A site's wrapper may print other lines first."""
    answer = call(["sbatch", "--parsable", *arguments], 3 * timeout, owning)
    if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.M)):
        raise NoAnswer(f"sbatch named no job: {' '.join(answer.split())}")
    return ids[-1]


def queue(timeout: float) -> list[Row]:
    command = ["squeue", f"--user={os.getuid()}", "--all", "--states=all", "--array", "--noheader"]
    answer = call([*command, "--format=%F|%K|%T|%r|%e|%j|%k"], timeout, SLURM_TIME_FORMAT="%s")
    rows = (line.split("|", len(Row._fields) - 1) for line in answer.splitlines())
    return [Row(*row) for row in rows if len(row) == len(Row._fields)]


def accounts(ids: Collection[str], timeout: float) -> dict[str, str]:
    """The last state of each ARRAY_INDEX, where the site keeps accounts."""
    with suppress(SchedulerError):
        command = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State"]
        return dict(re.findall(r"^(\d+_\d+)\|(\w+)", call([*command, f"--jobs={','.join(ids)}"], timeout), re.M))
    return {}


def cluster(timeout: float) -> Cluster:
    config = dict(re.findall(r"^(\w+) *= (\S+)", call(["scontrol", "show", "config"], timeout), re.M))
    return Cluster(
        config.get("ClusterName", ""), int(config.get("MaxArraySize", 1001)), int(config.get("KillWait", 30))
    )


def limits(partitions: str, timeout: float) -> Limits:
    """The most that any of these gives, or the default one if none is named."""
    answer = call(["sinfo", "--all", "--exact", "--noheader", "--format=%P|%l|%c"], timeout)
    rows = re.findall(r"^([^|*\n]+)(\*?)\|(\S+)\|(\d+)", answer, re.M)
    chosen = [row for row in rows if (row[0] in partitions.split(",") if partitions else row[1])]
    if not chosen:
        return Limits()
    return Limits(max(_seconds(row[2]) for row in chosen), max(int(row[3]) for row in chosen))


def _seconds(limit: str) -> float:
    """Of what sinfo prints: [DAYS-][HOURS:]MINUTES:SECONDS, or a word."""
    parts = reversed(re.findall(r"\d+", limit))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400))) or math.inf
