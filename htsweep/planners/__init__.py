"""Pure functions from a sweep's description and the runs that are known, to the runs that are now wanted."""

from __future__ import annotations

from htsweep.planners import budgets, evaluation, respelled, seeds, sides
from htsweep.planners.base import Known, Plan, Planner
from htsweep.sweeps.sweep import Sweep


def _search(so_far: Plan, known: Known) -> Plan:
    if not so_far.sweep.settings.searches:
        return so_far
    from htsweep.planners import searches  # which most commands need not load

    return searches.plan(so_far, known)


# Each is given the plan of the one before, and returns it as it is if the sweep does not concern it.
PLANNERS: tuple[Planner, ...] = (seeds.plan, sides.plan, evaluation.plan, respelled.plan, budgets.plan, _search)


def plan(sweep: Sweep, seed_count: int, known: Known, named: bool = False) -> Plan:
    so_far = Plan(sweep, seed_count, named=named)
    for planner in PLANNERS:
        so_far = planner(so_far, known)
    return so_far
