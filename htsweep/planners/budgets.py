"""The planner for time limits."""

from __future__ import annotations

from dataclasses import replace

from htsweep.planners.base import Plan, PlannerInput, map_commands


def apply_budgets(plan: Plan, context: PlannerInput) -> Plan:
    """Give each command the time limit that `harvest` measured for it."""
    if not (budget := context.budget):
        return plan
    return replace(plan, runs=map_commands(plan.runs, lambda command: replace(command, budget=budget(command))))
