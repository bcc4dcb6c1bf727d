"""Planners: pure functions that turn a sweep's description and its known runs into the runs that it needs."""

from __future__ import annotations

from htsweep.planners import budgets, evaluation, respelled, searches, seeds, sides
from htsweep.planners.base import Known, Plan, Planner
from htsweep.sweeps.sweep import Sweep

# Each planner gets the plan of the one before, and returns it unchanged if it does not apply to the sweep.
PLANNERS: tuple[Planner, ...] = (seeds.plan, sides.plan, evaluation.plan, respelled.plan, budgets.plan, searches.plan)


def plan(sweep: Sweep, seed_count: int, context: Known, named: bool = False) -> Plan:
    """Run all planners on a sweep. `explicit_seeds` means that the user listed the seeds instead of a count."""
    plan = Plan(sweep, seed_count, named=named)
    for planner in PLANNERS:
        plan = planner(plan, context)
    return plan
