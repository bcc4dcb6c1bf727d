"""Tuning by successive halving over seeds.

Every configuration gets a seed, the better ones get more, and the winner is confirmed on fresh seeds.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from htsweep.analysis import ranking
from htsweep.analysis.ranking import ConfigScores, SeedScores
from htsweep.model.units import plural
from htsweep.planners.search_records import Decision, RankingEntry, Search, SearchGroup, SearchStage
from htsweep.planners.searches import sampling
from htsweep.planners.searches.replay import GroupProgress

CONFIRMATION = "confirmation"
FIRST_CUT, LATER_CUT = 8, 3  # one configuration in this many continues
MIN_AFTER_FIRST_CUT, MIN_AFTER_LATER_CUT = 4, 2


def _survivor_counts(search: Search, candidate_count: int) -> list[int]:
    """Return how many configurations continue after each round. The last count is 1, for the winner."""
    assert search.tune
    kept = list(search.tune.keep)
    while len(kept) < len(search.counts) - 1:
        if kept:
            kept.append(max(round(kept[-1] / LATER_CUT), MIN_AFTER_LATER_CUT))
        else:
            kept.append(max(math.ceil(candidate_count / FIRST_CUT), MIN_AFTER_FIRST_CUT))
    return [min(count, candidate_count) for count in (*kept, 1)]


def replay_rounds(progress: GroupProgress) -> None:
    """Take a group through its rounds and the confirmation of the winner. Raise `NotReady` where it must wait."""
    search = progress.search
    candidates = sampling.sample_commands(progress) if progress.group.bases else list(progress.group.commands)
    for step, count in enumerate(_survivor_counts(search, len(search.by_configuration(candidates)))):
        stage = f"round {step + 1} of {len(search.counts)}"
        is_last = step + 1 == len(search.counts)
        decide = partial(_choose_winner, progress) if is_last else partial(_choose_survivors, progress, step, count)
        chosen = {command.key for command in progress.decide(stage, candidates, step, count, decide).survivors}
        candidates = [command for command in candidates if command.key in chosen]
    progress.winner = candidates[0]
    if search.fresh:
        progress.wait_for(progress.enter_stage(CONFIRMATION, candidates, search.fresh))


def _choose_survivors(
    progress: GroupProgress, step: int, count: int, decision: Decision, entries: list[SeedScores]
) -> Decision:
    """Complete the decision of a round before the last: the best `count` configurations continue."""
    search, submitted = progress.search, progress.context.submitted
    results, commands = search.results(entries), search.by_configuration(entry.command for entry in entries)

    def states(key: Hashable, seeds: Sequence[int]) -> set[str]:
        runs = ((command.key, seed) for command in commands[key] for seed in seeds)
        return {submitted[run].state if run in submitted else "new" for run in runs}

    withdrawn = {key for key in results if states(key, search.seeds_added_at(step)) == {"cancelled"}}
    tried = ranking.drop_undersampled(results)
    eligible = {key: result for key, result in tried.items() if key not in withdrawn}
    ranks = _ranks(ranking.rank_candidates(eligible, progress.failure_score(entries, decision.lower), decision.lower))

    def decide(key: Hashable) -> tuple[bool, str]:
        if key in withdrawn:
            return False, "its runs were cancelled"
        if key not in tried:
            return True, "too few of its runs have results, for reasons other than the configuration"
        if key not in ranks:
            return False, "it has no score"
        description = _describe_rank(results[key], ranks[key])
        if ranks[key] > count and states(key, search.seeds_added_at(step + 1)).isdisjoint({"new", "cancelled"}):
            return True, f"{description}, but its next runs were already submitted"
        return ranks[key] <= count, description

    reason = f"the best {count:,} of {plural(len(results), 'configuration')} continue"
    rulings = _ranking_entries(search, entries, ranks, {key: decide(key) for key in results})
    return replace(decision, reason=reason, rulings=rulings)


def _choose_winner(progress: GroupProgress, decision: Decision, entries: list[SeedScores]) -> Decision:
    results = progress.search.results(entries)
    ranks = _ranks(ranking.rank_contenders(results, progress.failure_score(entries, decision.lower), decision.lower))
    rulings = dict.fromkeys(results, (False, "it has too few scores"))
    rulings |= {key: (rank == 1, _describe_rank(results[key], rank)) for key, rank in ranks.items()}
    reason = f"the best of {plural(len(results), 'configuration')} wins"
    return replace(decision, reason=reason, rulings=_ranking_entries(progress.search, entries, ranks, rulings))


def _ranks(order: list[Hashable]) -> dict[Hashable, int]:
    return {key: rank for rank, key in enumerate(order, 1)}


def _ranking_entries(
    search: Search,
    entries: list[SeedScores],
    ranks: Mapping[Hashable, int],
    outcomes: Mapping[Hashable, tuple[bool, str]],
) -> tuple[RankingEntry, ...]:
    """Return a ranking entry for each command, best first. `outcomes` says whether each one continues, and why."""
    keyed = [(search.configuration_key(entry.command), entry) for entry in entries]
    keyed.sort(key=lambda pair: ranks.get(pair[0], math.inf))
    return tuple(RankingEntry(entry, *outcomes[key]) for key, entry in keyed)


def _describe_rank(results: ConfigScores, rank: int) -> str:
    failures = f" and {plural(results.failed, 'failure')}" if results.failed else ""
    return f"place {rank}, with a mean of {results.mean:.6g}{failures}"


def outline(search: Search) -> list[SearchStage]:
    """Return the stages of tuning. A configuration counts once for each of its folds or other repeats."""
    by_group = [_stage_sizes(search, group) for group in search.groups]
    *round_sizes, winners = [sum(sizes) for sizes in zip(*by_group)]
    stages = search.stages("round", round_sizes)
    if search.fresh:
        stages.append(SearchStage(CONFIRMATION, winners, len(search.fresh), winners * len(search.fresh)))
    return stages


def _stage_sizes(search: Search, group: SearchGroup) -> list[int]:
    """Return the number of commands in each round, and then in the confirmation."""
    assert search.tune
    repeats = [len(commands) for commands in search.by_configuration(group.commands).values()]
    if group.bases:
        repeats += [max(len(group.bases[0].repeats), 1)] * search.tune.trials
    return [sum(repeats), *(count * max(repeats) for count in _survivor_counts(search, len(repeats)))]
