"""How long the wakes of a race over 10,000 runs take."""

from __future__ import annotations

import sys
from pathlib import Path

from harness import LONG, Results, Scratch

LIMIT = 10  # seconds, for what a site calls a few


def wake(folder: Path, results: Results, repeats: int) -> None:
    """At its worst: all runs have ended since the last. DAGMan's own wakes are put off, so that ours are the only."""
    project = Scratch(folder, [f"0.1,0.1,bash*t.sh*--lr*{n}" for n in range(10_000)], **LONG)
    project.run("htsweep submit s -s tune=on -s follow_interval=1d --runs-per-job 100")
    project.run("condor_wait results/s/records/batch_2/events.log")
    command, wakes = f"{sys.executable} -m htsweep.ops.stages {project.root} s 1; test $? = 75", []
    while not (project.root / "results/s/records/batch_3").exists():
        wakes.append(project.time(command))
    print(f"round 2 was sent by wake {len(wakes)}", file=sys.stderr)
    results.add("the longest wake of a race over 10,000 runs / limit", max(wakes), LIMIT, 1)
    results.add("a later one, with no decision due / limit", project.time(command), LIMIT, 1)
    project.run("htsweep cancel s --now")
