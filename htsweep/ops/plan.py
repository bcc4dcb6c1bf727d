"""Which runs to send, and under which numbers. Pure functions: a dry run and a real one share them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from htsweep.config.settings import Settings
from htsweep.ops.tracker import Survey
from htsweep.sweeps import seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.values import LIVE, Command, Resources, Run, check_size

Wanted = tuple[Command, int]  # a run that has no number yet


def last_request(survey: Survey) -> dict[str, Any]:
    return next((batch.request for batch in reversed(survey.batches) if batch.request), {})


def seed_count(sweep: Sweep, survey: Survey, count: int | None) -> int:
    """The count given; else the sweep's own; else that of its last submission; else one."""
    return count or len(sweep.seeds) or last_request(survey).get("seeds", 1)


def wanted(sweep: Sweep, survey: Survey, count: int | None) -> list[Wanted]:
    count = seed_count(sweep, survey, count)
    check_size(count * len(sweep.commands), f"{sweep.name} with {count:,} seeds")
    unused = (seed for seed in itertools.count() if seed not in sweep.seeds)
    values = list(itertools.islice(itertools.chain(sweep.seeds, unused), count))
    return list(seeds.expand(sweep.commands, values, sweep.settings.seed_args, sweep.name))


def due(runs: Iterable[Wanted], survey: Survey, *, rerun: bool = False) -> list[Wanted]:
    """The runs that are neither live nor, unless they are to be rerun, done."""
    skipped = LIVE if rerun else LIVE | {"done"}
    settled = {key for key, item in survey.runs.items() if item.state in skipped}
    return [(command, seed) for command, seed in runs if (command.key, seed) not in settled]


def trial(runs: Sequence[Wanted], limit: int) -> list[Wanted]:
    """`limit` runs from all over the sweep: every configuration gets one before any gets two."""
    by_command: dict[object, list[int]] = {}
    for index, (command, _) in enumerate(runs):
        by_command.setdefault(command.key, []).append(index)
    chosen: list[int] = []
    for layer in itertools.zip_longest(*by_command.values()):
        present, room = [index for index in layer if index is not None], limit - len(chosen)
        if len(present) >= room:
            # Evenly spaced picks would fall in step with a grid's axes; from first to last they do not.
            chosen += [present[round(n * (len(present) - 1) / max(room - 1, 1))] for n in range(room)]
            break
        chosen += present
    return [runs[index] for index in sorted(chosen)]


def number(runs: Iterable[Wanted], survey: Survey, promised: Mapping[object, int] | None = None) -> list[Run]:
    """A run keeps the number of its first submission, or the one that it was chosen by; others fill up from 0."""
    known: dict[object, int] = {key: item.run.number for key, item in survey.runs.items()}
    if promised:
        taken = set(known.values())
        known = {key: wish for key, wish in promised.items() if wish not in taken} | known
    fresh = itertools.filterfalse(set(known.values()).__contains__, itertools.count())
    return [Run(known[key] if (key := (c.key, seed)) in known else next(fresh), c, seed) for c, seed in runs]


def jobs(runs: Sequence[Run], settings: Settings, survey: Survey) -> list[tuple[Run, ...]]:
    """Runs that share a job ask for the same resources, need no input of their own, and have not run out of memory."""
    size = settings.runs_per_job
    if size == 1 or settings.nodes > 1:
        return [(run,) for run in runs]
    alone: list[tuple[Run, ...]] = []
    alike: dict[Resources, list[Run]] = {}
    for run in runs:
        before = survey.runs.get(run.key)
        if run.command.source or (before and before.failure == "out_of_memory"):
            alone.append((run,))
        else:
            alike.setdefault(run.command.resources, []).append(run)
    return [tuple(some[start : start + size]) for some in alike.values() for start in range(0, len(some), size)] + alone
