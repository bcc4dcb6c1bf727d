"""Sampling configurations for tuning in waves: first at random, as a plain sweep would, and then with Optuna."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.planners.base import SearchScores
from htsweep.planners.search_values import Decision, Trial
from htsweep.planners.searches import study
from htsweep.planners.searches.course import GroupProgress, NotReady
from htsweep.sweeps.space import BasePoint, sample_points
from htsweep.units import plural
from htsweep.values import Command, RunRequest

SAMPLING_STAGE = "drawing"


def sample_commands(progress: GroupProgress) -> list[Command]:
    """Return the commands of all trials. Raise `NotReady` while more trials remain to be sampled."""
    tune = progress.search.tune
    assert tune
    trials: list[study.ExpandedTrial] = []
    for wave in itertools.count():
        if len(trials) >= tune.trials:
            break
        key = progress.decision_key("draw", wave)
        if decision := progress.context.recorded_decision(key):
            progress.decisions.append(decision)
        else:
            decision = progress.add_decision(_sample_next_wave(progress, key, trials))
        trials += filter(None, (_expand_trial(progress, trial) for trial in decision.trials))
    return _group_commands(progress, trials[: tune.trials])


def _expand_trial(progress: GroupProgress, trial: Trial) -> study.ExpandedTrial | None:
    """Return a recorded trial with its commands, or None if it no longer fits the sweep.

    A trial still fits if only a range has been narrowed.
    """
    space, bases = progress.search.space, progress.group.bases
    assert space
    for index, base in enumerate(bases):
        if base.point == trial.point and base.ranges.keys() == trial.values.keys():
            points = [space.make_point(base, repeat | trial.values) for repeat in base.repeats or [{}]]
            commands = [space.make_command(point) for point in points if not space.excludes(point)]
            return study.ExpandedTrial(
                index, trial.values, [replace(command, labels=progress.group.labels) for command in commands]
            )
    return None


def _group_commands(progress: GroupProgress, trials: Sequence[study.ExpandedTrial]) -> list[Command]:
    commands = [*progress.group.commands, *(command for trial in trials for command in trial.commands)]
    return list({command.key: command for command in commands}.values())


def _sample_next_wave(progress: GroupProgress, decision_key: str, trials: list[study.ExpandedTrial]) -> Decision:
    """Sample more trials once half of the parallel slots are free, so that a wave is more than a run or two."""
    tune, bases, seed = progress.search.tune, progress.group.bases, progress.search.seeds[0]
    assert tune
    runs = progress.enter_stage(SAMPLING_STAGE, _group_commands(progress, trials), [seed])
    progress.update_awaited(runs)
    configurations = progress.search.by_configuration(command for command, _ in runs)
    awaited = progress.search.by_configuration(command for command, _ in progress.awaited)
    busy = awaited.keys() - progress.search.by_configuration(progress.group.commands).keys()
    remaining = tune.trials - len(trials)
    count = min(tune.parallel - len(busy), remaining)
    if count < min(math.ceil(tune.parallel / 2), remaining):
        raise NotReady
    random_count = max(tune.parallel, sum(base.samples for base in bases))
    scores = (
        _scores_for_sampler(progress, runs, optional=len(configurations) < random_count) if trials else SearchScores({})
    )
    if len(trials) < random_count or not scores.values:
        drawn = list(itertools.islice(_random_trials(bases), len(trials), len(trials) + count))
        reason = f"{plural(count, 'configuration')} drawn at random"
        return Decision(decision_key, progress.group.values, reason, trials=tuple(drawn))
    all_results = progress.search.results(progress.make_entry(command, [seed], scores) for command, _ in runs)
    results = {commands[0].key: all_results[key] for key, commands in configurations.items() if key not in busy}
    drawn = study.ask_optuna(bases, trials, results, scores.lower, count)
    reason = f"{plural(count, 'configuration')} drawn by Optuna's TPE, from {plural(len(results), 'result')}"
    return Decision(
        decision_key, progress.group.values, reason, scores.name, scores.lower, scores.warnings, (), tuple(drawn)
    )


def _scores_for_sampler(progress: GroupProgress, runs: list[RunRequest], optional: bool) -> SearchScores:
    """Return the scores so far. If finished runs lack the metric, raise, so that nothing more is sampled."""
    try:
        scores = progress.read_scores(runs)
        if not (scores.values or optional):
            raise progress.make_error("no sampled configuration has a score: they failed, or ended in NaN")
    except HtsweepError:
        if progress.awaited:
            raise NotReady from None
        raise
    return scores


def _random_trials(bases: Sequence[BasePoint]) -> Iterator[Trial]:
    for samples in zip(*(sample_points(base.ranges, base.seed) for base in bases)):
        yield from (Trial(base.point, values) for base, values in zip(bases, samples))
