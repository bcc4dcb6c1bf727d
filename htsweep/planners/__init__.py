"""Pure functions from a sweep's description and the runs that are known, to the runs that are now wanted."""

from __future__ import annotations

from htsweep.planners import evaluation, reordered, seeds, sides
from htsweep.planners.base import Known, Plan, Planner
from htsweep.sweeps.sweep import Sweep

# Each is given the plan of the one before, and returns it as it is if the sweep does not concern it.
PLANNERS: tuple[Planner, ...] = (seeds.plan, sides.plan, evaluation.plan, reordered.plan)


def plan(sweep: Sweep, seed_count: int, known: Known) -> Plan:
    so_far = Plan(sweep, seed_count)
    for planner in PLANNERS:
        so_far = planner(so_far, known)
    return so_far
