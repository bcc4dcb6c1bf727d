"""Optuna's study, rebuilt from the trials so far whenever more are wanted."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from htsweep import params
from htsweep.planners.search_values import Trial
from htsweep.results import ranking
from htsweep.results.ranking import Results
from htsweep.sweeps.space import Base, Range
from htsweep.values import Command, Key

BASE = "base"  # the choice among the points of the grid. Every other name has a blank in it.


class Tried(NamedTuple):
    base: int
    values: dict[str, Any]
    commands: list[Command]  # one for each fold or other repeat; none if it is excluded


def ask(
    bases: Sequence[Base], trials: Sequence[Tried], results: Mapping[Key, Results], lower: bool, count: int
) -> list[Trial]:
    """`results` goes by each trial's first command. It lacks those under way, which the sampler keeps away from."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of options that some versions call experimental
            seed = (bases[0].seed + len(trials)) % 2**32
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=1, multivariate=True, group=True, constant_liar=True
            )
            study = optuna.create_study(sampler=sampler, direction="maximize")
            study.add_trials(_told(bases, trials, results, lower))
            return [_drawn(study.ask(), bases) for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)


def _told(bases: Sequence[Base], trials: Sequence[Tried], results: Mapping[Key, Results], lower: bool) -> list[Any]:
    """The sampler goes by ranks alone, and so is told the ranking. What has no score, or is excluded, comes last."""
    from optuna.trial import TrialState, create_trial

    penalty = ranking.worst((score for one in results.values() for score in one.scores), lower)
    places = {key: place for place, key in enumerate(ranking.ranked(results, penalty, lower))}
    told = []
    for trial in trials:
        key, known = trial.commands[0].key if trial.commands else None, _parameters(bases, trial)
        if key is None:
            told.append(create_trial(value=-len(places), **known))
        elif key not in results:
            told.append(create_trial(state=TrialState.RUNNING, **known))
        elif results[key].runs:
            told.append(create_trial(value=-places.get(key, len(places)), **known))
    return told


def _name(name: str, span: Range) -> str:
    """Parts of a sweep may give one parameter several ranges, which to Optuna must be several parameters."""
    return f"{name} {span}"


def _parameters(bases: Sequence[Base], trial: Tried) -> dict[str, Any]:
    """Without the values that lie outside today's ranges."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    values: dict[str, Any] = {BASE: trial.base}
    distributions: dict[str, Any] = {BASE: CategoricalDistribution(range(len(bases)))}
    for name, span in bases[trial.base].ranges.items():
        value, own = trial.values[name], _name(name, span)
        number = params.typed(value) if isinstance(value, str) else value
        if value in span.options:
            values[own] = span.options.index(value)
            distributions[own] = CategoricalDistribution(range(len(span.options)))
        elif not span.options and type(number) in (int, float) and span.low <= number <= span.high:
            kind: Any = IntDistribution if span.whole else FloatDistribution
            values[own] = int(number) if span.whole else number
            distributions[own] = kind(span.low, span.high, log=span.logarithmic)
    return {"params": values, "distributions": distributions}


def _drawn(trial: Any, bases: Sequence[Base]) -> Trial:
    base = bases[trial.suggest_categorical(BASE, range(len(bases)))]
    values = {}
    for name, span in base.ranges.items():
        if span.options:
            values[name] = span.options[trial.suggest_categorical(_name(name, span), range(len(span.options)))]
        else:
            suggest = trial.suggest_int if span.whole else trial.suggest_float
            values[name] = span.spelled(suggest(_name(name, span), span.low, span.high, log=span.logarithmic))
    return Trial(base.point, values)
