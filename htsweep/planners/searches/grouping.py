"""Which settings stand against each other."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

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


def repeats(commands: Sequence[Command], setting: Sequence[str] | None, named: Sequence[str]) -> tuple[str, ...]:
    """Return the parameters that are repeats, unless the search has them `named` for another purpose.

    After them come those that follow from the others, such as a folder that is named after the fold.
    """
    rows = list(params.configurations(commands).values())
    varying = params.varying(rows)
    found = params.repeats(rows, varying, setting, named)
    return (
        (*found, *(name for name in params.differing(rows) if name not in varying), *sorted(params.PER_RUN))
        if found
        else ()
    )


def tasks(commands: Iterable[Command], repeats: Container[str]) -> list[str]:
    """The parameters that vary, and are named like a task."""
    varying = params.varying(params.configurations(commands).values())
    return [name for name in varying if names_a_task(name) and name not in repeats]


def _apart(commands: Iterable[Command]) -> list[str]:
    return list(dict.fromkeys(name for command in commands for name in command.variant))


def grouped(commands: Iterable[Command], names: Sequence[str]) -> list[Group]:
    found: dict[tuple[tuple[str, str], ...], list[Command]] = {}
    for command in commands:
        found.setdefault(tuple(values(command, names).items()), []).append(command)
    return [Group(dict(shared), tuple(own)) for shared, own in found.items()]


def races(tune: Tune, commands: Sequence[Command], repeats: Sequence[str]) -> list[Group]:
    where = f"{tune.place}tune.for_each"
    names = tasks(commands, repeats) if tune.for_each is None else resolved(tune.for_each, commands, where)
    return grouped(commands, list(dict.fromkeys([*names, *_apart(commands)])))


def drawn_races(tune: Tune, commands: Sequence[Command], space: Space, repeats: Sequence[str]) -> list[Group]:
    """`commands` are the sweep's own, with its first random draws. Only those that were not drawn enter as they are."""
    groups = races(tune, commands, repeats)
    names = shared_names(groups)
    for name in (name for base in space.bases for name in base.ranges):
        if any(params.is_same_name(name, shared) for shared in names):
            problem = f"{tune.place}{name} is drawn, and so cannot have a race for each of its values"
            raise HtsweepError(problem, "move it to sweep_params, or leave it out of tune.for_each")
        if any(params.is_same_name(name, repeat) for repeat in repeats[:1]):
            raise HtsweepError(f"{tune.place}{name} is a repeat, and so cannot be drawn", "move it to sweep_params")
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
        found.append(Group(group.values, undrawn, _with_repeats(own, repeats), first.labels))
    return found


def _with_repeats(bases: Sequence[Base], repeats: Sequence[str]) -> tuple[Base, ...]:
    """Return one base for those that differ only in their repeats, so that a sampler does not choose among these."""
    if not repeats:
        return tuple(bases)
    names, merged = set(map(params.plain_name, repeats)), dict[str, Base]()
    for base in bases:
        own = {name: value for name, value in base.point.items() if params.plain_name(name) in names}
        key = str([{name: value for name, value in base.point.items() if name not in own}, base.ranges])
        first = merged.get(key, base)
        merged[key] = replace(first, repeats=(*first.repeats, own))
    return tuple(merged.values())


def comparisons(rules: UntilDecided, commands: Sequence[Command], repeats: Sequence[str]) -> list[Group]:
    """A group for each task, with a command for each method and repeat."""
    between = rules.between
    methods = grouped(commands, between)
    if len(methods) == 1:
        raise HtsweepError(f"every command has {methods[0].title}, so there is nothing to decide", "add another method")
    if len(methods) > MAX_METHODS:
        raise HtsweepError(f"{len(methods):,} methods are over the limit of {MAX_METHODS}", "race them, with `tune`")
    if rules.for_each is None:
        names = _shared_by(methods, between, repeats)
    else:
        names = resolved(rules.for_each, commands, f"{rules.place}until_decided.for_each")
    groups = grouped(commands, [name for name in dict.fromkeys([*names, *_apart(commands)]) if name not in between])
    for method in (method for group in groups for method in grouped(group.commands, between)):
        varying = params.varying(params.configurations(method.commands).values())
        others = [name for name in varying if name not in repeats]
        if others or (method.commands[1:] and not varying):
            differing = ", ".join(others) or "spelling"
            hint = "keep one of each, as `htsweep best -o` does, or add what differs to until_decided.for_each"
            raise HtsweepError(f"{method.title} has several settings on one task, which differ in {differing}", hint)
    if not any(grouped(group.commands, between)[1:] for group in groups):
        problem = f"no task has two values of {', '.join(between)}, so there is nothing to decide"
        raise HtsweepError(problem, "-s until_decided.for_each=PARAM says what a task is")
    return groups


def _shared_by(methods: Sequence[Group], between: Sequence[str], repeats: Sequence[str]) -> list[str]:
    """What `compare` would take for the task."""
    from htsweep.results.runs import Record
    from htsweep.results.tasks import parameters

    rows = params.configurations(command for method in methods for command in method.commands)
    sides = [[Record("", 0, 0, "new", rows[command]) for command in method.commands] for method in methods]
    return list(
        dict.fromkeys(name for a, b in itertools.combinations(sides, 2) for name in parameters(a, b, between, repeats))
    )
