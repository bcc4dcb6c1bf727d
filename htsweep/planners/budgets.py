"""The time that `harvest` allows each command."""

from __future__ import annotations

from dataclasses import replace

from htsweep.planners.base import Known, Plan, changed


def plan(so_far: Plan, known: Known) -> Plan:
    if not (budget := known.budget):
        return so_far
    return replace(so_far, runs=changed(so_far.runs, lambda command: replace(command, budget=budget(command))))
