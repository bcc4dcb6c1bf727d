"""Build a `Search` from a sweep's commands and its `tune` or `until_decided` settings.

This checks those settings, and groups the configurations that are compared with each other.
"""

from __future__ import annotations

import importlib.util
import itertools
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from htsweep.config.search_settings import SearchSettings, TuneSettings, UntilDecidedSettings
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.parameters import (
    find_varying,
    is_same_name,
    is_task_name,
    normalize_name,
    parse_command,
    parse_configurations,
)
from htsweep.model.values import Command
from htsweep.planners.search_records import Search, SearchGroup, grouping_parameters
from htsweep.sweeps.search_space import BasePoint, SearchSpace, sample_points
from htsweep.sweeps.sweep import Sweep

MAX_METHODS, MAX_SEEDS, MAX_LOOKS, MAX_TRIALS = 20, 10_000, 100, 10_000
DEFAULT_TRIALS, DEFAULT_WAVES = 100, 4
FIRST_FRESH_SEED = 1000  # far from the seeds that longer tuning would use to choose


def parameter_values(command: Command, names: Iterable[str]) -> dict[str, str]:
    """Return these parameters of a command as typed, so that adding commands never changes them.

    A flag without a value gives `true`.
    """
    typed = parse_command(command)
    return {name: " ".join(typed[name]) or "true" for name in names if name in typed}


def _resolve_names(requested: Iterable[str], commands: Iterable[Command], where: str) -> list[str]:
    """Return the names as the commands spell them. `where` names the setting, for the error about an unknown name."""
    spellings = {normalize_name(name): name for command in commands for name in parse_command(command)}
    names = [name for name in requested if name != "none"]
    for name in names:
        if normalize_name(name) not in spellings:
            raise HtsweepError(f"{where} names {name!r}, which is not a parameter", suggest(name, spellings.values()))
    return [spellings[normalize_name(name)] for name in names]


def repeat_parameters(
    commands: Sequence[Command], setting: Sequence[str] | None, reserved: Sequence[str]
) -> tuple[str, ...]:
    """Return the parameters that are repeats, such as a fold, except for those `reserved` for another purpose.

    They are followed by the parameters that derive from others, such as a folder named after the fold.
    """
    rows = list(parse_configurations(commands).values())
    varying = find_varying(rows)
    names = parameters.find_repeats(rows, varying, setting, reserved)
    if not names:
        return ()
    derived = [name for name in parameters.find_differing(rows) if name not in varying]
    return (*names, *derived, *sorted(parameters.PER_RUN))


def task_parameters(commands: Iterable[Command], repeats: Container[str]) -> list[str]:
    """Return the parameters that vary and are named like a task."""
    varying = find_varying(parse_configurations(commands).values())
    return [name for name in varying if is_task_name(name) and name not in repeats]


def _with_label_names(names: Iterable[str], commands: Iterable[Command]) -> list[str]:
    """Add the commands' identifying labels, such as the A/B side, to these parameter names."""
    return list(dict.fromkeys([*names, *(name for command in commands for name in command.identifying_labels)]))


def group_commands(commands: Iterable[Command], names: Sequence[str]) -> list[SearchGroup]:
    groups: dict[tuple[tuple[str, str], ...], list[Command]] = {}
    for command in commands:
        groups.setdefault(tuple(parameter_values(command, names).items()), []).append(command)
    return [SearchGroup(dict(shared), tuple(members)) for shared, members in groups.items()]


def _tuning_groups(tune: TuneSettings, commands: Sequence[Command], repeats: Sequence[str]) -> list[SearchGroup]:
    """Return the groups that are tuned separately: one for each task and A/B side."""
    if tune.for_each is None:
        names = task_parameters(commands, repeats)
    else:
        names = _resolve_names(tune.for_each, commands, f"{tune.place}tune.for_each")
    return group_commands(commands, _with_label_names(names, commands))


def _sampled_tuning_groups(
    tune: TuneSettings, commands: Sequence[Command], space: SearchSpace, repeats: Sequence[str]
) -> list[SearchGroup]:
    """Return the tuning groups of a sweep that has ranges, each with the bases to sample from.

    `commands` includes the sweep's own random samples. Only the commands that were not sampled are kept.
    """
    groups = _tuning_groups(tune, commands, repeats)
    names = grouping_parameters(groups)
    # A sampler draws only the sweep's own parameters, so each source is tuned separately.
    parents = {
        command.key[1:]: Command(("",), inputs=command.inputs, group=command.group)
        for command in commands
        if command.inputs
    }
    if inherited := parameters.find_differing([parse_command(parent) for parent in parents.values()]):
        groups = group_commands(commands, list(dict.fromkeys([*names, *inherited])))
    for name in (name for base in space.bases for name in base.ranges):
        if any(is_same_name(name, shared) for shared in names):
            problem = f"{tune.place}{name} is drawn, and so cannot be tuned separately for each of its values"
            raise HtsweepError(problem, "move it to sweep_params, or leave it out of tune.for_each")
        if any(is_same_name(name, repeat) for repeat in repeats[:1]):
            raise HtsweepError(f"{tune.place}{name} is a repeat, and so cannot be drawn", "move it to sweep_params")
    bases: dict[str, list[BasePoint]] = {}
    fixed = set()
    for base in space.bases:
        sample = space.make_command(space.make_point(base, next(sample_points(base.ranges, base.seed))))
        if base.ranges:
            bases.setdefault(str(parameter_values(sample, names)), []).append(base)
        else:
            fixed.add(sample.line)
    result = []
    for group in groups:
        first = group.commands[0]
        group_bases = bases.get(str(parameter_values(Command(first.argv, params=first.params), names)), [])
        undrawn = tuple(command for command in group.commands if command.line in fixed or not group_bases)
        parent = parents.get(first.key[1:])
        result.append(SearchGroup(group.values, undrawn, _merge_repeats(group_bases, repeats), first.labels, parent))
    return result


def _merge_repeats(bases: Sequence[BasePoint], repeats: Sequence[str]) -> tuple[BasePoint, ...]:
    """Merge bases that differ only in their repeats, so that the sampler does not choose among repeats."""
    if not repeats:
        return tuple(bases)
    names = set(map(normalize_name, repeats))
    merged: dict[str, BasePoint] = {}
    for base in bases:
        repeat_values = {name: value for name, value in base.point.items() if normalize_name(name) in names}
        key = str([{name: value for name, value in base.point.items() if name not in repeat_values}, base.ranges])
        first = merged.get(key, base)
        merged[key] = replace(first, repeats=(*first.repeats, repeat_values))
    return tuple(merged.values())


def _comparison_groups(
    rules: UntilDecidedSettings, commands: Sequence[Command], repeats: Sequence[str]
) -> list[SearchGroup]:
    """Return a group for each task, with one command for each method and repeat."""
    between = rules.between
    methods = group_commands(commands, between)
    if len(methods) == 1:
        raise HtsweepError(f"every command has {methods[0].title}, so there is nothing to decide", "add another method")
    if len(methods) > MAX_METHODS:
        hint = "use `tune` to choose among them"
        raise HtsweepError(f"{len(methods):,} methods are over the limit of {MAX_METHODS}", hint)
    if rules.for_each is None:
        names = _guess_task_parameters(methods, between, repeats)
    else:
        names = _resolve_names(rules.for_each, commands, f"{rules.place}until_decided.for_each")
    groups = group_commands(commands, [name for name in _with_label_names(names, commands) if name not in between])
    for method in (method for group in groups for method in group_commands(group.commands, between)):
        varying = find_varying(parse_configurations(method.commands).values())
        others = [name for name in varying if name not in repeats]
        if others or (method.commands[1:] and not varying):
            differing = ", ".join(others) or "spelling"
            problem = f"{method.title} has several configurations on one task, which differ in {differing}"
            hint = "keep one of each, as `htsweep best -o` does, or add what differs to until_decided.for_each"
            raise HtsweepError(problem, hint)
    if not any(group_commands(group.commands, between)[1:] for group in groups):
        problem = f"no task has two values of {', '.join(between)}, so there is nothing to decide"
        raise HtsweepError(problem, "-s until_decided.for_each=PARAM says what a task is")
    return groups


def _guess_task_parameters(methods: Sequence[SearchGroup], between: Sequence[str], repeats: Sequence[str]) -> list[str]:
    """Return the parameters that `compare` would treat as the task."""
    from htsweep.analysis.methods_and_tasks import guess_shared_task_params
    from htsweep.analysis.run_result import RunResult  # both load NumPy

    rows = parse_configurations(command for method in methods for command in method.commands)
    runs_by_method = [[RunResult("", 0, 0, "new", rows[command]) for command in method.commands] for method in methods]
    names = []
    for a, b in itertools.combinations(runs_by_method, 2):
        names += guess_shared_task_params(a, b, between, repeats)
    return list(dict.fromkeys(names))


def build_tuning(sweep: Sweep, tune: TuneSettings, commands: Sequence[Command]) -> Search:
    _check_rounds(tune)
    _check_score(tune)
    tune = _with_sampler_defaults(sweep, tune)
    repeats = repeat_parameters(commands, sweep.settings.repeats, tune.for_each or ())
    if sweep.space:
        groups = _sampled_tuning_groups(tune, commands, sweep.space, repeats)
    else:
        groups = _tuning_groups(tune, commands, repeats)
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
    _check_score(rules)
    between = tuple(_resolve_names(rules.between, commands, f"{rules.place}--until-decided"))
    if not between:
        hint = "name one, as in --until-decided algo"
        raise HtsweepError(f"{rules.place}the parameter to compare is not named", hint)
    rules, max_seeds = replace(rules, between=between), rules.max_seeds
    if seeds_per_look < 2:
        raise HtsweepError("--until-decided adds at least 2 seeds at a time", f"say 5, as in: submit {sweep.name} 5")
    if max_seeds < seeds_per_look:
        raise HtsweepError(f"--max-seeds is {max_seeds}, and so below the {seeds_per_look} seeds to start with")
    if max_seeds > min(MAX_SEEDS, MAX_LOOKS * seeds_per_look):
        raise HtsweepError(f"--max-seeds is over the limit of {MAX_LOOKS} looks, or of {MAX_SEEDS:,} seeds")
    repeats = repeat_parameters(commands, sweep.settings.repeats, [*between, *(rules.for_each or ())])
    groups = _comparison_groups(rules, commands, repeats)
    counts = (*range(seeds_per_look, max_seeds, seeds_per_look), max_seeds)
    metric = rules.effective_metric(sweep.settings.metric)
    seeds = _search_seeds(sweep, max_seeds)
    search = Search(tuple(groups), metric, counts, seeds, until_decided=rules, repeats=repeats)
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
    from htsweep.analysis.scores import Scoring  # loads NumPy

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
