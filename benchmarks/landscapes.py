"""Tuning beside the full grid, replayed on the recorded results of real tuning. Prints a Markdown table.

Each file is CSV, perhaps gzipped, with the columns config, seed, step and return. Half of its seeds choose, and the
other half judge the choice, on a scale where the median configuration is 0 and the best is 1. The exit status is 1 if
tuning takes over 30% of the grid's runs, or its choice is over 0.03 worse.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from replay import Replay, search_of

from htsweep.model.values import Command

MOST_RUNS, MOST_LOSS = 0.30, 0.03
Finals = NDArray[np.float64]  # a row for each configuration, and a column for each seed


class Judged(NamedTuple):
    share: float  # of the grid's runs, confirmation included
    tuned: float
    grid: float
    one_seed: float


def finals(path: Path) -> Finals:
    """A run that lacks the last step has diverged."""
    frame = pd.read_csv(path)
    table = frame.pivot(index=["config", "seed"], columns="step", values="return")
    return table.iloc[:, -1].unstack().to_numpy(float)


def tune(choosing: Finals) -> tuple[int, int]:
    """Return the configuration that wins with the default `tune`, and how many runs that took."""

    def program(command: Command, seed: int) -> float:
        return float(choosing[int(command.argv[-1]), seed]) if seed < choosing.shape[1] else 0

    replay = Replay(program)
    (course,) = replay.finish(search_of([f"t --config {row}" for row in range(len(choosing))], {"tune": "on"}))
    assert course.winner, course.error
    return int(course.winner.argv[-1]), len(replay.runs)


def judged(scores: Finals, shuffles: int) -> Judged:
    """The mean over orders of the seeds. The configurations are shuffled too, since ties go by their order."""
    generator, found = np.random.default_rng(0), []
    floored = np.where(np.isfinite(scores), scores, scores[np.isfinite(scores)].min())
    for _ in range(shuffles):
        rows, seeds = generator.permutation(len(scores)), generator.permutation(scores.shape[1])
        seen, unseen = np.array_split(seeds, 2)
        truth, choosing = floored[rows][:, unseen].mean(axis=1), floored[rows][:, seen]
        merit = (truth - np.median(truth)) / (truth.max() - np.median(truth) or 1)
        winner, runs = tune(scores[rows][:, seen])
        picks = [winner, choosing.mean(axis=1).argmax(), choosing[:, 0].argmax()]
        found.append([runs / choosing.size, *merit[picks]])
    return Judged(*np.mean(found, axis=0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="files, or folders of them")
    parser.add_argument("--shuffles", type=int, default=500)
    arguments = parser.parse_args()
    files = [file for path in arguments.paths for file in (sorted(path.glob("*.csv*")) if path.is_dir() else [path])]
    if not files:
        parser.error("there is no .csv or .csv.gz file there")
    rows = {file.name.partition(".")[0]: judged(finals(file), arguments.shuffles) for file in files}
    rows["mean"] = mean = Judged(*np.mean(list(rows.values()), axis=0))
    print("| Landscape | Runs, of the grid's | The choice of tuning | The grid's | The grid's with one seed |")
    print("|---|---|---|---|---|")
    for name, row in rows.items():
        print(f"| {name} | {row.share:.0%} | {row.tuned:.3f} | {row.grid:.3f} | {row.one_seed:.3f} |")
    return int(mean.share > MOST_RUNS or mean.grid - mean.tuned > MOST_LOSS)


if __name__ == "__main__":
    sys.exit(main())
