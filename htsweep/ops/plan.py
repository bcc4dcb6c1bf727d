"""Which runs to send, and under which numbers. Pure functions: a dry run and a real one share them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from htsweep.ops.tracker import Survey
from htsweep.sweeps import seeds
from htsweep.sweeps.sweep import Sweep
from htsweep.values import LIVE, Command, Run, check_size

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


def number(runs: Iterable[Wanted], survey: Survey) -> list[Run]:
    """A run keeps the number of its first submission; the others get the next ones."""
    known = {key: item.run.number for key, item in survey.runs.items()}
    fresh = itertools.count(max(known.values(), default=-1) + 1)
    return [Run(known[key] if (key := (c.key, seed)) in known else next(fresh), c, seed) for c, seed in runs]
