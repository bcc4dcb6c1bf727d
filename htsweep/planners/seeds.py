"""The planner for seeds."""

from __future__ import annotations

import itertools
from dataclasses import replace

from htsweep import params
from htsweep.command_line import join
from htsweep.errors import HtsweepError
from htsweep.planners.base import Plan, PlannerInput
from htsweep.sweeps.seeds import find_fixed_seed
from htsweep.values import RunRequest, check_run_count


def expand_seeds(plan: Plan, context: PlannerInput) -> Plan:
    """Make a run for each command and seed. A command that sets its own seed gets one run."""
    sweep, count = plan.sweep, plan.seed_count
    check_run_count(count * len(sweep.commands), f"{sweep.name} with {count:,} seeds")
    unused = (seed for seed in itertools.count(sweep.first_seed) if seed not in sweep.seeds)
    seeds = list(itertools.islice(itertools.chain(sweep.seeds, unused), count))
    runs: list[RunRequest] = []
    for command in sweep.commands:
        fixed_seed = find_fixed_seed(command.argv, sweep.settings.seed_args)
        if fixed_seed is None:
            runs += [(command, seed) for seed in seeds]
        elif plan.explicit_seeds or sweep.settings.has_search:
            raise HtsweepError(
                f"{sweep.name}: `{join(command.argv, ' ')}` sets its own seed, so it cannot be given others",
                "remove the seed from the line, or write {seed} in its place",
            )
        elif count == 1:
            runs.append((command, int(fixed_seed) if type(params.parse_value(fixed_seed)) is int else seeds[0]))
        else:
            raise HtsweepError(
                f"{sweep.name}: `{join(command.argv, ' ')}` sets its own seed, so {count} seeds would repeat one run",
                "remove the seed from the line, write {seed} in its place, or ask for one seed",
            )
    return replace(plan, runs=runs)
