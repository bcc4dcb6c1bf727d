"""How long the controller job takes when 10,000 runs are tuned."""

from __future__ import annotations

import sys
from pathlib import Path

from harness import LONG, Results, Scratch

LIMIT = 10  # seconds, for what a site calls a few


def controller_job(folder: Path, results: Results, repeats: int) -> None:
    """Time the worst case, in which all runs have ended. DAGMan's own calls are put off, so that only ours run."""
    project = Scratch(folder, [f"0.1,0.1,bash*t.sh*--lr*{n}" for n in range(10_000)], **LONG)
    project.run("htsweep submit s -s tune=on -s follow_interval=1d --runs-per-job 100")
    project.run("condor_wait results/s/records/batch_2/events.log")
    command, calls = f"{sys.executable} -m htsweep.ops.stages {project.root} s 1; test $? = 75", []
    while not (project.root / "results/s/records/batch_3").exists():
        calls.append(project.time(command))
    print(f"round 2 was submitted by call {len(calls)}", file=sys.stderr)
    results.add("the longest call of the controller job that tunes 10,000 runs / limit", max(calls), LIMIT, 1)
    results.add("a later one, with no decision due / limit", project.time(command), LIMIT, 1)
    project.run("htsweep cancel s --now")
