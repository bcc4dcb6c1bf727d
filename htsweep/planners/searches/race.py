"""Racing over seeds: every setting gets one, the better ones get more, and the winner is confirmed on fresh ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from htsweep.planners.search_values import Decision, Group, Ruling, Search, Stage
from htsweep.planners.searches import drawing
from htsweep.planners.searches.course import Course
from htsweep.results import standings
from htsweep.results.standings import Entry
from htsweep.units import plural
from htsweep.values import Command, Key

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
    for step, count in enumerate(places(search, len(field))):
        stage = f"round {step + 1} of {len(search.counts)}"
        is_last = step + 1 == len(search.counts)
        decide = _final if is_last else functools.partial(_cut, course, step, count)
        chosen = {command.key for command in course.decided(stage, field, step, count, decide).survivors}
        field = [command for command in field if command.key in chosen]
    (course.winner,) = field
    if search.fresh:
        course.wait_for(course.enter(CONFIRMATION, field, search.fresh))


def _cut(course: Course, step: int, count: int, decision: Decision, entries: list[Entry]) -> Decision:
    search, own = course.search, course.known.own
    added, next_seeds = search.added(step), search.added(step + 1)

    def states(command: Command, seeds: Sequence[int]) -> set[str]:
        return {own[command.key, seed].state if (command.key, seed) in own else "new" for seed in seeds}

    withdrawn = {entry.command.key for entry in entries if states(entry.command, added) == {"cancelled"}}
    well_tried = standings.well_tried(entries)
    tried = {entry.command.key for entry in well_tried}
    place = _places_of(
        standings.ranked((one for one in well_tried if one.command.key not in withdrawn), decision.lower)
    )

    def ruling(entry: Entry) -> Ruling:
        key = entry.command.key
        if key in withdrawn:
            return Ruling(entry, False, "its runs were cancelled")
        if key not in tried:
            return Ruling(entry, True, "too few of its runs have come back, through no fault of its own")
        if key not in place:
            return Ruling(entry, False, "it has no score")
        if place[key] > count and states(entry.command, next_seeds).isdisjoint({"new", "cancelled"}):
            return Ruling(entry, True, f"{_standing(entry, place)}, but its next runs have been sent already")
        return Ruling(entry, place[key] <= count, _standing(entry, place))

    reason = f"the best {count:,} of {plural(len(entries), 'setting')} go on"
    return replace(decision, reason=reason, rulings=tuple(map(ruling, _in_order(entries, place))))


def _final(decision: Decision, entries: list[Entry]) -> Decision:
    place = _places_of(standings.contenders(entries, decision.lower))

    def ruling(entry: Entry) -> Ruling:
        if entry.command.key not in place:
            return Ruling(entry, False, "it has too few scores")
        return Ruling(entry, place[entry.command.key] == 1, _standing(entry, place))

    reason = f"the best of {plural(len(entries), 'setting')} wins"
    return replace(decision, reason=reason, rulings=tuple(map(ruling, _in_order(entries, place))))


def _places_of(order: list[Entry]) -> dict[Key, int]:
    return {entry.command.key: number for number, entry in enumerate(order, 1)}


def _in_order(entries: list[Entry], place: dict[Key, int]) -> list[Entry]:
    return sorted(entries, key=lambda entry: place.get(entry.command.key, math.inf))


def _standing(entry: Entry, place: dict[Key, int]) -> str:
    failures = f" and {plural(entry.failures, 'failure')}" if entry.failures else ""
    return f"place {place[entry.command.key]}, with a mean of {entry.mean:.6g}{failures}"


def outline(search: Search) -> list[Stage]:
    sizes = [[_entrants(search, group), *places(search, _entrants(search, group))] for group in search.groups]
    *fields, winners = map(sum, zip(*sizes))
    stages = search.stages("round", fields)
    if search.fresh:
        stages.append(Stage(CONFIRMATION, winners, len(search.fresh), winners * len(search.fresh)))
    return stages


def _entrants(search: Search, group: Group) -> int:
    assert search.tune
    return len(group.commands) + (search.tune.trials if group.bases else 0)
