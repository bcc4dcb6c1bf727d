"""The planner that makes a stage's runs from earlier stages: one for each source run, group or winner of tuning."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import Arguments, normalize_name
from htsweep.model.units import plural
from htsweep.model.values import (
    ACTIVE_STATES,
    IN_GROUP,
    NO_SEED,
    WHOLE_SWEEP,
    Command,
    Input,
    Label,
    RunRequest,
    State,
    check_run_count,
    unique_commands,
)
from htsweep.planners.base import Plan, PlannerInput, SelectedRuns, map_commands
from htsweep.run_status import RunStatus
from htsweep.sweeps.point_to_command import placed_names
from htsweep.sweeps.sweep import Sweep

_USABLE_STATES = ACTIVE_STATES | {"done", "new"}


def expand_sources(plan: Plan, context: PlannerInput) -> Plan:
    """Repeat each command for every source. If an earlier stage's runs are not all known yet, plan placeholders."""
    if not plan.sweep.sources:
        return plan
    if open_sweeps := sorted({selected.sweep for selected in context.sources if selected.is_open}):
        inputs = tuple(Input(sweep, 0, 0, (), WHOLE_SWEEP) for sweep in open_sweeps)
        return replace(plan, runs=map_commands(plan.runs, lambda command: replace(command, inputs=inputs)))
    if plan.sweep.sources[0].is_best_of:
        return _expand_winners(plan, context.sources)
    single = [selected for selected in context.sources if selected.source.group_by is None]
    warnings: list[str] = []
    parents = _single_sources(plan, single, context.needs_all_sources, warnings) if single else [_NO_PARENT]
    for selections in _by_grouping(context.sources):
        parents = list(_join_groups(parents, selections))
    check_run_count(len(plan.runs) * len(parents), plan.sweep.name)
    runs: list[RunRequest] = []
    commands: dict[int, list[Command]] = {}  # by the id of the stage's own command, so that its seeds share them
    for command, seed in plan.runs:
        if id(command) not in commands:
            commands[id(command)] = [inherit(command, parent) for parent in parents]
        children = commands[id(command)]
        runs += [(child, seed if plan.has_own_seeds else _inherited_seed(child, seed)) for child in children]
    return replace(plan, runs=runs, warnings=(*plan.warnings, *warnings))


# A parent is a command with no arguments. It holds what runs get from their sources: inputs, labels and a group.
_NO_PARENT = Command(())


def inherit(command: Command, parent: Command) -> Command:
    """Return a command with the inputs, labels and group of another. Its own labels override the other's."""
    inputs, labels = parent.inputs, parent.labels
    if command.labels:
        own = {label.name for label in command.labels}
        shadowed = tuple(label for label in labels if label.name in own)
        labels = (*command.labels, *(label for label in labels if label.name not in own))
        inputs = (replace(inputs[0], shadowed=shadowed), *inputs[1:]) if parent.source else inputs
    return replace(command, labels=labels, inputs=inputs, group=parent.group)


def _inherited_seed(command: Command, own_seed: int) -> int:
    """Return the seed of the source or of the group. A fan-in over several seeds has none, unless it asks for one."""
    if command.source:
        return own_seed if command.source.seed == NO_SEED else command.source.seed
    if seed := dict(command.group or ()).get("seed"):
        return int(seed[0])
    return own_seed if "{seed}" in "".join(command.line) else NO_SEED


def _as_inputs(selected: SelectedRuns, **options: Any) -> Iterator[tuple[Input, RunStatus]]:
    """Yield each selected run as an input, with its status."""
    commands = unique_commands(status.run.command for status in selected.runs)
    params = {command: parameters.parse_command(command) for command in commands}
    params = parameters.with_defaults(params, selected.defaults)
    for status in selected.runs:
        number, command, seed = status.run
        words = tuple(params[command].items())
        yield Input(selected.sweep, number, seed, command.argv, params=words, **options), status


def _without_own_defaults(selected: SelectedRuns, own: Mapping[str, str]) -> SelectedRuns:
    """Drop the source's defaults for which the stage has another, since an inherited value would hide that."""
    values = {normalize_name(name): value for name, value in own.items()}
    kept = {
        name: value for name, value in selected.defaults.items() if values.get(normalize_name(name), value) == value
    }
    return selected._replace(defaults=kept)


def _single_sources(plan: Plan, sources: Sequence[SelectedRuns], needs_all: bool, warnings: list[str]) -> list[Command]:
    """Return a parent for each source run.

    Failed and cancelled runs are skipped, unless a later fan-in needs all runs, or nothing else would be left.
    """
    is_crossed = plan.has_own_seeds and len({status.run.seed for item in sources for status in item.runs}) > 1
    options = {"resume": sources[0].source.resume, "has_other_seeds": is_crossed}
    sources = [_without_own_defaults(selected, plan.sweep.settings.defaults) for selected in sources]
    statuses = dict(pair for selected in sources for pair in _as_inputs(selected, **options))
    usable = {name: status for name, status in statuses.items() if status.state in _USABLE_STATES}
    if needs_all or not usable:
        usable = statuses
    skipped: dict[State, list[str]] = {}
    for source in sorted(statuses.keys() - usable.keys(), key=lambda source: (source.sweep, source.run)):
        skipped.setdefault(statuses[source].state, []).append(source.name)
    for state, names in skipped.items():
        warnings.append(f"not evaluated: {plural(len(names), state + ' training run')}, such as {names[0]}")
    parents = []
    for source, status in usable.items():
        labels = [label for label in status.run.command.labels if label.identifies]
        parents.append(Command((), labels=(*labels, Label("training_run", source.name)), inputs=(source,)))
    return parents


def _by_grouping(sources: Sequence[SelectedRuns]) -> list[list[SelectedRuns]]:
    """Return the fan-in sources, with those together that have the same `group_by`. Their runs share groups."""
    alike: dict[frozenset[str], list[SelectedRuns]] = {}
    for selected in sources:
        if selected.source.group_by is not None:
            alike.setdefault(frozenset(map(normalize_name, selected.source.group_by)), []).append(selected)
    return list(alike.values())


def _with_seed(run_input: Input) -> Arguments:
    return dict(run_input.params or ()) | ({} if run_input.seed == NO_SEED else {"seed": (str(run_input.seed),)})


def _find_groups(selections: Sequence[SelectedRuns]) -> tuple[list[str], list[tuple[Arguments, list[Input]]]]:
    """Return the names that these sources are grouped by, and each group's values and runs."""
    members = {
        member.name: member
        for selected in selections
        for member, status in _as_inputs(selected, role=IN_GROUP, is_optional=selected.source.partial)
        if status.state in _USABLE_STATES or not selected.source.partial
    }
    first = selections[0]
    if not members:
        raise HtsweepError(f"{first.source.place}every run of {first.sweep} has failed or was cancelled", "retry them")
    known = {name for member in members.values() for name in _with_seed(member)}
    try:
        names = [parameters.resolve_name(name, sorted(known)) for name in first.source.group_by or ()]
    except HtsweepError as error:
        raise HtsweepError(f"{first.source.place}cannot group {first.sweep}: {error}", error.hint) from None
    groups: dict[object, tuple[Arguments, list[Input]]] = {}
    for member in members.values():
        own = _normalized(_with_seed(member)) if names else {}
        values = {name: own[normalize_name(name)] for name in names if normalize_name(name) in own}
        groups.setdefault(tuple(values.items()), (values, []))[1].append(member)
    return names, list(groups.values())


def _normalized(arguments: Arguments) -> Arguments:
    return {normalize_name(name): words for name, words in arguments.items()}


def _join_groups(parents: Sequence[Command], selections: Sequence[SelectedRuns]) -> Iterator[Command]:
    """Yield each parent with each group that agrees with it on the parameters that both have."""
    names, groups = _find_groups(selections)
    indexes: dict[tuple[str, ...], dict[object, list[tuple[Arguments, list[Input]]]]] = {}
    for parent in parents:
        bound = _normalized(dict(parent.group or ()) | (_with_seed(parent.source) if parent.source else {}))
        shared = tuple(name for name in names if normalize_name(name) in bound)
        if shared not in indexes:
            indexes[shared] = {}
            for group in groups:
                indexes[shared].setdefault(tuple(map(group[0].get, shared)), []).append(group)
        wanted = tuple(bound[normalize_name(name)] for name in shared)
        if wanted not in indexes[shared]:
            label = " ".join(f"{name}={' '.join(words)}" for name, words in zip(shared, wanted))
            problem = f"{selections[0].source.place}{selections[0].sweep} has no run with {label}"
            raise HtsweepError(problem, "add such runs, or leave them out of the other source with `where`")
        for values, members in indexes[shared][wanted]:
            added = ((name, words) for name, words in values.items() if name not in shared)
            yield replace(parent, inputs=(*parent.inputs, *members), group=(*(parent.group or ()), *added))


def _expand_winners(plan: Plan, sources: Sequence[SelectedRuns]) -> Plan:
    from htsweep.sweeps.base_values import with_explicit_values

    statuses = {status.run.command.key: status for selected in sources for status in selected.runs}
    winners = [with_explicit_values(status.run.command, status.base_config) for status in statuses.values()]
    check_run_count(len(plan.runs) * len(winners), plan.sweep.name)
    runs = []
    for winner in winners:
        runs += map_commands(plan.runs, functools.partial(_with_winner, winner, plan.sweep))
    return replace(plan, runs=list({(command.key, seed): (command, seed) for command, seed in runs}.values()))


def _with_winner(winner: Command, sweep: Sweep, command: Command) -> Command:
    """Return a command with those parameters of a winner that the sweep does not set itself, and with its sources."""
    own = {*sweep.parameter_names, *parameters.own_parameters(command), *parameters.parse_arguments(command.argv)}
    own = set(map(normalize_name, own))

    def is_taken(name: str) -> bool:
        return own.isdisjoint(map(normalize_name, (name, parameters.negated_switch(name))))

    params = {name: words for name, words in parameters.own_parameters(winner).items() if is_taken(name)}
    config = tuple((key, value) for key, value in winner.config if is_taken(key) and sweep.settings.config)
    argv = list(command.argv)
    for name, words in parameters.split_flags(winner.argv):
        is_given = re.fullmatch(r"\{\w+\}", words[-1]) and words[-1] in command.argv  # such as --config {config}
        if is_taken(name) and not is_given and normalize_name(name) not in placed_names(command.argv):
            argv += words
    listed = {name for name, _ in (*parameters.split_flags(argv), *config)}
    unlisted = tuple((name, " ".join(words)) for name, words in params.items() if name not in listed)
    _require_passed(unlisted, argv, sweep)
    values = {word for words in params.values() for word in words}
    return replace(
        inherit(command, winner),
        argv=tuple(argv),
        params=tuple((parameters.own_parameters(command) | params).items()),
        config=command.config + config,
        unlisted=command.unlisted + unlisted,
        files=(*command.files, *(file for file in winner.files if file[0] in values)),
    )


def _require_passed(params: Iterable[tuple[str, str]], argv: Sequence[str], sweep: Sweep) -> None:
    """Raise if one of these parameters, which are neither flags nor config keys, has no place in the command."""
    text = " ".join([*argv, *sweep.settings.env.values(), *sweep.settings.setup])
    for name, value in params:
        if f"{{param.{name}}}" not in text and value not in argv:
            problem = f"{sweep.sources[0].place}the winners' {name} would not reach the program of {sweep.name}"
            raise HtsweepError(problem, f"write {{param.{name}}} in its command, or use the tuning's `config_file`")


def find_outdated(plan: Plan, context: PlannerInput) -> Plan:
    """Find the done runs whose group has other members now, or whose source is about to be made again."""
    sources = ((selected.sweep, status) for selected in context.sources for status in selected.runs)
    repeated = {f"{sweep}/{status.run.number}" for sweep, status in sources if status.outdated}
    outdated = {}
    for command, seed in plan.runs if context.sources and context.submitted else ():
        if (status := context.submitted.get((command.key, seed))) and status.state == "done":
            before, now = ({item.name for item in inputs} for inputs in (status.run.command.inputs, command.inputs))
            if before != now:
                outdated[status.run.key] = "its group of runs has changed"
            elif changed := before & repeated:
                outdated[status.run.key] = f"{min(changed)} is out of date"
    return replace(plan, outdated=outdated)
