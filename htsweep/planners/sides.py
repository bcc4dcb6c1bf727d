"""The planner for A/B sweeps."""

from __future__ import annotations

import functools
from dataclasses import replace

from htsweep.planners.base import Plan, PlannerInput, map_commands
from htsweep.values import Command, Label, check_run_count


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
