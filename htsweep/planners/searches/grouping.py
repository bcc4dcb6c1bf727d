"""Which settings stand against each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from htsweep import params
from htsweep.config.searches import Tune, UntilDecided
from htsweep.errors import HtsweepError, suggest
from htsweep.planners.search_values import Group, shared_names
from htsweep.sweeps.space import Base, Space, draws
from htsweep.values import Command
from htsweep.worker.metrics.vocabulary import names_a_task

MAX_METHODS = 20
Values = dict[str, str]


def values(command: Command, names: Iterable[str]) -> Values:
    """As typed, so that they stay what they are whatever commands are added. A switch that is set is `true`."""
    words = params.of_command(command)
    return {name: " ".join(words[name]) or "true" for name in names if name in words}


def resolved(typed: Iterable[str], commands: Iterable[Command], where: str) -> list[str]:
    known = {params.plain_name(name): name for command in commands for name in params.of_command(command)}
    names = [name for name in typed if name != "none"]
    for name in names:
        if params.plain_name(name) not in known:
            raise HtsweepError(f"{where} names {name!r}, which is no parameter", suggest(name, known.values()))
    return [known[params.plain_name(name)] for name in names]


def tasks(commands: Iterable[Command]) -> list[str]:
    """The parameters that vary, and are named like a task."""
    return list(filter(names_a_task, params.varying(params.configurations(commands).values())))


def _apart(commands: Iterable[Command]) -> list[str]:
    return list(dict.fromkeys(name for command in commands for name in command.variant))


def grouped(commands: Iterable[Command], names: Sequence[str]) -> list[Group]:
    found: dict[tuple[tuple[str, str], ...], list[Command]] = {}
    for command in commands:
        found.setdefault(tuple(values(command, names).items()), []).append(command)
    return [Group(dict(shared), tuple(own)) for shared, own in found.items()]


def races(tune: Tune, commands: Sequence[Command]) -> list[Group]:
    where = f"{tune.place}tune.for_each"
    names = tasks(commands) if tune.for_each is None else resolved(tune.for_each, commands, where)
    return grouped(commands, list(dict.fromkeys([*names, *_apart(commands)])))


def drawn_races(tune: Tune, commands: Sequence[Command], space: Space) -> list[Group]:
    """`commands` are the sweep's own, with its first random draws. Only those that were not drawn enter as they are."""
    groups = races(tune, commands)
    names = shared_names(groups)
    for name in (name for base in space.bases for name in base.ranges):
        if any(params.is_same_name(name, shared) for shared in names):
            problem = f"{tune.place}{name} is drawn, and so cannot have a race for each of its values"
            raise HtsweepError(problem, "move it to sweep_params, or leave it out of tune.for_each")
    bases: dict[str, list[Base]] = {}
    fixed = set()
    for base in space.bases:
        sample = space.command(space.point(base, next(draws(base.ranges, base.seed))))
        if base.ranges:
            bases.setdefault(str(values(sample, names)), []).append(base)
        else:
            fixed.add(sample.argv)
    found = []
    for group in groups:
        first = group.commands[0]
        own = bases.get(str(values(Command(first.argv), names)), [])
        undrawn = tuple(command for command in group.commands if command.argv in fixed or not own)
        found.append(Group(group.values, undrawn, tuple(own), first.labels))
    return found


def comparisons(rules: UntilDecided, commands: Sequence[Command]) -> list[Group]:
    """A group for each task, with a command for each method."""
    between = rules.between
    methods = grouped(commands, between)
    if len(methods) == 1:
        raise HtsweepError(f"every command has {methods[0].title}, so there is nothing to decide", "add another method")
    if len(methods) > MAX_METHODS:
        raise HtsweepError(f"{len(methods):,} methods are over the limit of {MAX_METHODS}", "race them, with `tune`")
    if rules.for_each is None:
        names = _shared_by(methods, between)
    else:
        names = resolved(rules.for_each, commands, f"{rules.place}until_decided.for_each")
    groups = grouped(commands, [name for name in dict.fromkeys([*names, *_apart(commands)]) if name not in between])
    for method in (method for group in groups for method in grouped(group.commands, between)):
        if method.commands[1:]:
            differing = ", ".join(params.varying(params.configurations(method.commands).values())) or "spelling"
            hint = "keep one of each, as `htsweep best -o` does, or add what differs to until_decided.for_each"
            raise HtsweepError(f"{method.title} has several settings on one task, which differ in {differing}", hint)
    if not any(group.commands[1:] for group in groups):
        problem = f"no task has two values of {', '.join(between)}, so there is nothing to decide"
        raise HtsweepError(problem, "-s until_decided.for_each=PARAM says what a task is")
    return groups


def _shared_by(methods: Sequence[Group], between: Sequence[str]) -> list[str]:
    """What `compare` would take for the task."""
    from htsweep.results.runs import Record
    from htsweep.results.tasks import parameters

    rows = params.configurations(command for method in methods for command in method.commands)
    sides = [[Record("", 0, 0, "new", rows[command]) for command in method.commands] for method in methods]
    return list(dict.fromkeys(name for a, b in itertools.combinations(sides, 2) for name in parameters(a, b, between)))
