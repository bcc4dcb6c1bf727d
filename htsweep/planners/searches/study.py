"""Optuna's study, rebuilt from the trials so far whenever more are wanted."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from htsweep import params
from htsweep.planners.search_values import Trial
from htsweep.results.standings import Entry
from htsweep.sweeps.space import Base, Range
from htsweep.values import Command, Key

BASE = "base"  # the choice among the points of the grid. Every other name has a blank in it.


class Tried(NamedTuple):
    base: int
    values: dict[str, Any]
    command: Command | None  # None if it is excluded


def ask(
    bases: Sequence[Base], trials: Sequence[Tried], results: Mapping[Key, Entry], lower: bool, count: int
) -> list[Trial]:
    """`results` lacks the trials that are under way, which the sampler then keeps away from."""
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


def _told(bases: Sequence[Base], trials: Sequence[Tried], results: Mapping[Key, Entry], lower: bool) -> list[Any]:
    """A setting that failed, or is excluded, is told as worse than any other."""
    from optuna.trial import TrialState, create_trial

    sign = -1 if lower else 1
    worst = min(sign * entry.mean for entry in results.values() if entry.scores)
    told = []
    for trial in trials:
        entry = results.get(trial.command.key) if trial.command else None
        known = _parameters(bases, trial)
        if trial.command and not entry:
            told.append(create_trial(state=TrialState.RUNNING, **known))
        elif entry and entry.scores:
            told.append(create_trial(value=sign * entry.mean, **known))
        elif not (entry and entry.missing):
            told.append(create_trial(value=worst - abs(worst) - 1, **known))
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
