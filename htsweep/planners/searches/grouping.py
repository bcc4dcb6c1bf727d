"""Grouping the configurations that a search compares with each other."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from htsweep import params
from htsweep.config.searches import TuneSettings, UntilDecidedSettings
from htsweep.errors import HtsweepError, suggest
from htsweep.planners.search_values import SearchGroup, grouping_parameters
from htsweep.sweeps.space import BasePoint, SearchSpace, sample_points
from htsweep.values import Command
from htsweep.worker.metrics.vocabulary import is_task_name

MAX_METHODS = 20
Values = dict[str, str]


def parameter_values(command: Command, names: Iterable[str]) -> Values:
    """Return these parameters of a command as typed, so that adding commands never changes them.

    A flag without a value gives `true`.
    """
    parameters = params.parse_command(command)
    return {name: " ".join(parameters[name]) or "true" for name in names if name in parameters}


def resolve_parameter_names(requested: Iterable[str], commands: Iterable[Command], where: str) -> list[str]:
    """Return the names as the commands spell them. `where` names the setting, for the error about an unknown name."""
    by_plain_name = {
        params.normalize_name(name): name for command in commands for name in params.parse_command(command)
    }
    names = [name for name in requested if name != "none"]
    for name in names:
        if params.normalize_name(name) not in by_plain_name:
            raise HtsweepError(
                f"{where} names {name!r}, which is not a parameter", suggest(name, by_plain_name.values())
            )
    return [by_plain_name[params.normalize_name(name)] for name in names]


def repeat_parameters(
    commands: Sequence[Command], setting: Sequence[str] | None, reserved: Sequence[str]
) -> tuple[str, ...]:
    """Return the parameters that are repeats, such as a fold, except for those `reserved` for another purpose.

    They are followed by the parameters that derive from others, such as a folder named after the fold.
    """
    rows = list(params.parse_configurations(commands).values())
    varying = params.find_varying(rows)
    names = params.find_repeats(rows, varying, setting, reserved)
    if not names:
        return ()
    derived = [name for name in params.find_differing(rows) if name not in varying]
    return (*names, *derived, *sorted(params.PER_RUN))


def task_parameters(commands: Iterable[Command], repeats: Container[str]) -> list[str]:
    """Return the parameters that vary and are named like a task."""
    varying = params.find_varying(params.parse_configurations(commands).values())
    return [name for name in varying if is_task_name(name) and name not in repeats]


def _identifying_label_names(commands: Iterable[Command]) -> list[str]:
    return list(dict.fromkeys(name for command in commands for name in command.identifying_labels))


def group_commands(commands: Iterable[Command], names: Sequence[str]) -> list[SearchGroup]:
    """Group commands by their values of these parameters."""
    groups: dict[tuple[tuple[str, str], ...], list[Command]] = {}
    for command in commands:
        groups.setdefault(tuple(parameter_values(command, names).items()), []).append(command)
    return [SearchGroup(dict(shared), tuple(members)) for shared, members in groups.items()]


def tuning_groups(tune: TuneSettings, commands: Sequence[Command], repeats: Sequence[str]) -> list[SearchGroup]:
    """Return the groups that are tuned separately: one for each task and A/B side."""
    where = f"{tune.place}tune.for_each"
    names = (
        task_parameters(commands, repeats)
        if tune.for_each is None
        else resolve_parameter_names(tune.for_each, commands, where)
    )
    return group_commands(commands, list(dict.fromkeys([*names, *_identifying_label_names(commands)])))


def sampled_tuning_groups(
    tune: TuneSettings, commands: Sequence[Command], space: SearchSpace, repeats: Sequence[str]
) -> list[SearchGroup]:
    """Return the tuning groups of a sweep that has ranges, each with the bases to sample from.

    `commands` includes the sweep's own random samples. Only the commands that were not sampled are kept.
    """
    groups = tuning_groups(tune, commands, repeats)
    names = grouping_parameters(groups)
    for name in (name for base in space.bases for name in base.ranges):
        if any(params.is_same_name(name, shared) for shared in names):
            problem = f"{tune.place}{name} is drawn, and so cannot be tuned separately for each of its values"
            raise HtsweepError(problem, "move it to sweep_params, or leave it out of tune.for_each")
        if any(params.is_same_name(name, repeat) for repeat in repeats[:1]):
            raise HtsweepError(f"{tune.place}{name} is a repeat, and so cannot be drawn", "move it to sweep_params")
    bases: dict[str, list[BasePoint]] = {}
    fixed = set()
    for base in space.bases:
        sample = space.make_command(space.make_point(base, next(sample_points(base.ranges, base.seed))))
        if base.ranges:
            bases.setdefault(str(parameter_values(sample, names)), []).append(base)
        else:
            fixed.add(sample.argv)
    result = []
    for group in groups:
        first = group.commands[0]
        group_bases = bases.get(str(parameter_values(Command(first.argv), names)), [])
        undrawn = tuple(command for command in group.commands if command.argv in fixed or not group_bases)
        result.append(SearchGroup(group.values, undrawn, _merge_repeats(group_bases, repeats), first.labels))
    return result


def _merge_repeats(bases: Sequence[BasePoint], repeats: Sequence[str]) -> tuple[BasePoint, ...]:
    """Merge bases that differ only in their repeats, so that the sampler does not choose among repeats."""
    if not repeats:
        return tuple(bases)
    names, merged = set(map(params.normalize_name, repeats)), dict[str, BasePoint]()
    for base in bases:
        repeat_values = {name: value for name, value in base.point.items() if params.normalize_name(name) in names}
        key = str([{name: value for name, value in base.point.items() if name not in repeat_values}, base.ranges])
        first = merged.get(key, base)
        merged[key] = replace(first, repeats=(*first.repeats, repeat_values))
    return tuple(merged.values())


def comparison_groups(
    rules: UntilDecidedSettings, commands: Sequence[Command], repeats: Sequence[str]
) -> list[SearchGroup]:
    """Return a group for each task, with one command for each method and repeat."""
    between = rules.between
    methods = group_commands(commands, between)
    if len(methods) == 1:
        raise HtsweepError(f"every command has {methods[0].title}, so there is nothing to decide", "add another method")
    if len(methods) > MAX_METHODS:
        raise HtsweepError(
            f"{len(methods):,} methods are over the limit of {MAX_METHODS}", "use `tune` to choose among them"
        )
    if rules.for_each is None:
        names = _guess_task_parameters(methods, between, repeats)
    else:
        names = resolve_parameter_names(rules.for_each, commands, f"{rules.place}until_decided.for_each")
    groups = group_commands(
        commands, [name for name in dict.fromkeys([*names, *_identifying_label_names(commands)]) if name not in between]
    )
    for method in (method for group in groups for method in group_commands(group.commands, between)):
        varying = params.find_varying(params.parse_configurations(method.commands).values())
        others = [name for name in varying if name not in repeats]
        if others or (method.commands[1:] and not varying):
            differing = ", ".join(others) or "spelling"
            hint = "keep one of each, as `htsweep best -o` does, or add what differs to until_decided.for_each"
            raise HtsweepError(
                f"{method.title} has several configurations on one task, which differ in {differing}", hint
            )
    if not any(group_commands(group.commands, between)[1:] for group in groups):
        problem = f"no task has two values of {', '.join(between)}, so there is nothing to decide"
        raise HtsweepError(problem, "-s until_decided.for_each=PARAM says what a task is")
    return groups


def _guess_task_parameters(methods: Sequence[SearchGroup], between: Sequence[str], repeats: Sequence[str]) -> list[str]:
    """Return the parameters that `compare` would treat as the task."""
    from htsweep.results.runs import RunResult  # both load NumPy
    from htsweep.results.tasks import guess_shared_task_params

    rows = params.parse_configurations(command for method in methods for command in method.commands)
    runs_by_method = [[RunResult("", 0, 0, "new", rows[command]) for command in method.commands] for method in methods]
    names = (
        name
        for a, b in itertools.combinations(runs_by_method, 2)
        for name in guess_shared_task_params(a, b, between, repeats)
    )
    return list(dict.fromkeys(names))
