"""Asking Optuna for trials. Its study is rebuilt each time from the recorded trials."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from htsweep import params
from htsweep.planners.search_values import Trial
from htsweep.results import ranking
from htsweep.results.ranking import ConfigScores
from htsweep.sweeps.space import BasePoint, ParameterRange
from htsweep.values import Command, Key

BASE_PARAMETER = "base"  # chooses the grid point; it cannot clash, as all other parameter names contain a space


class ExpandedTrial(NamedTuple):
    """A sampled trial with its commands. `base` is an index into its group's bases."""

    base: int
    values: dict[str, Any]
    commands: list[Command]  # one for each fold or other repeat; none if it is excluded


def ask_optuna(
    bases: Sequence[BasePoint],
    trials: Sequence[ExpandedTrial],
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
    bases: Sequence[BasePoint], trials: Sequence[ExpandedTrial], results: Mapping[Key, ConfigScores], lower: bool
) -> list[Any]:
    """Convert trials for Optuna, with ranks as values: TPE uses no more. Unscored and excluded trials come last."""
    from optuna.trial import TrialState, create_trial

    penalty = ranking.worst_score((score for result in results.values() for score in result.scores), lower)
    ranks = {key: rank for rank, key in enumerate(ranking.rank_candidates(results, penalty, lower))}
    optuna_trials = []
    for trial in trials:
        key, parameters = trial.commands[0].key if trial.commands else None, _optuna_parameters(bases, trial)
        if key is None:
            optuna_trials.append(create_trial(value=-len(ranks), **parameters))
        elif key not in results:
            optuna_trials.append(create_trial(state=TrialState.RUNNING, **parameters))
        elif results[key].runs:
            optuna_trials.append(create_trial(value=-ranks.get(key, len(ranks)), **parameters))
    return optuna_trials


def _optuna_name(name: str, span: ParameterRange) -> str:
    """Return Optuna's name for a parameter. It includes the range, since one parameter may have several."""
    return f"{name} {span}"


def _optuna_parameters(bases: Sequence[BasePoint], trial: ExpandedTrial) -> dict[str, Any]:
    """Return a trial's values and distributions, without the values that lie outside the current ranges."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    values: dict[str, Any] = {BASE_PARAMETER: trial.base}
    distributions: dict[str, Any] = {BASE_PARAMETER: CategoricalDistribution(range(len(bases)))}
    for name, span in bases[trial.base].ranges.items():
        value, optuna_name = trial.values[name], _optuna_name(name, span)
        number = params.parse_value(value) if isinstance(value, str) else value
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
        if span.options:
            values[name] = span.options[trial.suggest_categorical(_optuna_name(name, span), range(len(span.options)))]
        else:
            suggest = trial.suggest_int if span.whole else trial.suggest_float
            values[name] = span.format_number(
                suggest(_optuna_name(name, span), span.low, span.high, log=span.logarithmic)
            )
    return Trial(base.point, values)
