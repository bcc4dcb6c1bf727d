"""What `--until-decided` decides and saves, by simulation through the real planner. Prints Markdown tables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from interval_coverage import SHAPES
from replay import Replay, search_of

from htsweep.model.units import plural
from htsweep.model.values import Command

TRIALS, MAX_SEEDS = 4000, 30
ALL_SHAPES = {
    **SHAPES,
    "success or not": lambda generator, n: 1.0 * (generator.random(n) < 0.5),
    "a tenth NaN": lambda generator, n: np.where(generator.random(n) < 0.1, np.nan, generator.normal(size=n)),
}


class Found(NamedTuple):
    verdicts: float  # the share of searches that gave any
    saving: float  # of the runs that MAX_SEEDS for all would take


def simulated(
    shape: str, gap: float = 0, methods: int = 2, tasks: int = 1, seeds: int = 5, trials: int = TRIALS
) -> Found:
    """The first method is ahead by `gap`."""
    generator = np.random.default_rng(1)
    lines = [f"t --env {task} --algo m{method}" for task in range(tasks) for method in range(methods)]
    search = search_of(lines, {"until_decided": {"between": "algo", "max_seeds": str(MAX_SEEDS)}}, seeds)

    def program(command: Command, seed: int) -> float:
        return float(ALL_SHAPES[shape](generator, 1)[0]) + (gap if command.argv[-1] == "m0" else 0)

    decided = runs = 0
    for _ in range(trials):
        replay = Replay(program)
        replay.finish(search)
        decided += any(one.better is not None for made in replay.decisions.values() for one in made.verdicts)
        runs += len(replay.runs)
    return Found(decided / trials, 1 - runs / (trials * len(lines) * MAX_SEEDS))


if __name__ == "__main__":
    print(f"| Equal methods | {' | '.join(ALL_SHAPES)} |\n|---|{'---|' * len(ALL_SHAPES)}")
    for methods, tasks, seeds in ((2, 1, 5), (2, 1, 3), (3, 2, 5)):
        cells = [f"{simulated(shape, 0, methods, tasks, seeds).verdicts:.1%}" for shape in ALL_SHAPES]
        title = f"{methods} methods, {plural(tasks, 'task')}, {seeds} seeds a look"
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    print("\n| Gap, in standard deviations | Decided | Runs saved |\n|---|---|---|")
    for gap in (0, 0.5, 1, 2, 3):
        found = simulated("normal", gap)
        print(f"| {gap} | {found.verdicts:.0%} | {found.saving:.0%} |", flush=True)
