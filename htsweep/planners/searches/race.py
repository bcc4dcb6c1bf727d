"""Tuning by successive halving over seeds.

Every configuration gets a seed, the better ones get more, and the winner is confirmed on fresh seeds.
"""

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
FIRST_CUT, LATER_CUT = 8, 3  # one configuration in this many continues
FEWEST_AT_FIRST, FEWEST_LATER = 4, 2


def places(search: Search, candidate_count: int) -> list[int]:
    """Return how many configurations continue after each round. The last count is 1, for the winner."""
    assert search.tune
    kept = list(search.tune.keep)
    while len(kept) < len(search.counts) - 1:
        if kept:
            kept.append(max(round(kept[-1] / LATER_CUT), FEWEST_LATER))
        else:
            kept.append(max(math.ceil(candidate_count / FIRST_CUT), FEWEST_AT_FIRST))
    return [min(count, candidate_count) for count in (*kept, 1)]


def follow(progress: Course) -> None:
    """Take a group through its rounds and the confirmation of the winner. Raise `NotReady` where it must wait."""
    search = progress.search
    candidates = drawing.field(progress) if progress.group.bases else list(progress.group.commands)
    for step, count in enumerate(places(search, len(search.configurations(candidates)))):
        stage = f"round {step + 1} of {len(search.counts)}"
        is_last = step + 1 == len(search.counts)
        decide = functools.partial(_final, progress) if is_last else functools.partial(_cut, progress, step, count)
        chosen = {command.key for command in progress.decided(stage, candidates, step, count, decide).survivors}
        candidates = [command for command in candidates if command.key in chosen]
    progress.winner = candidates[0]
    if search.fresh:
        progress.wait_for(progress.enter(CONFIRMATION, candidates, search.fresh))


def _cut(progress: Course, step: int, count: int, decision: Decision, entries: list[Entry]) -> Decision:
    """Complete the decision of a round before the last: the best `count` configurations continue."""
    search, submitted = progress.search, progress.known.own
    results, commands = search.results(entries), search.configurations(entry.command for entry in entries)

    def states(key: Hashable, seeds: Sequence[int]) -> set[str]:
        runs = ((command.key, seed) for command in commands[key] for seed in seeds)
        return {submitted[run].state if run in submitted else "new" for run in runs}

    withdrawn = {key for key in results if states(key, search.added(step)) == {"cancelled"}}
    tried = ranking.well_tried(results)
    eligible = {key: result for key, result in tried.items() if key not in withdrawn}
    ranks = _places_of(ranking.ranked(eligible, progress.worst(entries, decision.lower), decision.lower))

    def decide(key: Hashable) -> tuple[bool, str]:
        if key in withdrawn:
            return False, "its runs were cancelled"
        if key not in tried:
            return True, "too few of its runs have results, for reasons other than the configuration"
        if key not in ranks:
            return False, "it has no score"
        description = _standing(results[key], ranks[key])
        if ranks[key] > count and states(key, search.added(step + 1)).isdisjoint({"new", "cancelled"}):
            return True, f"{description}, but its next runs were already submitted"
        return ranks[key] <= count, description

    reason = f"the best {count:,} of {plural(len(results), 'configuration')} continue"
    rulings = _rulings(search, entries, ranks, {key: decide(key) for key in results})
    return replace(decision, reason=reason, rulings=rulings)


def _final(progress: Course, decision: Decision, entries: list[Entry]) -> Decision:
    results = progress.search.results(entries)
    ranks = _places_of(ranking.contenders(results, progress.worst(entries, decision.lower), decision.lower))
    rulings = dict.fromkeys(results, (False, "it has too few scores"))
    rulings |= {key: (rank == 1, _standing(results[key], rank)) for key, rank in ranks.items()}
    reason = f"the best of {plural(len(results), 'configuration')} wins"
    return replace(decision, reason=reason, rulings=_rulings(progress.search, entries, ranks, rulings))


def _places_of(order: list[Hashable]) -> dict[Hashable, int]:
    return {key: rank for rank, key in enumerate(order, 1)}


def _rulings(
    search: Search, entries: list[Entry], ranks: Mapping[Hashable, int], outcomes: Mapping[Hashable, tuple[bool, str]]
) -> tuple[Ruling, ...]:
    """Return a ranking entry for each command, best first. `outcomes` says whether each one continues, and why."""
    keyed = [(search.configuration(entry.command), entry) for entry in entries]
    keyed.sort(key=lambda pair: ranks.get(pair[0], math.inf))
    return tuple(Ruling(entry, *outcomes[key]) for key, entry in keyed)


def _standing(results: Results, rank: int) -> str:
    failures = f" and {plural(results.failed, 'failure')}" if results.failed else ""
    return f"place {rank}, with a mean of {results.mean:.6g}{failures}"


def outline(search: Search) -> list[Stage]:
    """Return the stages of tuning. A configuration counts once for each of its folds or other repeats."""
    by_group = [_sizes(search, group) for group in search.groups]
    *round_sizes, winners = [sum(sizes) for sizes in zip(*by_group)]
    stages = search.stages("round", round_sizes)
    if search.fresh:
        stages.append(Stage(CONFIRMATION, winners, len(search.fresh), winners * len(search.fresh)))
    return stages


def _sizes(search: Search, group: Group) -> list[int]:
    """Return the number of commands in each round, and then in the confirmation."""
    assert search.tune
    repeats = [len(commands) for commands in search.configurations(group.commands).values()]
    if group.bases:
        repeats += [max(len(group.bases[0].repeats), 1)] * search.tune.trials
    return [sum(repeats), *(count * max(repeats) for count in places(search, len(repeats)))]
