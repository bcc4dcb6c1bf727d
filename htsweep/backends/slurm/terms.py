"""A batch as files for its jobs and options for sbatch. There is no #SBATCH line: options travel as arguments."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from htsweep.backends import job_files, sandbox
from htsweep.backends.slurm import options, tools, waking
from htsweep.backends.slurm.options import Options, Raw
from htsweep.backends.slurm.places import folder, log_path
from htsweep.errors import HtsweepError
from htsweep.files import damaged
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.values import Resources

FILE, SCRIPT = "slurm.json", "task.sh"
TIME_TO_PACK = 120  # seconds after the grace, for a job that is near its time limit
TIME_TO_START = 600  # for a job to unpack and set up


class Request(NamedTuple):
    """What may differ between the arrays of a batch. The most demanding sorts last."""

    gpus: int
    megabytes: int
    cpus: int
    avoid: tuple[str, ...] = ()  # nodes

    @classmethod
    def of(cls, batch: Batch, job: int) -> Request:
        return _request(batch.jobs[job][0].command.resources)


@functools.cache
def _request(asked: Resources) -> Request:
    return Request(asked.gpus, math.ceil(asked.memory_gb * 1024), asked.cpus)


@dataclass
class Terms:
    """What was settled with the cluster when the batch was sent, and holds for its later arrays too."""

    cluster: str
    max_array: int
    memory_as: str
    options: dict[int, Raw]  # by the number of GPUs

    def allocation(self, request: Request) -> Raw:
        given = self.options[request.gpus] | options.size(request.megabytes, request.cpus, self.memory_as)
        if request.avoid:
            given["exclude"] = ",".join(filter(None, [given.get("exclude"), *request.avoid]))
        return given


def read(batch: Batch) -> Terms:
    if not (terms := records.read(batch.folder / FILE, Terms)):
        raise damaged(batch.folder / FILE, "it is gone")
    return terms


def queue_name(batch: Batch) -> str:
    return re.sub(r"[^\w.+-]", "_", batch.sweep, flags=re.A)


def for_an_array(batch: Batch, number: int, given: Raw) -> list[str]:
    """The arguments of sbatch."""
    ours = {"chdir": str(folder(batch)), "output": log_path(batch, f"arrays/{number}/%a.log"), "open-mode": "append"}
    ours["error"] = ours["output"]
    if "no-requeue" not in given:
        ours["requeue"] = ""
    return [*options.words(given | ours), str(folder(batch) / SCRIPT), str(folder(batch)), "task", str(number)]


def of(batch: Batch, given: Options, cluster: tools.Cluster) -> Terms:
    if not cluster.max_array:
        raise HtsweepError("this cluster takes no job arrays", "ask its staff to set MaxArraySize")
    kinds = sorted({run.command.resources.gpus for run in batch.runs})
    most = min(cluster.max_array, given.max_array or cluster.max_array)
    return Terms(cluster.name, most, given.memory_as, {gpus: _options(batch, given, gpus) for gpus in kinds})


def _options(batch: Batch, given: Options, gpus: int) -> Raw:
    own, nodes = given.for_runs(gpus), batch.settings.nodes
    own |= {"job-name": queue_name(batch), "export": "ALL", "nodes": str(nodes), "ntasks-per-node": "1"}
    warning = min(batch.settings.grace + TIME_TO_PACK, 0xFFFF)
    if limit := given.time or _time_needed(batch, own.get("partition", ""), warning):
        own["time"], warning = str(math.ceil(limit / 60)), min(warning, limit / 2)
    return own | {"signal": f"B:USR1@{warning:.0f}"}


def _time_needed(batch: Batch, partitions: str, warning: float) -> float:
    """By `timeout`, if every run has one. A job that asked for more than its partition allows would never start."""
    limits = [[batch.timeout(run) for run in runs] for runs in batch.jobs]
    if not (batch.runs and all(map(all, limits))):
        return 0
    needed = max(map(sum, limits)) * (batch.settings.retries + 1) + warning + TIME_TO_START
    allowed = tools.time_limit(partitions, batch.settings.scheduler_timeout)
    return min(needed, max(map(_seconds, allowed), default=math.inf))


def _seconds(limit: str) -> float:
    """Of what sinfo prints: [DAYS-][HOURS:]MINUTES:SECONDS, or a word."""
    parts = reversed(re.findall(r"\d+", limit))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400))) or math.inf


def render(batch: Batch) -> dict[str, str]:
    given, cluster = options.read(batch), tools.cluster(batch.settings.scheduler_timeout)
    wakes = waking.render(batch, given)
    files = {FILE: records.text(of(batch, given, cluster), indent=1)}
    if batch.waits:  # its own runs go in a later batch, but a fault in their settings is found now
        return files | wakes
    hosting = job_files.Hosting(checkpoints=True, route="disk", patience=cluster.kill_wait / 2, own_cgroup=True)
    return files | job_files.render(batch, hosting) | _for_the_script(batch, given) | wakes


def _for_the_script(batch: Batch, given: Options) -> dict[str, str]:
    settings = batch.settings
    links = (str(word) for pair in sandbox.links(batch).items() for word in pair)
    facts = [batch.token, given.scratch, settings.nodes, settings.recovery.max_starts, job_files.JOBS_PER_FILE]
    return {
        "task.txt": _lines([*map(str, facts), *sandbox.command(batch, "{sandbox}", given.apptainer)]),
        "links.txt": _lines(links),
        SCRIPT: Path(__file__).with_name(SCRIPT).read_text(),
    }


def _lines(words: Iterable[str]) -> str:
    return "".join(f"{word}\n" for word in words)
