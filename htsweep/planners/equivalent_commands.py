"""The planners that recognise a submitted command when it is written differently, so that it is not run again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from htsweep.model import parameters
from htsweep.model.units import plural
from htsweep.model.values import Command, Key, unique_commands
from htsweep.planners.base import Plan, PlannerInput, RespelledNumber, map_commands


def match_base_values(plan: Plan, context: PlannerInput) -> Plan:
    """Replace each new command by an earlier one that differs only in keys that have the config file's own value.

    The earlier one keeps its spelling, so that a run's identity still says what it sets if the file is edited.
    """
    if not (base := plan.sweep.settings.config):
        return plan
    from htsweep.sweeps import base_values

    described = _by_key(command for command, _ in plan.runs)
    earlier_runs = sorted(context.submitted.values(), key=lambda status: status.run.number)  # the oldest spelling wins
    submitted = _by_key(status.run.command for status in earlier_runs)
    key_sets = set(map(base_values.config_keys, described.values()))
    if len(key_sets.union(map(base_values.config_keys, submitted.values()))) < 2:
        return plan
    commands = submitted | {key: command for key, command in described.items() if key not in submitted}
    swept = frozenset().union(*key_sets)
    for status in earlier_runs:
        if not base_values.has_current_values(status.run.command, status.base_config, base, swept):
            commands.pop(status.run.command.key, None)
    first: dict[object, Command] = {}
    for key, command in commands.items():
        earlier = first.setdefault((base_values.copy_key(command, base), key[1:]), command)
        if key not in submitted:
            described[key] = command.written_as(earlier)
    # A submitted command has the values that its runs got, whatever the file says now.
    known = [(status.run.command, status.base_config) for status in earlier_runs]
    new = [(command, base) for command in described.values() if command.key not in submitted]
    completed = _by_key(base_values.add_base_values(known + new, swept))
    for key, command in described.items():
        described[key] = replace(
            command, params=completed[command.key].params, from_base=completed[command.key].from_base
        )
    runs = map_commands(plan.runs, lambda command: described[command.key])
    return replace(plan, runs=list({(command.key, seed): (command, seed) for command, seed in runs}.values()))


def match_equivalent_commands(plan: Plan, context: PlannerInput) -> Plan:
    """Replace each command by the submitted command that means the same, if there is one.

    Argument order matters to some programs. So a sweep that lists two orders of the same flags keeps both, and a
    command whose runs have all failed is not matched: the new spelling may be the fix.
    """
    defaults = plan.sweep.settings.defaults
    plan = _drop_duplicates(plan, context, defaults)
    replacements, respellings, reordered = {}, [], 0
    for command, old_command in _equivalent_pairs(plan, context, defaults):
        before, after = (dict(parameters.normal_form(argv, defaults)[1]) for argv in (old_command.line, command.line))
        numbers = [number for number in _respelled_numbers(before, after) if not context.is_accepted(*number)]
        respellings += numbers
        if not numbers:
            replacements[command.key] = _with_old_identity(command, old_command)
            reordered += list(before) != list(after)
    warning = (
        f"only the order of the arguments differs from the earlier submission, in {plural(reordered, 'configuration')}"
        "; those are the same runs, and keep their order. To run the new order, give the sweep another name"
    )
    if replacements:
        plan = replace(plan, runs=map_commands(plan.runs, lambda command: replacements.get(command.key, command)))
    warnings = (*plan.warnings, *([warning] if reordered else []))
    return replace(plan, warnings=warnings, respellings=tuple(dict.fromkeys(respellings)))


def _equivalent_pairs(
    plan: Plan, context: PlannerInput, defaults: Mapping[str, str]
) -> Iterator[tuple[Command, Command]]:
    """Yield each new command together with an equivalent one that was submitted and has left the sweep."""
    submitted = _by_key(status.run.command for status in context.submitted.values() if status.state != "failed")
    described = _by_key(command for command, _ in plan.runs) if submitted else {}
    removed = [command for key, command in submitted.items() if key not in described]
    by_meaning = {
        _normalized_key(old, argv, defaults): old for old in removed for argv in (old.line, old.known_as) if argv
    }
    if not by_meaning:
        return
    for key, command in described.items():
        if key not in submitted and (old := by_meaning.pop(_normalized_key(command, command.line, defaults), None)):
            yield command, old


def _drop_duplicates(plan: Plan, context: PlannerInput, defaults: Mapping[str, str]) -> Plan:
    """Drop duplicate lines. The line that has already run is kept, or else the first."""
    commands = _by_key(command for command, _ in plan.runs)
    arguments = (argument for command in commands.values() for argument in command.argv)
    if not (defaults or any(argument[:2] == "--" and "=" in argument for argument in arguments)):
        return plan
    submitted = {key for key, _ in context.submitted}
    first: dict[object, Key] = {}
    for key in sorted(commands, key=lambda key: key not in submitted):
        first.setdefault((parameters.normal_form(commands[key].line, defaults), key[1:]), key)
    kept = {*first.values(), *submitted}
    if not (count := len(commands.keys() - kept)):
        return plan
    warning = f"{plural(count, 'line')} repeated another line in a different spelling, and made no runs"
    runs = [(command, seed) for command, seed in plan.runs if command.key in kept]
    return replace(plan, runs=runs, warnings=(*plan.warnings, warning))


def _by_key(commands: Iterable[Command]) -> dict[Key, Command]:
    return {command.key: command for command in unique_commands(commands)}


def _normalized_key(command: Command, argv: tuple[str, ...], defaults: Mapping[str, str]) -> Key:
    return parameters.unordered_key(argv, defaults), *command.key[1:]


def _respelled_numbers(
    before: Mapping[str, Sequence[str]], after: Mapping[str, Sequence[str]]
) -> list[RespelledNumber]:
    """Return the numbers that are written differently. They may mean something else: Python 3.10 is not 3.1."""
    names = (name for name in after if before.get(name, after[name]) != after[name])
    return [RespelledNumber(name, " ".join(before[name]), " ".join(after[name])) for name in names]


def _with_old_identity(command: Command, old_command: Command) -> Command:
    """Return `command` with the identity of `old_command`.

    If it adds a flag with its default value, new runs get that flag, since the current program may need it.
    """
    if parameters.parse_arguments(command.line).keys() == parameters.parse_arguments(old_command.line).keys():
        return command.written_as(old_command)
    return replace(command, known_as=old_command.known_as or old_command.line)
