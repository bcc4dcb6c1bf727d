"""The planners that turn commands into runs: one for each seed and A/B side, with a time limit."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace

from htsweep.model import parameters
from htsweep.model.command_line import join
from htsweep.model.errors import HtsweepError
from htsweep.model.values import NO_SEED, Command, Label, RunRequest, check_run_count
from htsweep.planners.base import Plan, PlannerInput, map_commands
from htsweep.sweeps.seed_arguments import find_fixed_seed
from htsweep.sweeps.sweep import Sweep


def expand_seeds(plan: Plan, context: PlannerInput) -> Plan:
    """Make a run for each command and seed. A command that sets its own seed gets one run."""
    sweep, count = plan.sweep, plan.seed_count
    check_run_count(count * len(sweep.commands), f"{sweep.name} with {count:,} seeds")
    if NO_SEED in sweep.seeds:
        _require_no_seed_needed(sweep)
    first_seed = max([sweep.first_seed, *(selected.first_seed for selected in context.sources)])
    unused = (seed for seed in itertools.count(first_seed) if seed not in sweep.seeds)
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
    return replace(plan, sweep=replace(sweep, first_seed=first_seed), runs=runs)


def _require_no_seed_needed(sweep: Sweep) -> None:
    settings = sweep.settings
    commands = [*(command.line for command in sweep.commands), *settings.then.values(), settings.resume_args]
    commands += [service.command for service in settings.services.values()]
    texts = itertools.chain(*commands, settings.env.values(), settings.inputs, settings.setup)
    if settings.has_search or any("{seed}" in text.replace("${", "") for text in texts):
        reason = "has a search" if settings.has_search else "uses {seed}"
        raise HtsweepError(f"{sweep.name} {reason}, but has no seeds", "ask for some, as with --seeds 3 or `seeds: 3`")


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


def apply_budgets(plan: Plan, context: PlannerInput) -> Plan:
    """Give each command the time limit that `harvest` measured for it."""
    if not (budget := context.budget):
        return plan
    return replace(plan, runs=map_commands(plan.runs, lambda command: replace(command, budget=budget(command))))
