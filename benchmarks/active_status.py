"""`status` of a sweep that is under way: its time, and its file operations, each of which is a round trip on NFS."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import UNMATCHED, Results, Scratch, rig

NEW = 10  # runs that end between two calls


class SimulatedSweep:
    """A real queued sweep, whose runs are made to end: each gets a copy of one real run's events and files."""

    def __init__(self, folder: Path, real: Scratch, runs: int) -> None:
        self.project = Scratch(folder, [UNMATCHED.format(n) for n in range(runs // 10)], **{"t.py": ""})
        self.project.run("htsweep submit s 10 -s max_idle=10")
        self.results, self.runs, self.left = self.project.root / "results/s", runs, iter(range(runs - 1, 9, -1))
        theirs, ours = (project.root / "results/s/records/batch_1" for project in (real, self.project))
        old, new = (json.loads((batch / "manifest.json").read_text())["stamp"] for batch in (theirs, ours))
        self.events = (theirs / "events.log").read_text()
        self.outcome = (theirs / "outcomes/0.json").read_text().replace(old, new)
        self.tarball = (real.root / "results/s/results_0.tar.gz").read_bytes().replace(old.encode(), new.encode())
        self.done = 0
        (ours / "outcomes").mkdir()

    def end(self, count: int) -> None:
        batch = self.results / "records/batch_1"
        with (batch / "events.log").open("a") as log:
            for run in itertools.islice(self.left, count):
                (self.results / f"results_{run}.tar.gz").write_bytes(self.tarball)
                (batch / f"outcomes/{run}.json").write_text(self.outcome)
                log.write(re.sub(r"(?m)^(\d{3} \(\d+)\.000\.", rf"\g<1>.{run:03}.", self.events))
                self.done += 1

    def status(self, before: str = "") -> float:
        seconds = self.project.time(f"{before} htsweep status s > said")
        assert f"({self.done:,} done, {self.runs - self.done:,} queued)" in (self.project.root / "said").read_text()
        return seconds

    def operations(self) -> int:
        """The calls of htsweep's own process that name a file of the project, or list a folder of it."""
        self.status("strace -y -o calls -e trace=%file,getdents64 -e signal=none")
        calls, root = (self.project.root / "calls").read_text(), re.escape(str(self.project.root))
        return len(re.findall(rf'^(?:getdents64\(\d+<{root}|[^"\n]*"(?:{root}|[^/"]))', calls, re.M))


@contextmanager
def _queued_by_the_recipe(folder: Path, runs: int) -> Iterator[Callable[[], float]]:
    """A timer of the query. The jobs have a pool of their own, since removing so many takes minutes."""
    with rig("condor-pool", "CONDOR_CONFIG", POOL_CONFIG=f"MAX_JOBS_PER_SUBMISSION = {runs}") as (config,):
        recipe = Scratch(folder, [UNMATCHED.format(n) for n in range(runs // 10)])
        recipe.run(f"CONDOR_CONFIG={config} condor_submit job.sub seeds=10 && sleep 3")
        yield lambda: recipe.time(f"CONDOR_CONFIG={config} condor_q -af ClusterId ProcId JobStatus")


def active_status(folder: Path, results: Results, repeats: int) -> None:
    real = Scratch(folder, ["0.1,0.1,true"])
    real.run("htsweep submit s --wait")
    for runs in (10_000, 100_000):
        sweep = SimulatedSweep(folder, real, runs)
        sweep.end(runs * 9 // 10)
        first, work = sweep.operations(), f"`status` of {runs:,} runs under way"
        with _queued_by_the_recipe(folder, runs) as query:
            for _ in range(2 * repeats):
                sweep.end(NEW)
                results.add(f"{work}, {NEW} newly done / `condor_q -af`", sweep.status(), query())
        sweep.end(NEW)
        results.add(f"{work}, {NEW} newly done: file operations / the first time", sweep.operations(), first, None, "")
        sweep.project.empty_the_queue()
