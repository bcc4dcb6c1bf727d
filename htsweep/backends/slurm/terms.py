"""A batch as files for its jobs and options for sbatch. There is no #SBATCH line: options travel as arguments."""

from __future__ import annotations

import functools
import math
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from htsweep import units
from htsweep.backends import job_files, sandbox
from htsweep.backends.base import queue_name
from htsweep.backends.slurm import options, tools, waking
from htsweep.backends.slurm.fitting import Fit
from htsweep.backends.slurm.options import Options, Raw
from htsweep.backends.slurm.places import folder, log_path
from htsweep.errors import Finding, HtsweepError
from htsweep.files import damaged
from htsweep.progress import log
from htsweep.store import records
from htsweep.store.batch import Batch
from htsweep.values import Resources

FILE, SCRIPT = "slurm.json", "task.sh"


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


def for_an_array(batch: Batch, number: int, given: Raw) -> list[str]:
    """The arguments of sbatch."""
    ours = {"chdir": str(folder(batch)), "output": log_path(batch, f"arrays/{number}/%a.log"), "open-mode": "append"}
    ours["error"] = ours["output"]
    if "no-requeue" not in given:
        ours["requeue"] = ""
    return [*options.words(given | ours), str(folder(batch) / SCRIPT), str(folder(batch)), "task", str(number)]


def of(batch: Batch, given: Options, cluster: tools.Cluster) -> tuple[Terms, list[Finding]]:
    if not cluster.max_array:
        raise HtsweepError("this cluster takes no job arrays", "ask its staff to set MaxArraySize")
    fits = [Fit(batch, given, gpus) for gpus in sorted({run.command.resources.gpus for run in batch.runs})]
    most = min(cluster.max_array, given.max_array or cluster.max_array)
    agreed = Terms(cluster.name, most, given.memory_as, {fit.gpus: _options(fit) for fit in fits})
    return agreed, [doubt for fit in fits for doubt in fit.doubts()]


def _options(fit: Fit) -> Raw:
    batch = fit.batch
    ours = {"job-name": queue_name(batch), "export": "ALL", "nodes": str(batch.settings.nodes), "ntasks-per-node": "1"}
    return fit.given.for_runs(fit.gpus) | ours | fit.options()


def render(batch: Batch) -> dict[str, str]:
    given, cluster = options.read(batch), tools.cluster(batch.settings.scheduler_timeout)
    agreed, doubts = of(batch, given, cluster)
    for doubt in doubts:
        log.warning(f"{doubt.text}; {doubt.fix}")
    files, wakes = {FILE: records.text(agreed, indent=1)}, waking.render(batch, given)
    if batch.waits:  # its own runs go in a later batch, but a fault in their settings is found now
        return wakes | files
    hosting = job_files.Hosting(
        checkpoints=True, route="disk", patience=cluster.kill_wait / 2, signals_all=True, own_cgroup=True
    )
    jobs = job_files.render(batch, hosting)
    return {"sbatch.txt": _for_people(batch, agreed)} | files | jobs | _for_the_script(batch, given) | wakes


def _for_people(batch: Batch, agreed: Terms) -> str:
    lines = []
    for request, count in Counter(Request.of(batch, job) for job in range(len(batch.jobs))).items():
        lines += [f"# {units.plural(count, 'job')}, in arrays of up to {agreed.max_array:,}"]
        lines += [shlex.join(["sbatch", *options.words(agreed.allocation(request))])]
    return _lines(lines)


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
