"""Racing over seeds: every setting gets one, the better ones get more, and the winner is confirmed on fresh ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from htsweep.planners.search_values import Decision, Group, Ruling, Search, Stage
from htsweep.planners.searches import drawing
from htsweep.planners.searches.course import Course
from htsweep.results import ranking
from htsweep.results.ranking import Entry, Results
from htsweep.units import plural

CONFIRMATION = "confirmation"
FIRST_CUT, LATER_CUT = 8, 3  # one in so many goes on
FEWEST_AT_FIRST, FEWEST_LATER = 4, 2


def places(search: Search, entrants: int) -> list[int]:
    """How many settings go on after each round. After the last, that is the winner."""
    assert search.tune
    kept = list(search.tune.keep)
    while len(kept) < len(search.counts) - 1:
        if kept:
            kept.append(max(round(kept[-1] / LATER_CUT), FEWEST_LATER))
        else:
            kept.append(max(math.ceil(entrants / FIRST_CUT), FEWEST_AT_FIRST))
    return [min(count, entrants) for count in (*kept, 1)]


def follow(course: Course) -> None:
    search = course.search
    field = drawing.field(course) if course.group.bases else list(course.group.commands)
    for step, count in enumerate(places(search, len(search.configurations(field)))):
        stage = f"round {step + 1} of {len(search.counts)}"
        is_last = step + 1 == len(search.counts)
        decide = functools.partial(_final, course) if is_last else functools.partial(_cut, course, step, count)
        chosen = {command.key for command in course.decided(stage, field, step, count, decide).survivors}
        field = [command for command in field if command.key in chosen]
    course.winner = field[0]
    if search.fresh:
        course.wait_for(course.enter(CONFIRMATION, field, search.fresh))


def _cut(course: Course, step: int, count: int, decision: Decision, entries: list[Entry]) -> Decision:
    search, own = course.search, course.known.own
    results, commands = search.results(entries), search.configurations(entry.command for entry in entries)

    def states(key: Hashable, seeds: Sequence[int]) -> set[str]:
        runs = ((command.key, seed) for command in commands[key] for seed in seeds)
        return {own[run].state if run in own else "new" for run in runs}

    withdrawn = {key for key in results if states(key, search.added(step)) == {"cancelled"}}
    tried = ranking.well_tried(results)
    running = {key: one for key, one in tried.items() if key not in withdrawn}
    place = _places_of(ranking.ranked(running, course.worst(entries, decision.lower), decision.lower))

    def ruling(key: Hashable) -> tuple[bool, str]:
        if key in withdrawn:
            return False, "its runs were cancelled"
        if key not in tried:
            return True, "too few of its runs have come back, through no fault of its own"
        if key not in place:
            return False, "it has no score"
        standing = _standing(results[key], place[key])
        if place[key] > count and states(key, search.added(step + 1)).isdisjoint({"new", "cancelled"}):
            return True, f"{standing}, but its next runs have been sent already"
        return place[key] <= count, standing

    reason = f"the best {count:,} of {plural(len(results), 'setting')} go on"
    return replace(
        decision, reason=reason, rulings=_rulings(search, entries, place, {key: ruling(key) for key in results})
    )


def _final(course: Course, decision: Decision, entries: list[Entry]) -> Decision:
    results = course.search.results(entries)
    place = _places_of(ranking.contenders(results, course.worst(entries, decision.lower), decision.lower))
    rulings = dict.fromkeys(results, (False, "it has too few scores"))
    rulings |= {key: (number == 1, _standing(results[key], number)) for key, number in place.items()}
    reason = f"the best of {plural(len(results), 'setting')} wins"
    return replace(decision, reason=reason, rulings=_rulings(course.search, entries, place, rulings))


def _places_of(order: list[Hashable]) -> dict[Hashable, int]:
    return {key: number for number, key in enumerate(order, 1)}


def _rulings(
    search: Search, entries: list[Entry], place: Mapping[Hashable, int], rulings: Mapping[Hashable, tuple[bool, str]]
) -> tuple[Ruling, ...]:
    """Return each entry with the ruling on its configuration, the best first."""
    keyed = [(search.configuration(entry.command), entry) for entry in entries]
    return tuple(
        Ruling(entry, *rulings[key]) for key, entry in sorted(keyed, key=lambda one: place.get(one[0], math.inf))
    )


def _standing(results: Results, place: int) -> str:
    failures = f" and {plural(results.failed, 'failure')}" if results.failed else ""
    return f"place {place}, with a mean of {results.mean:.6g}{failures}"


def outline(search: Search) -> list[Stage]:
    """A configuration counts once for each of its folds or other repeats."""
    *fields, winners = map(sum, zip(*(_sizes(search, group) for group in search.groups)))
    stages = search.stages("round", fields)
    if search.fresh:
        stages.append(Stage(CONFIRMATION, winners, len(search.fresh), winners * len(search.fresh)))
    return stages


def _sizes(search: Search, group: Group) -> list[int]:
    """Return how many commands each round has, and the confirmation."""
    assert search.tune
    repeats = [len(own) for own in search.configurations(group.commands).values()]
    if group.bases:
        repeats += [max(len(group.bases[0].repeats), 1)] * search.tune.trials
    return [sum(repeats), *(count * max(repeats) for count in places(search, len(repeats)))]
