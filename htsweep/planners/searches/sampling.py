"""Sample configurations for tuning in waves: first at random, as a plain sweep would, and then with Optuna.

Optuna's study is rebuilt each time from the recorded trials.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from htsweep.analysis import ranking
from htsweep.analysis.ranking import ConfigScores
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import Command, Key, RunRequest
from htsweep.planners.base import SearchScores
from htsweep.planners.search_records import Decision, Trial
from htsweep.planners.searches.replay import GroupProgress, NotReady
from htsweep.sweeps.search_space import BasePoint, ParameterRange, sample_points

BASE_PARAMETER = "base"  # chooses the grid point; it cannot clash, as all other parameter names contain a space
SAMPLING_STAGE = "drawing"


class _ExpandedTrial(NamedTuple):
    """A sampled trial with its commands. `base` is an index into its group's bases."""

    base: int
    values: dict[str, Any]
    commands: list[Command]  # one for each fold or other repeat; none if it is excluded


def _ask_optuna(
    bases: Sequence[BasePoint],
    trials: Sequence[_ExpandedTrial],
    results: Mapping[Key, ConfigScores],
    lower: bool,
    count: int,
) -> list[Trial]:
    """Sample `count` new trials.

    `results` is keyed by each trial's first command. It lacks the running trials, which the sampler avoids.
    """
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about options that some versions call experimental
            seed = (bases[0].seed + len(trials)) % 2**32
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=1, multivariate=True, group=True, constant_liar=True
            )
            study = optuna.create_study(sampler=sampler, direction="maximize")
            study.add_trials(_optuna_trials(bases, trials, results, lower))
            return [_suggest_trial(study.ask(), bases) for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)


def _optuna_trials(
    bases: Sequence[BasePoint], trials: Sequence[_ExpandedTrial], results: Mapping[Key, ConfigScores], lower: bool
) -> list[Any]:
    """Convert trials for Optuna, with ranks as values: TPE uses no more. Unscored and excluded trials come last."""
    from optuna.trial import TrialState, create_trial

    penalty = ranking.worst_score((score for result in results.values() for score in result.scores), lower)
    ranks = {key: rank for rank, key in enumerate(ranking.rank_candidates(results, penalty, lower))}
    optuna_trials = []
    for trial in trials:
        key = trial.commands[0].key if trial.commands else None
        arguments = _optuna_parameters(bases, trial)
        if key is None:
            optuna_trials.append(create_trial(value=-len(ranks), **arguments))
        elif key not in results:
            optuna_trials.append(create_trial(state=TrialState.RUNNING, **arguments))
        elif results[key].runs:
            optuna_trials.append(create_trial(value=-ranks.get(key, len(ranks)), **arguments))
    return optuna_trials


def _optuna_name(name: str, span: ParameterRange) -> str:
    """Return Optuna's name for a parameter. It includes the range, since one parameter may have several."""
    return f"{name} {span}"


def _optuna_parameters(bases: Sequence[BasePoint], trial: _ExpandedTrial) -> dict[str, Any]:
    """Return a trial's values and distributions, without the values that lie outside the current ranges."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    values: dict[str, Any] = {BASE_PARAMETER: trial.base}
    distributions: dict[str, Any] = {BASE_PARAMETER: CategoricalDistribution(range(len(bases)))}
    for name, span in bases[trial.base].ranges.items():
        value, optuna_name = trial.values[name], _optuna_name(name, span)
        number = parameters.parse_value(value) if isinstance(value, str) else value
        if value in span.options:
            values[optuna_name] = span.options.index(value)
            distributions[optuna_name] = CategoricalDistribution(range(len(span.options)))
        elif not span.options and type(number) in (int, float) and span.low <= number <= span.high:
            kind: Any = IntDistribution if span.whole else FloatDistribution
            values[optuna_name] = int(number) if span.whole else number
            distributions[optuna_name] = kind(span.low, span.high, log=span.logarithmic)
    return {"params": values, "distributions": distributions}


def _suggest_trial(trial: Any, bases: Sequence[BasePoint]) -> Trial:
    base = bases[trial.suggest_categorical(BASE_PARAMETER, range(len(bases)))]
    values = {}
    for name, span in base.ranges.items():
        optuna_name = _optuna_name(name, span)
        if span.options:
            values[name] = span.options[trial.suggest_categorical(optuna_name, range(len(span.options)))]
        else:
            suggest = trial.suggest_int if span.whole else trial.suggest_float
            values[name] = span.format_number(suggest(optuna_name, span.low, span.high, log=span.logarithmic))
    return Trial(base.point, values)


def sample_commands(progress: GroupProgress) -> list[Command]:
    """Return the commands of all trials. Raise `NotReady` while more trials remain to be sampled."""
    tune = progress.search.tune
    assert tune
    trials: list[_ExpandedTrial] = []
    for wave in itertools.count():
        if len(trials) >= tune.trials:
            break
        key = progress.decision_key("draw", wave)
        if decision := progress.context.recorded_decision(key):
            progress.decisions.append(decision)
        else:
            decision = progress.add_decision(_sample_next_wave(progress, key, trials))
        trials += filter(None, (_expand_trial(progress, trial) for trial in decision.trials))
    return _all_commands(progress, trials[: tune.trials])


def _expand_trial(progress: GroupProgress, trial: Trial) -> _ExpandedTrial | None:
    """Return a recorded trial with its commands, or None if it no longer fits the sweep.

    A trial still fits if only a range has been narrowed.
    """
    space, bases = progress.search.space, progress.group.bases
    assert space
    for index, base in enumerate(bases):
        if base.point == trial.point and base.ranges.keys() == trial.values.keys():
            points = [space.make_point(base, repeat | trial.values) for repeat in base.repeats or [{}]]
            commands = [space.make_command(point) for point in points if not space.excludes(point)]
            labelled = [replace(command, labels=progress.group.labels) for command in commands]
            if parent := progress.group.parent:
                labelled = [replace(command, inputs=parent.inputs, group=parent.group) for command in labelled]
            return _ExpandedTrial(index, trial.values, labelled)
    return None


def _all_commands(progress: GroupProgress, trials: Sequence[_ExpandedTrial]) -> list[Command]:
    commands = [*progress.group.commands, *(command for trial in trials for command in trial.commands)]
    return list({command.key: command for command in commands}.values())


def _sample_next_wave(progress: GroupProgress, decision_key: str, trials: list[_ExpandedTrial]) -> Decision:
    """Sample more trials once half of the parallel slots are free, so that a wave is more than a run or two."""
    search, group = progress.search, progress.group
    tune, bases, seed = search.tune, group.bases, search.seeds[0]
    assert tune
    runs = progress.enter_stage(SAMPLING_STAGE, _all_commands(progress, trials), [seed])
    progress.update_awaited(runs)
    configurations = search.by_configuration(command for command, _ in runs)
    awaited = search.by_configuration(command for command, _ in progress.awaited)
    busy = awaited.keys() - search.by_configuration(group.commands).keys()
    remaining = tune.trials - len(trials)
    count = min(tune.parallel - len(busy), remaining)
    if count < min(math.ceil(tune.parallel / 2), remaining):
        raise NotReady
    random_count = max(tune.parallel, sum(base.samples for base in bases))
    optional = len(configurations) < random_count
    scores = _scores_for_sampler(progress, runs, optional) if trials else SearchScores({})
    if len(trials) < random_count or not scores.values:
        drawn = list(itertools.islice(_random_trials(bases), len(trials), len(trials) + count))
        reason = f"{plural(count, 'configuration')} drawn at random"
        return Decision(decision_key, group.values, reason, trials=tuple(drawn))
    all_results = search.results(progress.make_entry(command, [seed], scores) for command, _ in runs)
    results = {commands[0].key: all_results[key] for key, commands in configurations.items() if key not in busy}
    drawn = _ask_optuna(bases, trials, results, scores.lower, count)
    reason = f"{plural(count, 'configuration')} drawn by Optuna's TPE, from {plural(len(results), 'result')}"
    return Decision(decision_key, group.values, reason, scores.name, scores.lower, scores.warnings, trials=tuple(drawn))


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
