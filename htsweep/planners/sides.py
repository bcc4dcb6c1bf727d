"""The planner for A/B sweeps."""

from __future__ import annotations

import functools
from dataclasses import replace

from htsweep.planners.base import Known, Plan, changed
from htsweep.values import Command, Label, check_size


def plan(plan: Plan, context: Known) -> Plan:
    """Repeat every run on each A/B side, with that side's commit or image."""
    sides = {Label("side", name, identifies=True): side for name, side in plan.sweep.settings.sides.items()}
    if not sides:
        return plan
    check_size(len(sides) * len(plan.runs), f"{plan.sweep.name} with {plan.seed_count:,} seeds")
    runs = [run for label in sides for run in changed(plan.runs, functools.partial(_labelled, label))]
    overrides = {label: side.as_settings for label, side in sides.items()}
    warnings, commit = plan.warnings, plan.sweep.settings.commit
    if commit and all(side.commit for side in sides.values()):
        warnings += (f"the commit {commit} is not used, since each side has its own",)
    return replace(plan, runs=runs, settings={**plan.settings, **overrides}, warnings=warnings)


def _labelled(label: Label, command: Command) -> Command:
    return replace(command, labels=(*command.labels, label))
