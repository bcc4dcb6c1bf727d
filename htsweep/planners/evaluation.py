"""Evaluation: each command once for each training run that is done or live, with that run's seed and files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from htsweep.errors import HtsweepError
from htsweep.planners.base import Known, Plan
from htsweep.units import plural
from htsweep.values import LIVE, Command, Input, Label, Run, State, check_size

_USABLE = LIVE | {"done"}


def plan(so_far: Plan, known: Known) -> Plan:
    name = so_far.sweep.name
    if not so_far.sweep.sources:
        return so_far
    if any(sweep == name for sweep, _ in known.sourced):
        raise HtsweepError(f"{name} is among its own sources", "give the training sweep's name there, and not LATEST")
    trained = [(sweep, item.run) for sweep, item in known.sourced if item.state in _USABLE]
    if not trained:
        raise HtsweepError(f"none of the sources of {name} is done or live", "`htsweep status` says why")
    if so_far.seed_count > 1 or so_far.named:
        raise HtsweepError(f"{name} has a run for each training run, with its seed", "leave out the seeds")
    check_size(len(so_far.runs) * len(trained), name)
    resume = so_far.sweep.sources[0].resume
    runs = [(_of(command, sweep, run, resume), run.seed) for command, _ in so_far.runs for sweep, run in trained]
    return replace(so_far, runs=runs, warnings=(*so_far.warnings, *_left_out(known)))


def _left_out(known: Known) -> Iterator[str]:
    names: dict[State, list[str]] = {}
    for sweep, item in known.sourced:
        if item.state not in _USABLE:
            names.setdefault(item.state, []).append(f"{sweep}/{item.run.number}")
    for state, some in names.items():
        yield f"not evaluated: {plural(len(some), state + ' training run')}, such as {some[0]}"


def _of(command: Command, sweep: str, training: Run, resume: bool) -> Command:
    """What keeps training runs apart keeps their evaluations apart too."""
    identifying = [label for label in training.command.labels if label.identifies]
    apart = [label for label in identifying if label.name not in command.variant]
    shadowed = tuple(label for label in identifying if label.name in command.variant)
    given = Input(sweep, training.number, training.seed, training.command.argv, shadowed=shadowed, resume=resume)
    return replace(command, labels=(*command.labels, *apart, Label("training_run", given.name)), inputs=(given,))
