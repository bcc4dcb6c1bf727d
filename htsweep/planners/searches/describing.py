"""Building a `Search` from a sweep's commands and its `tune` or `until_decided` settings, and checking them."""

from __future__ import annotations

import importlib.util
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from htsweep.config.searches import SearchSettings, TuneSettings, UntilDecidedSettings
from htsweep.errors import HtsweepError
from htsweep.planners.search_values import Search
from htsweep.planners.searches import grouping
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command

FIRST_FRESH_SEED = 1000  # far from the seeds that longer tuning would use to choose
MAX_SEEDS, MAX_LOOKS, MAX_TRIALS = 10_000, 100, 10_000
DEFAULT_TRIALS, DEFAULT_WAVES = 100, 4


def build_tuning(sweep: Sweep, tune: TuneSettings, commands: Sequence[Command]) -> Search:
    """Return the search for a sweep with `tune`."""
    _check_rounds(tune)
    _check_score(tune)
    tune = _with_sampler_defaults(sweep, tune)
    repeats = grouping.repeat_parameters(commands, sweep.settings.repeats, tune.for_each or ())
    if sweep.space:
        groups = grouping.sampled_tuning_groups(tune, commands, sweep.space, repeats)
    else:
        groups = grouping.tuning_groups(tune, commands, repeats)
    seeds = _search_seeds(sweep, tune.seeds[-1])
    unused = itertools.filterfalse(set(seeds).__contains__, itertools.count(FIRST_FRESH_SEED))
    fresh = tuple(itertools.islice(unused, tune.confirm))
    select_by = sweep.settings.select_by
    metric = tune.effective_metric(select_by if select_by.name else sweep.settings.metric)
    space = sweep.space and replace(sweep.space, bases=())  # each group holds its own bases
    return Search(tuple(groups), metric, tune.seeds, seeds, fresh, tune=tune, space=space, repeats=repeats)


def build_until_decided(
    sweep: Sweep, rules: UntilDecidedSettings, commands: Sequence[Command], seeds_per_look: int
) -> Search:
    """Return the search for a sweep with `until_decided`."""
    _check_score(rules)
    between = tuple(grouping.resolve_parameter_names(rules.between, commands, f"{rules.place}--until-decided"))
    if not between:
        raise HtsweepError(
            f"{rules.place}the parameter to compare is not named", "name one, as in --until-decided algo"
        )
    rules, max_seeds = replace(rules, between=between), rules.max_seeds
    if seeds_per_look < 2:
        raise HtsweepError("--until-decided adds at least 2 seeds at a time", f"say 5, as in: submit {sweep.name} 5")
    if max_seeds < seeds_per_look:
        raise HtsweepError(f"--max-seeds is {max_seeds}, and so below the {seeds_per_look} seeds to start with")
    if max_seeds > min(MAX_SEEDS, MAX_LOOKS * seeds_per_look):
        raise HtsweepError(f"--max-seeds is over the limit of {MAX_LOOKS} looks, or of {MAX_SEEDS:,} seeds")
    repeats = grouping.repeat_parameters(commands, sweep.settings.repeats, [*between, *(rules.for_each or ())])
    groups = grouping.comparison_groups(rules, commands, repeats)
    counts = (*range(seeds_per_look, max_seeds, seeds_per_look), max_seeds)
    metric = rules.effective_metric(sweep.settings.metric)
    search = Search(
        tuple(groups), metric, counts, _search_seeds(sweep, max_seeds), until_decided=rules, repeats=repeats
    )
    return replace(search, select_by=sweep.settings.select_by) if rules.score.lower() == "best" else search


def _search_seeds(sweep: Sweep, count: int) -> tuple[int, ...]:
    """Return the sweep's own seeds, followed by higher ones. Lower seeds may have been used for tuning."""
    later = itertools.count(max(sweep.seeds, default=sweep.first_seed - 1) + 1)
    return tuple(itertools.islice(itertools.chain(sweep.seeds, later), count))


def _check_rounds(tune: TuneSettings) -> None:
    rounds = len(tune.seeds)
    if not rounds or list(tune.seeds) != sorted(set(tune.seeds)):
        hint = "give the number of seeds that a configuration has after each round, as in [1, 3, 5]"
        raise HtsweepError(f"{tune.place}tune.seeds must rise", hint)
    if max(tune.seeds[-1], tune.confirm) > MAX_SEEDS:
        raise HtsweepError(f"{tune.place}tune asks for more than the limit of {MAX_SEEDS:,} seeds")
    if tune.keep and (len(tune.keep) != rounds - 1 or list(tune.keep) != sorted(tune.keep, reverse=True)):
        hint = f"give how many continue after each round but the last; tune.seeds has {rounds} rounds"
        raise HtsweepError(f"{tune.place}tune.keep must be {rounds - 1} numbers that do not rise", hint)


def _check_score(rules: SearchSettings) -> None:
    if rules.score == SearchSettings().score:
        return
    from htsweep.results.scores import Scoring  # loads NumPy

    try:
        Scoring.parse(rules.score)
    except HtsweepError as error:
        raise HtsweepError(f"{rules.place}{error}", error.hint) from None


def _with_sampler_defaults(sweep: Sweep, tune: TuneSettings) -> TuneSettings:
    """Check the sampler's settings, and fill in the defaults of `trials` and `parallel`."""
    if not tune.sampler:
        if tune.trials or tune.parallel:
            hint = "add `sampler: optuna`; for a plain random search, set random.samples and max_parallel"
            raise HtsweepError(f"{tune.place}tune.trials and tune.parallel are for a sampler", hint)
        return tune
    if not (sweep.space and any(base.ranges for base in sweep.space.bases)):
        hint = "give ranges under random.params, in a YAML sweep"
        raise HtsweepError(f"{tune.place}tune.sampler has nothing to draw from in {sweep.name}", hint)
    if not importlib.util.find_spec("optuna"):
        raise HtsweepError(f"{tune.place}tune.sampler needs Optuna here, though not in the jobs", "pip install optuna")
    if tune.trials > MAX_TRIALS:
        raise HtsweepError(f"{tune.place}tune.trials is over the limit of {MAX_TRIALS:,}")
    trials = tune.trials or DEFAULT_TRIALS
    return replace(tune, trials=trials, parallel=min(tune.parallel or math.ceil(trials / DEFAULT_WAVES), trials))
