"""The planner for evaluation sweeps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.planners.base import Plan, PlannerInput
from htsweep.units import plural
from htsweep.values import ACTIVE_STATES, Command, Input, Label, Run, State, check_run_count

_USABLE_STATES = ACTIVE_STATES | {"done"}


def expand_sources(plan: Plan, context: PlannerInput) -> Plan:
    """Repeat each command for every done or active training run, with that run's seed and files."""
    name = plan.sweep.name
    if not plan.sweep.sources:
        return plan
    if any(sweep == name for sweep, _ in context.source_runs):
        raise HtsweepError(f"{name} is among its own sources", "give the training sweep's name there, and not LATEST")
    trained = [(sweep, status.run) for sweep, status in context.source_runs if status.state in _USABLE_STATES]
    if not trained:
        raise HtsweepError(f"none of the sources of {name} is done, queued or running", "`htsweep status` says why")
    if plan.seed_count > 1 or plan.explicit_seeds:
        raise HtsweepError(f"{name} has a run for each training run, with its seed", "leave out the seeds")
    check_run_count(len(plan.runs) * len(trained), name)
    resume = plan.sweep.sources[0].resume
    runs = [
        (_evaluation_command(command, sweep, run, resume), run.seed)
        for command, _ in plan.runs
        for sweep, run in trained
    ]
    return replace(plan, runs=runs, warnings=(*plan.warnings, *_warn_of_skipped_sources(context)))


def _warn_of_skipped_sources(context: PlannerInput) -> Iterator[str]:
    names: dict[State, list[str]] = {}
    for sweep, status in context.source_runs:
        if status.state not in _USABLE_STATES:
            names.setdefault(status.state, []).append(f"{sweep}/{status.run.number}")
    for state, run_names in names.items():
        yield f"not evaluated: {plural(len(run_names), state + ' training run')}, such as {run_names[0]}"


def _evaluation_command(command: Command, sweep: str, training: Run, resume: bool) -> Command:
    """Return the command that evaluates one training run. It inherits that run's identifying labels."""
    identifying = [label for label in training.command.labels if label.identifies]
    inherited = [label for label in identifying if label.name not in command.identifying_labels]
    shadowed = tuple(label for label in identifying if label.name in command.identifying_labels)
    run_input = Input(sweep, training.number, training.seed, training.command.argv, shadowed=shadowed, resume=resume)
    return replace(
        command, labels=(*command.labels, *inherited, Label("training_run", run_input.name)), inputs=(run_input,)
    )
