"""The planners that turn commands into runs: one for each seed, A/B side and training run, with a time limit."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from htsweep.model import parameters
from htsweep.model.command_line import join
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural
from htsweep.model.values import ACTIVE_STATES, Command, Input, Label, Run, RunRequest, State, check_run_count
from htsweep.planners.base import Plan, PlannerInput, map_commands
from htsweep.sweeps.seed_arguments import find_fixed_seed

_USABLE_STATES = ACTIVE_STATES | {"done"}


def expand_seeds(plan: Plan, context: PlannerInput) -> Plan:
    """Make a run for each command and seed. A command that sets its own seed gets one run."""
    sweep, count = plan.sweep, plan.seed_count
    check_run_count(count * len(sweep.commands), f"{sweep.name} with {count:,} seeds")
    unused = (seed for seed in itertools.count(sweep.first_seed) if seed not in sweep.seeds)
    seeds = list(itertools.islice(itertools.chain(sweep.seeds, unused), count))
    runs: list[RunRequest] = []
    for command in sweep.commands:
        fixed_seed = find_fixed_seed(command.argv, sweep.settings.seed_args)
        if fixed_seed is None:
            runs += [(command, seed) for seed in seeds]
        elif plan.explicit_seeds or sweep.settings.has_search:
            raise HtsweepError(
                f"{sweep.name}: `{join(command.argv, ' ')}` sets its own seed, so it cannot be given others",
                "remove the seed from the line, or write {seed} in its place",
            )
        elif count == 1:
            runs.append((command, int(fixed_seed) if type(parameters.parse_value(fixed_seed)) is int else seeds[0]))
        else:
            raise HtsweepError(
                f"{sweep.name}: `{join(command.argv, ' ')}` sets its own seed, so {count} seeds would repeat one run",
                "remove the seed from the line, write {seed} in its place, or ask for one seed",
            )
    return replace(plan, runs=runs)


def expand_sides(plan: Plan, context: PlannerInput) -> Plan:
    """Repeat every run on each A/B side, with that side's commit or image."""
    sides = {Label("side", name, identifies=True): side for name, side in plan.sweep.settings.sides.items()}
    if not sides:
        return plan
    check_run_count(len(sides) * len(plan.runs), f"{plan.sweep.name} with {plan.seed_count:,} seeds")
    runs = [run for label in sides for run in map_commands(plan.runs, functools.partial(_with_label, label))]
    overrides = {label: side.overrides for label, side in sides.items()}
    warnings, commit = plan.warnings, plan.sweep.settings.commit
    if commit and all(side.commit for side in sides.values()):
        warnings += (f"the commit {commit} is not used, since each side has its own",)
    return replace(plan, runs=runs, settings={**plan.settings, **overrides}, warnings=warnings)


def _with_label(label: Label, command: Command) -> Command:
    return replace(command, labels=(*command.labels, label))


def expand_sources(plan: Plan, context: PlannerInput) -> Plan:
    """Repeat each command for every done or active training run, with that run's seed and files."""
    name = plan.sweep.name
    if not plan.sweep.sources:
        return plan
    if any(sweep == name for sweep, _ in context.source_runs):
        raise HtsweepError(f"{name} is among its own sources", "give the training sweep's name there, and not LATEST")
    trained = [(sweep, status.run) for sweep, status in context.source_runs if status.state in _USABLE_STATES]
    if not trained:
        raise HtsweepError(f"none of the sources of {name} is done, queued or running", "`htsweep status` says why")
    if plan.seed_count > 1 or plan.explicit_seeds:
        raise HtsweepError(f"{name} has a run for each training run, with its seed", "leave out the seeds")
    check_run_count(len(plan.runs) * len(trained), name)
    resume = plan.sweep.sources[0].resume
    runs = [
        (_evaluation_command(command, sweep, run, resume), run.seed)
        for command, _ in plan.runs
        for sweep, run in trained
    ]
    return replace(plan, runs=runs, warnings=(*plan.warnings, *_warn_of_skipped_sources(context)))


def _warn_of_skipped_sources(context: PlannerInput) -> Iterator[str]:
    names: dict[State, list[str]] = {}
    for sweep, status in context.source_runs:
        if status.state not in _USABLE_STATES:
            names.setdefault(status.state, []).append(f"{sweep}/{status.run.number}")
    for state, run_names in names.items():
        yield f"not evaluated: {plural(len(run_names), state + ' training run')}, such as {run_names[0]}"


def _evaluation_command(command: Command, sweep: str, training: Run, resume: bool) -> Command:
    """Return the command that evaluates one training run. It inherits that run's identifying labels."""
    identifying = [label for label in training.command.labels if label.identifies]
    inherited = [label for label in identifying if label.name not in command.identifying_labels]
    shadowed = tuple(label for label in identifying if label.name in command.identifying_labels)
    run_input = Input(sweep, training.number, training.seed, training.command.argv, shadowed=shadowed, resume=resume)
    labels = (*command.labels, *inherited, Label("training_run", run_input.name))
    return replace(command, labels=labels, inputs=(run_input,))


def apply_budgets(plan: Plan, context: PlannerInput) -> Plan:
    """Give each command the time limit that `harvest` measured for it."""
    if not (budget := context.budget):
        return plan
    return replace(plan, runs=map_commands(plan.runs, lambda command: replace(command, budget=budget(command))))
