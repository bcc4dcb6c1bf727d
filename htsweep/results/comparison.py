"""Is B better than A? The difference and the probability of improvement, stratified over tasks."""

from __future__ import annotations

from typing import Any

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import statistics
from htsweep.results.dataset import Dataset, Record, group
from htsweep.results.statistics import ENOUGH_SEEDS, Estimate, estimate
from htsweep.results.tables import Table
from htsweep.units import plural


def _estimates(pairs: list[Any], sign: int, paired: bool) -> list[Estimate]:
    """`pairs` alternates each task's A and B."""
    if not paired:
        return [estimate(pairs, statistics.difference), estimate([sign * one for one in pairs], statistics.improvement)]
    together = [np.stack(pair, axis=1) for pair in zip(pairs[::2], pairs[1::2])]  # a seed is drawn with its twin

    def sides(strata: list[Any], sign: int = 1) -> list[Any]:
        return [sign * stratum[:, :, side] for stratum in strata for side in (0, 1)]

    return [
        estimate(together, lambda strata: statistics.difference(sides(strata))),
        estimate(together, lambda strata: statistics.improvement(sides(strata, sign))),
    ]


def compare(data: Dataset, a: list[Record], b: list[Record], titles: tuple[str, str], paired: bool = False) -> Table:
    """A row for each task and one for all. The first note is the verdict."""
    within = [params.varying(record.params for record in side) for side in (a, b)]
    names = [name for name in within[0] if name in within[1]]
    if data.task in data.varying and data.task not in names and any(data.task in one for one in within):
        names.append(str(data.task))
    if "side" not in names and any("side" in one for one in within):
        raise HtsweepError("the sides of an A/B sweep are never pooled", "choose one with -w side=NAME")
    first, second = (group([record for record in side if record in data.scores], names) for side in (a, b))
    sign, pairs = -1 if data.lower else 1, []
    rows: list[list[Any]] = []
    for key in (key for key in first if key in second):
        sides = [first[key], second[key]]
        if paired:
            seeds = {record.seed for record in sides[0]} & {record.seed for record in sides[1]}
            sides = [sorted((r for r in side if r.seed in seeds), key=lambda r: r.seed) for side in sides]
        scores = [np.array([data.scores[record] for record in side]) for side in sides]
        if len(scores[0]):
            pair = scores if paired else [np.sort(one) for one in scores]
            pairs += pair
            counts = "/".join(str(len(one)) for one in pair)
            rows.append([*key, counts, *(float(one.mean()) for one in pair), *_estimates(pair, sign, paired)])
    if not rows:
        raise HtsweepError(f"{titles[0]} and {titles[1]} have no finished task in common", "see `htsweep table`")
    tasks = len(rows)
    if tasks > 1:
        counts = "/".join(str(sum(map(len, pairs[side::2]))) for side in (0, 1))
        means = (float(np.mean([one.mean() for one in pairs[side::2]])) for side in (0, 1))
        rows.append(["all", *[""] * (len(names) - 1), counts, *means, *_estimates(pairs, sign, paired)])
    notes = [_verdict(rows[-1][-2], rows[-1][-1], sign, min(map(len, pairs)), tasks), *data.notes()]
    if alone := len(first.keys() | second.keys()) - tasks:
        notes.append(f"left out: {plural(alone, 'task')} with results on one side only")
    if pooled := [name for name in dict.fromkeys(within[0] + within[1]) if name not in names]:
        notes.append(f"one side pools several values of {', '.join(pooled)}; narrow it with -w")
    notes += ["runs are paired by seed"] * paired
    caption = f"{data.score_name} ({'lower' if data.lower else 'higher'} is better), A: {titles[0]}, B: {titles[1]}"
    return Table(caption, names, ["seeds", "A", "B", "B-A", "P(B better)"], rows, notes)


def _verdict(difference: Estimate, chance: Estimate, sign: int, fewest: int, tasks: int) -> str:
    if fewest < ENOUGH_SEEDS:
        return f"too few seeds to tell: a side has {fewest}, and at least {ENOUGH_SEEDS} are needed"
    # Across tasks, whose scores have different scales, the ranks decide.
    low, high = (chance.low - 0.5, chance.high - 0.5) if tasks > 1 else sorted(sign * x for x in difference[1:])
    basis = "P(B better) leaves out 0.5" if tasks > 1 else "B-A leaves out 0"
    if low > 0 or high < 0:
        return f"{'B' if low > 0 else 'A'} is better: the 95% interval of {basis}"
    return "these seeds cannot tell A from B; more might"
