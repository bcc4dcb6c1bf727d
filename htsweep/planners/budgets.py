"""The planner for time limits."""

from __future__ import annotations

from dataclasses import replace

from htsweep.planners.base import Known, Plan, changed


def plan(plan: Plan, context: Known) -> Plan:
    """Give each command the time limit that `harvest` measured for it."""
    if not (budget := context.budget):
        return plan
    return replace(plan, runs=changed(plan.runs, lambda command: replace(command, budget=budget(command))))
