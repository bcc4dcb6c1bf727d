"""Planners: pure functions that turn a sweep's description and its known runs into the runs that it needs."""

from __future__ import annotations

from htsweep.planners import equivalent_commands, expand_runs, from_sources
from htsweep.planners.base import Plan, Planner, PlannerInput
from htsweep.sweeps.sweep import Sweep

# Each planner gets the plan of the one before, and returns it unchanged if it does not apply to the sweep.
PLANNERS: tuple[Planner, ...] = (
    expand_runs.expand_seeds,
    expand_runs.expand_sides,
    from_sources.expand_sources,
    equivalent_commands.match_base_values,
    equivalent_commands.match_equivalent_commands,
    expand_runs.apply_budgets,
)


def plan_sweep(sweep: Sweep, seed_count: int, context: PlannerInput, explicit_seeds: bool = False) -> Plan:
    """Run all planners on a sweep. `explicit_seeds` means that the user listed the seeds instead of a count."""
    plan = Plan(sweep, seed_count, explicit_seeds=explicit_seeds)
    for planner in PLANNERS:
        plan = planner(plan, context)
    if plan.sweep.settings.has_search and not any(selected.is_open for selected in context.sources):
        from htsweep.planners import searches

        plan = searches.plan_search(plan, context)
    return from_sources.find_outdated(plan, context)
