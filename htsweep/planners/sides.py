"""A/B: every run once on each side, with that side's revision or image."""

from __future__ import annotations

import functools
from dataclasses import replace

from htsweep.planners.base import Known, Plan, changed
from htsweep.values import Command, Label, check_size


def plan(so_far: Plan, known: Known) -> Plan:
    sides = {Label("side", name, identifies=True): side for name, side in so_far.sweep.settings.sides.items()}
    if not sides:
        return so_far
    check_size(len(sides) * len(so_far.runs), f"{so_far.sweep.name} with {so_far.seed_count:,} seeds")
    runs = [run for label in sides for run in changed(so_far.runs, functools.partial(_labelled, label))]
    settings = {label: side.as_settings for label, side in sides.items()}
    warnings, commit = so_far.warnings, so_far.sweep.settings.commit
    if commit and all(side.commit for side in sides.values()):
        warnings += (f"the commit {commit} is not used, since each side has its own",)
    return replace(so_far, runs=runs, settings={**so_far.settings, **settings}, warnings=warnings)


def _labelled(label: Label, command: Command) -> Command:
    return replace(command, labels=(*command.labels, label))
