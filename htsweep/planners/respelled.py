"""A command that is only written another way is the one that was submitted before, and makes no new runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from htsweep import params
from htsweep.planners.base import Known, Plan, Respelling, changed
from htsweep.units import plural
from htsweep.values import Command, Key, distinct


def plan(so_far: Plan, known: Known) -> Plan:
    """A sweep that lists two orders of the same flags keeps both, since to some programs the order matters.

    For that reason too, a command whose runs have all failed is not matched: the new spelling may be the fix.
    """
    defaults = so_far.sweep.settings.defaults
    so_far = _without_doubles(so_far, known, defaults)
    earlier, respellings, reordered = {}, [], 0
    for command, twin in _twins(so_far, known, defaults):
        before, after = (dict(params.normal_form(one.argv, defaults)[1]) for one in (twin, command))
        numbers = [one for one in _respelled(before, after) if not known.is_accepted(*one)]
        respellings += numbers
        if not numbers:
            earlier[command.key] = _as_before(command, twin)
            reordered += list(before) != list(after)
    warning = (
        f"only the order of the arguments differs from what was sent before, in {plural(reordered, 'configuration')}"
        "; those are the same runs, and keep their order. To run the new order, give the sweep another name"
    )
    runs = changed(so_far.runs, lambda command: earlier.get(command.key, command)) if earlier else so_far.runs
    warnings = (*so_far.warnings, *([warning] if reordered else []))
    return replace(so_far, runs=runs, warnings=warnings, respellings=tuple(dict.fromkeys(respellings)))


def _twins(so_far: Plan, known: Known, defaults: Mapping[str, str]) -> Iterator[tuple[Command, Command]]:
    """Yield each new command that means the same as one which has left the sweep, with that one."""
    sent = _by_key(item.run.command for item in known.own.values() if item.state != "failed")
    described = _by_key(command for command, _ in so_far.runs) if sent else {}
    gone = [command for key, command in sent.items() if key not in described]
    former = {_meaning(one, argv, defaults): one for one in gone for argv in (one.argv, one.known_as) if argv}
    for key, command in described.items() if former else ():
        if key not in sent and (twin := former.pop(_meaning(command, command.argv, defaults), None)):
            yield command, twin


def _without_doubles(so_far: Plan, known: Known, defaults: Mapping[str, str]) -> Plan:
    """Drop duplicate lines. The line that has already run is kept, or else the first."""
    commands = _by_key(command for command, _ in so_far.runs)
    if not (defaults or any(word[:2] == "--" and "=" in word for one in commands.values() for word in one.argv)):
        return so_far
    sent = {key for key, _ in known.own}
    first: dict[object, Key] = {}
    for key in sorted(commands, key=lambda key: key not in sent):
        first.setdefault((params.normal_form(commands[key].argv, defaults), key[1:]), key)
    kept = {*first.values(), *sent}
    if not (count := len(commands.keys() - kept)):
        return so_far
    warning = f"{plural(count, 'line')} only repeated another in other words, and made no runs"
    return replace(
        so_far, runs=[run for run in so_far.runs if run[0].key in kept], warnings=(*so_far.warnings, warning)
    )


def _by_key(commands: Iterable[Command]) -> dict[Key, Command]:
    return {command.key: command for command in distinct(commands)}


def _meaning(command: Command, argv: tuple[str, ...], defaults: Mapping[str, str]) -> Key:
    return params.unordered(argv, defaults), *command.key[1:]


def _respelled(before: Mapping[str, Sequence[str]], after: Mapping[str, Sequence[str]]) -> list[Respelling]:
    """Return the numbers that are written another way. They may mean something else: Python 3.10 is not 3.1."""
    names = (name for name in after if before.get(name, after[name]) != after[name])
    return [Respelling(name, " ".join(before[name]), " ".join(after[name])) for name in names]


def _as_before(command: Command, twin: Command) -> Command:
    """New runs get a default that is now written out, since today's program may need it."""
    if params.words(command.argv).keys() == params.words(twin.argv).keys():
        return replace(command, argv=twin.argv, known_as=twin.known_as)
    return replace(command, known_as=twin.known_as or twin.argv)
