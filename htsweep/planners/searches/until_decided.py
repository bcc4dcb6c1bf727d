"""Adding seeds until the methods of each task differ significantly. Each interim test is called a look."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable
from dataclasses import replace

from htsweep.planners.search_values import Decision, Ruling, Search, Stage, Verdict
from htsweep.planners.searches.course import Course
from htsweep.results import ranking
from htsweep.results.ranking import Entry, Results
from htsweep.units import plural

Pair = frozenset[Hashable]  # two configuration keys


def follow(progress: Course) -> None:
    """Take a group through its looks until every pair is decided. Raise `NotReady` where it must wait."""
    search, methods = progress.search, progress.search.configurations(progress.group.commands)
    if len(methods) == 1:  # no other method has this task
        return progress.wait_for(
            progress.enter(f"look 1 of {len(search.counts)}", progress.group.commands, search.added(0))
        )
    pair_count = sum(math.comb(len(search.configurations(group.commands)), 2) for group in search.groups)
    undecided = set(map(frozenset, itertools.combinations(methods, 2)))
    for step in range(len(search.counts)):
        commands = [
            command for key, repeats in methods.items() if any(key in pair for pair in undecided) for command in repeats
        ]
        decide = functools.partial(_look, progress, pair_count, undecided)
        stage = f"look {step + 1} of {len(search.counts)}"
        decision = progress.decided(stage, commands, step, [search.counts, pair_count], decide)
        undecided = {decision.pair(verdict, search) for verdict in decision.verdicts if verdict.is_open}
        if not undecided:
            return


def _look(progress: Course, pair_count: int, undecided: set[Pair], blank: Decision, entries: list[Entry]) -> Decision:
    """Complete the decision of one look, with a verdict on each undecided pair."""
    from htsweep.results import sequential  # loads SciPy

    search, penalty = progress.search, progress.worst(entries, blank.lower)
    level, results = sequential.level(search.counts, pair_count), search.results(entries)
    keys = [search.configuration(entry.command) for entry in entries]
    seed_ignored = {key for key, entry in zip(keys, entries) if entry.ignores_seed}
    verdicts = []
    for a, b in itertools.combinations(results, 2):
        if frozenset((a, b)) not in undecided:
            continue
        indexes = keys.index(a), keys.index(b)
        if {a, b} <= seed_ignored:
            verdicts.append(Verdict(*indexes, 1.0, None, "the seed had no effect"))
        else:
            p_value, favours = _test(results[a], results[b], penalty, blank.lower)
            better = indexes[favours > 0] if p_value < level and favours else None
            verdicts.append(Verdict(*indexes, p_value, better))
    unclear = {keys[index] for verdict in verdicts if verdict.is_open for index in (verdict.a, verdict.b)}
    rulings = [
        Ruling(entry, True, "not yet decided against every other method")
        if key in unclear
        else Ruling(entry, False, "decided")
        for key, entry in zip(keys, entries)
    ]
    allowance = f"{plural(len(search.counts), 'look')} at {plural(pair_count, 'pair')}"
    reason = f"a pair is decided at p < {level:.3g}, which allows for {allowance}"
    return replace(blank, reason=reason, rulings=tuple(rulings), verdicts=tuple(verdicts))


def _test(a: Results, b: Results, penalty: float, lower: bool) -> tuple[float, int]:
    """Return the p-value of Welch's test, or of the paired test over folds, and its direction (positive favours b).

    Runs often either learn or do not. A few such runs can split cleanly by chance, which a t-test takes as proof. So
    the p-value is never below the probability of such a split.
    """
    import numpy as np

    from htsweep.results import significance, statistics  # both load NumPy

    scores_a, scores_b = a.by_repeat(penalty), b.by_repeat(penalty)
    if len(shared := [repeat for repeat in scores_a if repeat in scores_b]) > 1:
        strata = [
            statistics.Stratum(np.array([np.mean(scores[fold]) for fold in shared]), "paired")
            for scores in (scores_a, scores_b)
        ]
    else:
        strata = [
            statistics.Stratum(np.concatenate([scores[fold] for fold in shared or scores]))
            for scores in (scores_a, scores_b)
        ]
    gap = statistics.difference([strata[:1]], [strata[1:]])
    p_value = max(np.nan_to_num(gap.p_value(), nan=1), statistics.chance_of_a_clean_split(len(a.runs) + len(b.runs)))
    merits = (ranking.merit(0, results.failed, len(results.runs), lower) for results in (a, b))
    return significance.with_direction(float(p_value), -gap.value if lower else gap.value, *merits)


def outline(search: Search) -> list[Stage]:
    """Return the stages, assuming that no pair is decided before the last look."""
    command_count = sum(len(group.commands) for group in search.groups)
    return search.stages("look", itertools.repeat(command_count))
