"""What a planner is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from htsweep.states import RunStatus
from htsweep.sweeps.sweep import Sweep
from htsweep.values import Command, Key, Label, Wanted, distinct


@dataclass(frozen=True)
class Known:
    own: Mapping[Key, RunStatus] = field(default_factory=dict)  # the sweep's runs that were ever sent
    sourced: Sequence[tuple[str, RunStatus]] = ()  # the runs that its `sources` select, each with its sweep's name


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    seed_count: int
    runs: Sequence[Wanted] = ()  # all that the sweep stands for, also those that are done
    settings: Mapping[Label, dict[str, Any]] = field(default_factory=dict)  # changes, for the runs with a label
    warnings: tuple[str, ...] = ()


Planner = Callable[[Plan, Known], Plan]


def changed(runs: Iterable[Wanted], change: Callable[[Command], Command]) -> list[Wanted]:
    """The runs with each command changed once, so that its seeds go on sharing it."""
    runs = list(runs)
    made = {id(command): change(command) for command in distinct(command for command, _ in runs)}
    return [(made[id(command)], seed) for command, seed in runs]
