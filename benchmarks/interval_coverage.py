"""How often the 95% intervals hold the truth, by simulation. Prints a Markdown table."""

from __future__ import annotations

import numpy as np
from scipy import stats

from htsweep.results import statistics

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


if __name__ == "__main__":
    print("| Estimate | 3 seeds | 5 | 10 | 20 |\n|---|---|---|---|---|")
    for name in ("mean", "iqm", "difference", "improvement"):
        cells = [" / ".join(f"{100 * coverage(shape, name, n):.0f}" for shape in SHAPES) for n in (3, 5, 10, 20)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
