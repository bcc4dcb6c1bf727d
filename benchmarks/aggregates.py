"""Aggregates over tasks beside rliable's: the same numbers, in less time."""

from __future__ import annotations

import json
import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from harness import Results, Scratch

from htsweep.analysis.stats import estimates
from htsweep.analysis.task_suite import AGGREGATES

METHODS, TASKS, SEEDS = ("a", "b", "c", "d"), 8, 5
AGREEMENT = 0.05  # how far an end of an interval may lie inside rliable's, as a share of its width
PROGRAM = """grep "^$2 $4 $HTSWEEP_SEED " scores.txt | awk '{ print "step,return\\n1," $4 }' > results/r.csv"""
OURS = """
import json, time
import numpy as np
from htsweep.analysis.stats import estimates
from htsweep.analysis.task_suite import AGGREGATES
scores = json.load(open("scores.json"))
began = time.perf_counter()
for matrix in scores.values():
    for statistic in AGGREGATES.values():
        estimates.estimate([[estimates.Stratum(task)] for task in np.array(matrix).T], statistic)
open("seconds", "w").write(str(time.perf_counter() - began))
"""
THEIRS = """
import json, sys, time
import numpy as np
from rliable import library, metrics
scores = {name: np.array(matrix) for name, matrix in json.load(open("scores.json")).items()}
functions = metrics.aggregate_median, metrics.aggregate_iqm, metrics.aggregate_mean, metrics.aggregate_optimality_gap
np.random.seed(0)
began = time.perf_counter()
options = {"reps": int(sys.argv[1]), "confidence_interval_size": float(sys.argv[2])}
values, ends = library.get_interval_estimates(scores, lambda x: np.array([f(x) for f in functions]), **options)
open("seconds", "w").write(str(time.perf_counter() - began))
found = {name: [values[name].tolist(), *ends[name].tolist()] for name in scores}
found["chance"] = metrics.probability_of_improvement(scores["b"], scores["a"])
json.dump(found, open("rliable.json", "w"))
"""


def aggregates(folder: Path, results: Results, repeats: int) -> None:
    project, rliable = _swept(folder), f"{os.environ['RLIABLE_PYTHON']} theirs.py"
    table = f"htsweep table {' '.join(METHODS)} --aggregate --normalize ends.csv -o ours.json"
    project.run(table)

    def seconds(command: str) -> float:
        project.run(command)
        return float((project.root / "seconds").read_text())

    for _ in range(repeats):
        ours, theirs = seconds(f"{sys.executable} ours.py"), seconds(f"{rliable} {estimates.RESAMPLES} 0.95")
        results.add("aggregates of 4 methods, 8 tasks, 5 seeds / rliable, as many resamples", ours, theirs, 1 / 5)
    whole = project.time(f"{rliable} 50000 {1 - 2 * estimates.expanded_percentile(SEEDS * TASKS, (SEEDS - 1) * TASKS)}")
    results.add(
        "`table --aggregate`, whole / a script with rliable's 50,000 resamples", project.time(table), whole, 1 / 5
    )
    project.run("htsweep compare a b -o chance.json")
    furthest = _check(
        *(json.loads((project.root / f"{name}.json").read_text()) for name in ("ours", "chance", "rliable"))
    )
    results.add(
        "the furthest that an interval's end lies inside rliable's / its width", furthest, 1, AGREEMENT, "widths"
    )


def _swept(folder: Path) -> Scratch:
    """A sweep for each method, whose runs report scores that were drawn beforehand."""
    generator = np.random.default_rng(0)
    hardness = generator.uniform(0.3, 1, TASKS)
    scores = {
        name: hardness * (0.7 + 0.15 * index) * generator.lognormal(0, 0.3, (SEEDS, TASKS))
        for index, name in enumerate(METHODS)
    }
    lines = [
        f"{name} t{task} {seed} {float(one)!r}" for name in scores for (seed, task), one in np.ndenumerate(scores[name])
    ]
    project = Scratch(
        folder, [], **{"t.sh": PROGRAM, "scores.txt": "\n".join(lines), "ours.py": OURS, "theirs.py": THEIRS}
    )
    (project.root / "ends.csv").write_text("task,low,high\n" + "".join(f"t{task},0,1\n" for task in range(TASKS)))
    (project.root / "scores.json").write_text(json.dumps({name: matrix.tolist() for name, matrix in scores.items()}))
    for name in METHODS:
        commands = [f"0.1,0.1,bash*t.sh*--algo*{name}*--task*t{task}\n" for task in range(TASKS)]
        (project.root / f"commands/{name}.txt").write_text("".join(commands))
        project.run(f"htsweep submit {name} {SEEDS} --backend local")
    return project


def _check(table: Any, comparison: Any, rliable: Any) -> float:
    """The values must be equal. rliable was asked for our widened level, so ours are narrower only by chance."""
    pairs = [(comparison["rows"][-1]["P(B better)"], rliable["chance"])]
    distances = []
    for row in table["rows"]:
        for name, value, low, high in zip(AGGREGATES, *rliable[row["sweep"]]):
            pairs.append((row[name], value))
            distances += [(row[f"{name}_low"] - low) / (high - low), (high - row[f"{name}_high"]) / (high - low)]
    if len(distances) != 2 * len(METHODS) * len(AGGREGATES) or not all(math.isclose(*pair) for pair in pairs):
        raise SystemExit(f"the aggregates are not rliable's: {pairs}")
    if max(distances) > AGREEMENT:
        raise SystemExit(f"an interval's end is {max(distances):.0%} of its width inside rliable's")
    return float(max(distances))
