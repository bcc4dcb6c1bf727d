"""How often the 95% intervals hold the truth, by simulation. Prints a Markdown table."""

from __future__ import annotations

import itertools

import numpy as np
from scipy import stats

from htsweep.results import statistics
from htsweep.results.suite import AGGREGATES

TRIALS = 2000
SHAPES = {
    "normal": lambda generator, n: generator.normal(size=n),
    "skewed": lambda generator, n: generator.exponential(size=n),
    "two modes": lambda generator, n: generator.normal(size=n) + 5 * (generator.random(n) < 0.7),
}


def coverage(shape: str, what: str, seeds: int, trials: int = TRIALS) -> float:
    generator, draw = np.random.default_rng(1), SHAPES[shape]
    population = draw(generator, 1_000_000)
    truth = {"mean": population.mean(), "iqm": stats.trim_mean(population, 0.25), "difference": 0, "improvement": 0.5}
    sides = 1 if what in ("mean", "iqm") else 2
    samples = ([draw(generator, seeds) for _ in range(sides)] for _ in range(trials))
    estimates = (statistics.estimate(sample, getattr(statistics, what)) for sample in samples)
    return float(np.mean([one.low <= truth[what] <= one.high for one in estimates]))


def suite_coverage(shape: str, what: str, seeds: int, tasks: int = 8, trials: int = TRIALS) -> float:
    """Of an aggregate over tasks whose scores lie between about 0 and 1."""
    generator, draw, statistic = np.random.default_rng(1), SHAPES[shape], AGGREGATES[what]

    def sample(count: int) -> list[np.ndarray]:
        return [task / tasks + draw(generator, count) / 10 for task in range(tasks)]

    truth = statistic([scores[None] for scores in sample(200_000)])[0]
    estimates = (statistics.estimate(sample(seeds), statistic) for _ in range(trials))
    return float(np.mean([one.low <= truth <= one.high for one in estimates]))


def false_verdicts(methods: int, seeds: int, corrected: bool, trials: int = TRIALS) -> float:
    """How often some pair of equal methods is told apart."""
    generator, wrong = np.random.default_rng(1), 0
    for _ in range(trials):
        pairs = list(itertools.combinations(generator.normal(size=(methods, seeds)), 2))
        count = len(pairs) if corrected else 1
        gaps = (statistics.one_of(count, statistics.estimate(pair, statistics.difference), pair) for pair in pairs)
        wrong += any(gap.low > 0 or gap.high < 0 for gap in gaps)
    return wrong / trials


if __name__ == "__main__":
    print("| Estimate | 3 seeds | 5 | 10 | 20 |\n|---|---|---|---|---|")
    for name in ("mean", "iqm", "difference", "improvement"):
        cells = [" / ".join(f"{100 * coverage(shape, name, n):.0f}" for shape in SHAPES) for n in (3, 5, 10, 20)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for name in AGGREGATES:
        cells = [" / ".join(f"{100 * suite_coverage(shape, name, n):.0f}" for shape in SHAPES) for n in (3, 5, 10, 20)]
        print(f"| {name} over 8 tasks | {' | '.join(cells)} |", flush=True)
    for corrected in (True, False):
        print(f"false verdicts among 4 methods, corrected={corrected}: {false_verdicts(4, 5, corrected):.1%}")
