"""More seeds, look by look, for the methods of a task that cannot yet be told from each other."""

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

Pair = frozenset[Hashable]  # of configurations


def follow(course: Course) -> None:
    search, methods = course.search, course.search.configurations(course.group.commands)
    if len(methods) == 1:  # no other method has this task
        return course.wait_for(course.enter(f"look 1 of {len(search.counts)}", course.group.commands, search.added(0)))
    tests = sum(math.comb(len(search.configurations(group.commands)), 2) for group in search.groups)
    undecided = set(map(frozenset, itertools.combinations(methods, 2)))
    for step in range(len(search.counts)):
        field = [command for key, own in methods.items() if any(key in pair for pair in undecided) for command in own]
        decide = functools.partial(_look, course, tests, undecided)
        stage = f"look {step + 1} of {len(search.counts)}"
        decision = course.decided(stage, field, step, [search.counts, tests], decide)
        undecided = {decision.pair(verdict, search) for verdict in decision.verdicts if verdict.is_open}
        if not undecided:
            return


def _look(course: Course, tests: int, undecided: set[Pair], blank: Decision, entries: list[Entry]) -> Decision:
    from htsweep.results import sequential

    search, penalty = course.search, course.worst(entries, blank.lower)
    level, results = sequential.level(search.counts, tests), search.results(entries)
    keys = [search.configuration(entry.command) for entry in entries]
    fixed = {key for key, entry in zip(keys, entries) if entry.ignores_seed}
    verdicts = []
    for a, b in itertools.combinations(results, 2):
        places = keys.index(a), keys.index(b)
        if frozenset((a, b)) in undecided and {a, b} <= fixed:
            verdicts.append(Verdict(*places, 1.0, None, "the seed had no effect"))
        elif frozenset((a, b)) in undecided:
            chance, favours = _test(results[a], results[b], penalty, blank.lower)
            verdicts.append(Verdict(*places, chance, places[favours > 0] if chance < level and favours else None))
    unclear = {keys[place] for verdict in verdicts if verdict.is_open for place in (verdict.a, verdict.b)}
    rulings = [
        Ruling(entry, True, "not yet told from all others") if key in unclear else Ruling(entry, False, "decided")
        for key, entry in zip(keys, entries)
    ]
    allowance = f"{plural(len(search.counts), 'look')} at {plural(tests, 'pair')}"
    reason = f"a pair is decided at p < {level:.3g}, which allows for {allowance}"
    return replace(blank, reason=reason, rulings=tuple(rulings), verdicts=tuple(verdicts))


def _test(a: Results, b: Results, penalty: float, lower: bool) -> tuple[float, int]:
    """Return the p-value of Welch's test, or of the paired one over folds, and whom it favours.

    Runs often either learn or do not. A few of those can fall cleanly apart, which a t-test takes for proof,
    so the p-value is never below the chance of that.
    """
    import numpy as np

    from htsweep.results import significance, statistics

    of_a, of_b = a.by_repeat(penalty), b.by_repeat(penalty)
    if len(shared := [repeat for repeat in of_a if repeat in of_b]) > 1:
        strata = [statistics.Stratum(np.array([np.mean(own[one]) for one in shared]), "paired") for own in (of_a, of_b)]
    else:
        strata = [statistics.Stratum(np.concatenate([own[one] for one in shared or own])) for own in (of_a, of_b)]
    gap = statistics.difference([strata[:1]], [strata[1:]])
    chance = max(np.nan_to_num(gap.p_value(), nan=1), statistics.chance_of_a_clean_split(len(a.runs) + len(b.runs)))
    merits = (ranking.merit(0, one.failed, len(one.runs), lower) for one in (a, b))
    return significance.with_direction(float(chance), -gap.value if lower else gap.value, *merits)


def outline(search: Search) -> list[Stage]:
    """If no pair is decided before the last look."""
    settings = sum(len(group.commands) for group in search.groups)
    return search.stages("look", itertools.repeat(settings))
