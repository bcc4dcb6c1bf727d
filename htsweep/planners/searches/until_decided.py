"""More seeds, look by look, for the methods of a task that cannot yet be told from each other."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace

from htsweep.planners.search_values import Decision, Ruling, Search, Stage, Verdict
from htsweep.planners.searches.course import Course
from htsweep.results.standings import Entry
from htsweep.units import plural
from htsweep.values import Key

Pair = frozenset[Key]


def follow(course: Course) -> None:
    search, commands = course.search, course.group.commands
    if len(commands) == 1:  # no other method has this task
        return course.wait_for(course.enter(f"look 1 of {len(search.counts)}", commands, search.added(0)))
    tests = sum(math.comb(len(group.commands), 2) for group in search.groups)
    undecided = {frozenset(pair) for pair in itertools.combinations((command.key for command in commands), 2)}
    for step in range(len(search.counts)):
        field = [command for command in commands if any(command.key in pair for pair in undecided)]
        decide = functools.partial(_look, search.counts, tests, undecided)
        stage = f"look {step + 1} of {len(search.counts)}"
        decision = course.decided(stage, field, step, [search.counts, tests], decide)
        undecided = {decision.pair(verdict) for verdict in decision.verdicts if verdict.better is None}
        if not undecided:
            return


def _look(counts: tuple[int, ...], tests: int, undecided: set[Pair], blank: Decision, entries: list[Entry]) -> Decision:
    from htsweep.results import sequential

    level = sequential.level(counts, tests)
    verdicts = []
    for (a, first), (b, second) in itertools.combinations(enumerate(entries), 2):
        if frozenset((first.command.key, second.command.key)) in undecided:
            of_a, of_b = _merits(first, second, blank.lower)
            chance, better = sequential.p_value(of_a, of_b), None
            if chance < level:
                better = a if sum(of_a) / len(of_a) > sum(of_b) / len(of_b) else b
            verdicts.append(Verdict(a, b, chance, better))
    unclear = {place for verdict in verdicts if verdict.better is None for place in (verdict.a, verdict.b)}
    rulings = [
        Ruling(entry, True, "not yet told from all others") if place in unclear else Ruling(entry, False, "decided")
        for place, entry in enumerate(entries)
    ]
    allowance = f"{plural(len(counts), 'look')} at {plural(tests, 'pair')}"
    reason = f"a pair is decided at p < {level:.3g}, which allows for {allowance}"
    return replace(blank, reason=reason, rulings=tuple(rulings), verdicts=tuple(verdicts))


def _merits(a: Entry, b: Entry, lower: bool) -> list[list[float]]:
    """Each one's scores, with higher as better. A run that failed counts as the worst of both."""
    sign = -1 if lower else 1
    sides = [[sign * score for score in entry.scores.values()] for entry in (a, b)]
    worst = min([*sides[0], *sides[1]], default=0)
    return [side + [worst] * entry.failures for side, entry in zip(sides, (a, b))]


def outline(search: Search) -> list[Stage]:
    """If no pair is decided before the last look."""
    settings = sum(len(group.commands) for group in search.groups)
    return search.stages("look", itertools.repeat(settings))
