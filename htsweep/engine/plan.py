"""Which runs to send, and under which numbers. Pure functions: a dry run and a real one share them."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence

from htsweep.config.settings import Settings
from htsweep.engine.tracker import Survey
from htsweep.store import run_inputs
from htsweep.values import LIVE, Key, Resources, Run, Wanted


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


def number(runs: Iterable[Wanted], survey: Survey, promised: Mapping[Key, int] | None = None) -> list[Run]:
    """A run keeps the number of its first submission, or the one that it was chosen by; others fill up from 0."""
    known = survey.removed | {key: item.run.number for key, item in survey.runs.items()}
    if promised:
        taken = set(known.values())
        known = {key: wish for key, wish in promised.items() if wish not in taken} | known
    fresh = itertools.filterfalse(set(known.values()).__contains__, itertools.count())
    numbered = []
    for command, seed in runs:
        given = known.get((command.key, seed))
        numbered.append(Run(next(fresh) if given is None else given, command, seed))
    return numbered


def shares(total: int, sizes: Sequence[int]) -> list[int]:
    """One for each group, and what is left of `total` in proportion to their sizes."""
    spare, whole = max(total - len(sizes), 0), sum(sizes)
    marks = [spare * so_far // whole for so_far in itertools.accumulate(sizes, initial=0)]
    return [1 + end - start for start, end in zip(marks, marks[1:])]


def jobs(
    runs: Sequence[Run], settings: Settings, survey: Survey, resumed: Container[Key] = ()
) -> list[tuple[Run, ...]]:
    """Runs that share a job have the same resources and inputs, need no run's files, and have not run out of memory."""
    size = settings.job_size
    if size == 1:
        return [(run,) for run in runs]
    alone: list[tuple[Run, ...]] = []
    alike: dict[tuple[Resources, tuple[str, ...]], list[Run]] = {}
    for run in runs:
        before = survey.runs.get(run.key)
        if run.command.inputs or run.key in resumed or (before and before.failure == "out_of_memory"):
            alone.append((run,))
        else:
            own = run_inputs.of(settings.inputs, run.command, run.seed)
            alike.setdefault((run.command.resources, own), []).append(run)
    return [tuple(some[start : start + size]) for some in alike.values() for start in range(0, len(some), size)] + alone
