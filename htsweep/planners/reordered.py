"""A command whose arguments have only changed places is the command that was sent before, and not a new one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from htsweep import params
from htsweep.planners.base import Known, Plan, changed
from htsweep.units import plural
from htsweep.values import Command, Key, distinct


def plan(so_far: Plan, known: Known) -> Plan:
    """A sweep that lists both orders keeps both, since to some programs the order matters.

    For that reason too, a command whose runs have all failed has no twin: the new order may be what mends it.
    """
    if not known.own:
        return so_far
    sent = _by_key(item.run.command for item in known.own.values() if item.state != "failed")
    described = _by_key(command for command, _ in so_far.runs)
    former = {_unordered(command): command for key, command in sent.items() if key not in described}
    if not former:
        return so_far
    earlier = {}
    for key, command in described.items():
        if key not in sent and (twin := former.pop(_unordered(command), None)):
            earlier[key] = replace(command, argv=twin.argv)
    if not earlier:
        return so_far
    warning = (
        f"only the order of the arguments differs from what was sent before, in {plural(len(earlier), 'configuration')}"
        "; those are the same runs, and keep their order. To run the new order, give the sweep another name"
    )
    runs = changed(so_far.runs, lambda command: earlier.get(command.key, command))
    return replace(so_far, runs=runs, warnings=(*so_far.warnings, warning))


def _by_key(commands: Iterable[Command]) -> dict[Key, Command]:
    return {command.key: command for command in distinct(commands)}


def _unordered(command: Command) -> Key:
    return params.unordered(command.argv), *command.key[1:]
