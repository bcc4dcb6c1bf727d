"""Adding seeds until the methods of each task differ significantly. Each interim test is called a look."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable
from dataclasses import replace

from htsweep.analysis import ranking
from htsweep.analysis.ranking import ConfigScores, SeedScores
from htsweep.model.units import plural
from htsweep.planners.search_records import Decision, PairVerdict, RankingEntry, Search, SearchStage
from htsweep.planners.searches.replay import GroupProgress

Pair = frozenset[Hashable]  # two configuration keys


def replay_looks(progress: GroupProgress) -> None:
    """Take a group through its looks until every pair is decided. Raise `NotReady` where it must wait."""
    search, methods = progress.search, progress.search.by_configuration(progress.group.commands)
    if len(methods) == 1:  # no other method has this task
        stage = f"look 1 of {len(search.counts)}"
        return progress.wait_for(progress.enter_stage(stage, progress.group.commands, search.seeds_added_at(0)))
    pair_count = sum(math.comb(len(search.by_configuration(group.commands)), 2) for group in search.groups)
    undecided = set(map(frozenset, itertools.combinations(methods, 2)))
    for step in range(len(search.counts)):
        open_keys = {key for pair in undecided for key in pair}
        commands = [command for key, repeats in methods.items() if key in open_keys for command in repeats]
        decide = functools.partial(_test_pairs, progress, pair_count, undecided)
        stage = f"look {step + 1} of {len(search.counts)}"
        decision = progress.decide(stage, commands, step, [search.counts, pair_count], decide)
        undecided = {decision.pair(verdict, search) for verdict in decision.verdicts if verdict.is_undecided}
        if not undecided:
            return


def _test_pairs(
    progress: GroupProgress, pair_count: int, undecided: set[Pair], blank: Decision, entries: list[SeedScores]
) -> Decision:
    """Complete the decision of one look, with a verdict on each undecided pair."""
    from htsweep.analysis.stats import estimates  # loads SciPy

    search, penalty = progress.search, progress.failure_score(entries, blank.lower)
    level, results = estimates.pocock_level(search.counts, pair_count), search.results(entries)
    keys = [search.configuration_key(entry.command) for entry in entries]
    seed_ignored = {key for key, entry in zip(keys, entries) if entry.ignores_seed}
    verdicts = []
    for a, b in itertools.combinations(results, 2):
        if frozenset((a, b)) not in undecided:
            continue
        indexes = keys.index(a), keys.index(b)
        if {a, b} <= seed_ignored:
            verdicts.append(PairVerdict(*indexes, 1.0, None, "the seed had no effect"))
        else:
            p_value, favours = _test_pair(results[a], results[b], penalty, blank.lower)
            better = indexes[favours > 0] if p_value < level and favours else None
            verdicts.append(PairVerdict(*indexes, p_value, better))
    unclear = {keys[index] for verdict in verdicts if verdict.is_undecided for index in (verdict.a, verdict.b)}
    rulings = []
    for key, entry in zip(keys, entries):
        why = "not yet decided against every other method" if key in unclear else "decided"
        rulings.append(RankingEntry(entry, key in unclear, why))
    allowance = f"{plural(len(search.counts), 'look')} at {plural(pair_count, 'pair')}"
    reason = f"a pair is decided at p < {level:.3g}, which allows for {allowance}"
    return replace(blank, reason=reason, rulings=tuple(rulings), verdicts=tuple(verdicts))


def _test_pair(a: ConfigScores, b: ConfigScores, penalty: float, lower: bool) -> tuple[float, int]:
    """Return the p-value of Welch's test, or of the paired test over folds, and its direction (positive favours b).

    Runs often either learn or do not. A few such runs can split cleanly by chance, which a t-test takes as proof. So
    the p-value is never below the probability of such a split.
    """
    import numpy as np

    from htsweep.analysis.stats import estimates, significance  # both load SciPy

    both = a.by_repeat(penalty), b.by_repeat(penalty)
    if len(shared := [repeat for repeat in both[0] if repeat in both[1]]) > 1:
        means = [np.array([np.mean(scores[fold]) for fold in shared]) for scores in both]
        strata = [estimates.Stratum(values, "paired") for values in means]
    else:
        strata = [estimates.Stratum(np.concatenate([scores[fold] for fold in shared or scores])) for scores in both]
    gap = estimates.difference([strata[:1]], [strata[1:]])
    p_value = max(np.nan_to_num(gap.p_value(), nan=1), estimates.clean_split_probability(len(a.runs) + len(b.runs)))
    merits = (ranking.rank_key(0, results.failed, len(results.runs), lower) for results in (a, b))
    return significance.make_result(float(p_value), -gap.value if lower else gap.value, *merits)


def outline(search: Search) -> list[SearchStage]:
    """Return the stages, assuming that no pair is decided before the last look."""
    command_count = sum(len(group.commands) for group in search.groups)
    return search.stages("look", itertools.repeat(command_count))
