"""How often intervals hold the truth and verdicts are false, by simulation through the public API.

Each case is a folder of tarballs. A run's curve has one point for each trial, which `score="at:TRIAL"` picks out.
It prints Markdown tables. The exit status is 1 if, for normal scores, a target is missed by more than chance.
"""

from __future__ import annotations

import argparse
import io
import itertools
import logging
import sys
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import htsweep

SEEDS = (2, 3, 5, 10)
LEAST_COVERAGE, MOST_FALSE, LEAST_POWER = 0.93, 0.06, 0.90
SHAPES: dict[str, Callable[[np.random.Generator, Any], Any]] = {  # each with a mean of 0 and a deviation of 1
    "normal": lambda generator, size: generator.normal(size=size),
    "skewed": lambda generator, size: generator.exponential(size=size) - 1,
    "two modes": lambda generator, size: (generator.normal(size=size) + 5 * (generator.random(size) < 0.7) - 3.5) / 2.5,
}
HELD, FALSE, FOUND = "Intervals that hold the truth", "False conclusions", "A gap of two deviations is found"


class Design(NamedTuple):
    name: str
    measures: tuple[str, ...]
    tasks: int = 1
    spreads: tuple[float, ...] = (1, 1)  # of each method
    gap: float = 0  # by which the last method is ahead
    folds: bool = False  # whether the seeds are folds, each with two seeds and an effect of its own
    share: float = 1  # of the trials, for the cases that take long


AGGREGATES = ("median", "iqm", "mean", "optimality_gap")
ERRORS = ("verdict", "lone bold")
DESIGNS = (
    Design("one task", ("mean", "iqm", "B-A", "P(B better)", *ERRORS)),
    Design("spreads 1 and 5", ("B-A", "P(B better)", *ERRORS), spreads=(1, 5)),
    Design("paired folds", ("mean", "B-A", "P(B better)", *ERRORS), folds=True),
    Design("4 methods", ERRORS, spreads=(1, 1, 1, 1)),
    Design("a gap of 2", ("P(B better)", *ERRORS), gap=2),
    Design("8 tasks", (*AGGREGATES, "B-A", "P(B better)", *ERRORS, "lone bold aggregate"), tasks=8, share=0.5),
    Design("57 tasks", (*AGGREGATES, "P(B better)", *ERRORS, "lone bold aggregate"), tasks=57, share=0.2),
    Design("57 tasks, spreads 1 and 5", ERRORS, tasks=57, spreads=(1, 5), share=0.2),
)


class Case:
    """The scores of a design, for all trials. Tasks differ in level and spread, as human-normalised scores do."""

    def __init__(self, design: Design, shape: str, seeds: int, trials: int) -> None:
        self.design, self.draw, self.seeds, self.trials = design, SHAPES[shape], seeds, trials
        self.generator = np.random.default_rng([seeds, *design.name.encode(), *shape.encode()])
        tasks = np.random.default_rng(0)
        self.levels = tasks.lognormal(-0.5, 0.8, (design.tasks, 1))
        self.deviations = self.levels * tasks.uniform(0.05, 0.4, (design.tasks, 1))

    def scores(self, method: int, count: int, shared: Any = 0) -> Any:
        """Return a row for each task."""
        design = self.design
        own = design.spreads[method] * self.draw(self.generator, (design.tasks, count))
        return self.levels + self.deviations * (own + shared + design.gap * (method == len(design.spreads) - 1))

    def truth(self) -> dict[str, float]:
        a, b = self.scores(0, 200_000), self.scores(1, 200_000)
        return {
            "mean": self.levels.mean(),
            "median": float(np.median(self.levels)),
            "iqm": stats.trim_mean(a.ravel(), 0.25),
            "optimality_gap": 1 - np.minimum(a, 1).mean(),
            "B-A": self.design.gap * self.deviations.mean(),
            "P(B better)": (b > a).mean() if self.design.gap or len({*self.design.spreads}) > 1 else 0.5,
        }

    def write(self, folder: Path) -> dict[str, Any]:
        """Return the options that read the folder."""
        folds, seeds = (self.seeds, 2) if self.design.folds else (1, self.seeds)
        lines, numbers = [], itertools.count()
        for fold in range(folds):
            effect = 3 * self.draw(self.generator, self.trials) if self.design.folds else 0
            for method in range(len(self.design.spreads)):
                runs = np.stack([self.scores(method, self.trials, effect) for _ in range(seeds)], axis=1)
                for task, curves in enumerate(runs):
                    lines.append(f"1,1,t.py --env t{task} --algo m{method} --fold {fold}\n")
                    for curve in curves:
                        _pack(folder / f"results_{next(numbers)}.tar.gz", curve)
        (folder / "commands.txt").write_text("".join(lines))
        (folder / "ends.csv").write_text("task,low,high\n" + "".join(f"t{n},0,1\n" for n in range(self.design.tasks)))
        return {"commands": folder / "commands.txt", "seeds": seeds, "project": folder}


def _pack(path: Path, curve: Any) -> None:
    data = ("step,return\n" + "".join(f"{step},{value}\n" for step, value in enumerate(curve))).encode()
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        member = tarfile.TarInfo("results/log.csv")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))


def _trial(design: Design, folder: Path, truth: dict[str, float], **options: Any) -> Iterator[tuple[str, bool]]:
    """Yield whether each interval that is printed holds, and whether each kind of conclusion is drawn."""
    compared, pivot = htsweep.compare(folder, **options), htsweep.table(folder, pivot="algo", **options)
    verdicts = list(compared["verdict"]) if "verdict" in compared else compared.attrs["notes"][:1]
    yield "verdict", any(words.startswith(("A is better", "B is better", "it depends")) for words in verdicts)
    yield "lone bold", bool((pivot.filter(like="_best").sum(axis=1) == 1).any())
    row = dict(compared.iloc[-1])
    if "median" in design.measures:
        table = htsweep.table(folder, aggregate=True, normalize=folder / "ends.csv", **options)
        yield "lone bold aggregate", bool((table.filter(like="_best").sum() == 1).any())
        row |= dict(table.iloc[0])
    elif "mean" in design.measures:
        row |= dict(htsweep.table(folder, **options).iloc[0])
    for name in truth.keys() & design.measures:
        if row[f"{name}_low"] is not None and np.isfinite(row[f"{name}_low"]):
            yield name, row[f"{name}_low"] <= truth[name] <= row[f"{name}_high"]


def simulated(design: Design, shape: str, seeds: int, trials: int) -> dict[str, list[bool]]:
    """Return the outcome of each trial, by measure."""
    case, found = Case(design, shape, seeds, trials), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        options, truth = case.write(Path(name)), case.truth()
        for trial in range(trials):
            for measure, outcome in _trial(design, Path(name), truth, score=f"at:{trial}", **options):
                found[measure].append(outcome)
    return found


def _kind(design: Design, measure: str) -> str:
    if not measure.startswith(ERRORS):
        return HELD
    return FOUND if design.gap else FALSE


def _misses(kind: str, seeds: int, outcomes: list[bool]) -> bool:
    if not outcomes or (kind == FOUND and seeds < max(SEEDS)):
        return False
    target = {HELD: LEAST_COVERAGE, FALSE: MOST_FALSE, FOUND: LEAST_POWER}[kind]
    side = "greater" if kind == FALSE else "less"
    return bool(stats.binomtest(sum(outcomes), len(outcomes), target, alternative=side).pvalue < 0.01)


def _quiet() -> None:
    logging.getLogger("htsweep").disabled = True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3000, help="for normal scores; the other shapes get a quarter")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", default="", help="a part of the names of the designs to simulate")
    arguments = parser.parse_args()
    designs = [design for design in DESIGNS if arguments.only in design.name]
    with ProcessPoolExecutor(arguments.workers, initializer=_quiet) as pool:
        jobs = {}
        for shape, design, seeds in itertools.product(SHAPES, designs, SEEDS):
            trials = arguments.trials * design.share / (1 if shape == "normal" else 4)
            jobs[design, shape, seeds] = pool.submit(simulated, design, shape, seeds, max(round(trials), 2))
        found = {key: job.result() for key, job in jobs.items()}
    missed = []
    for kind in (HELD, FALSE, FOUND):
        print(f"\n| {kind} | {' | '.join(f'{seeds} seeds' for seeds in SEEDS)} |\n|---|{'---|' * len(SEEDS)}")
        for design, measure in ((one, name) for one in designs for name in one.measures if _kind(one, name) == kind):
            outcomes = [[found[design, shape, seeds][measure] for shape in SHAPES] for seeds in SEEDS]
            cells = [" / ".join(f"{100 * np.mean(one):.0f}" if one else "-" for one in own) for own in outcomes]
            print(f"| {design.name}: {measure} | {' | '.join(cells)} |")
            missed += [(design.name, measure, n) for n, own in zip(SEEDS, outcomes) if _misses(kind, n, own[0])]
    if missed:
        print(f"\nmissed: {missed}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
