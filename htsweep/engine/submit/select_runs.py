"""Choosing the runs to submit, numbering them and packing them into jobs. Dry runs use the same pure functions."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence

from htsweep.config.settings import Settings
from htsweep.engine.state.tracker import SweepState
from htsweep.model import input_placeholders
from htsweep.model.values import ACTIVE_STATES, Key, Label, Resources, Run, RunRequest


def runs_to_submit(runs: Iterable[RunRequest], state: SweepState, *, rerun: bool = False) -> list[RunRequest]:
    """Return the runs that are neither active nor done. With `rerun`, done runs are included."""
    skipped = ACTIVE_STATES if rerun else ACTIVE_STATES | {"done"}
    skipped_keys = {key for key, status in state.runs.items() if status.state in skipped}
    return [(command, seed) for command, seed in runs if (command.key, seed) not in skipped_keys]


def spread_sample(runs: Sequence[RunRequest], limit: int) -> list[RunRequest]:
    """Choose `limit` runs from all over the sweep. Every configuration gets one run before any gets two."""
    by_command: dict[object, list[int]] = {}
    for index, (command, _) in enumerate(runs):
        by_command.setdefault(command.key, []).append(index)
    chosen: list[int] = []
    for layer in itertools.zip_longest(*by_command.values()):
        present, remaining = [index for index in layer if index is not None], limit - len(chosen)
        if len(present) >= remaining:
            # A fixed stride could line up with an axis of the grid. Spreading from first to last avoids that.
            chosen += [present[round(n * (len(present) - 1) / max(remaining - 1, 1))] for n in range(remaining)]
            break
        chosen += present
    return [runs[index] for index in sorted(chosen)]


def number_runs(runs: Iterable[RunRequest], state: SweepState, preferred: Mapping[Key, int] | None = None) -> list[Run]:
    """Number the runs. Each keeps the number of its first submission, or its `preferred` one; others fill up from 0.

    Placeholders get negative numbers, so that they use up none.
    """
    numbers = state.removed | {key: status.run.number for key, status in state.runs.items()}
    if preferred:
        taken = set(numbers.values())
        numbers = {key: wanted for key, wanted in preferred.items() if wanted not in taken} | numbers
    fresh = itertools.filterfalse(set(numbers.values()).__contains__, itertools.count())
    negative = itertools.filterfalse(set(numbers.values()).__contains__, itertools.count(-1, -1))
    numbered = []
    for command, seed in runs:
        existing = numbers.get((command.key, seed))
        if existing is None:
            existing = next(negative if command.is_placeholder else fresh)
        numbered.append(Run(existing, command, seed))
    return numbered


def by_variant(runs: Iterable[RunRequest]) -> dict[tuple[Label, ...], list[RunRequest]]:
    """Group runs by their identifying labels, such as the A/B side. Different groups never share a batch."""
    groups: dict[tuple[Label, ...], list[RunRequest]] = {}
    for command, seed in runs:
        labels = tuple(label for label in command.labels if label.identifies) if command.labels else ()
        groups.setdefault(labels, []).append((command, seed))
    return groups


def split_limit(total: int, sizes: Sequence[int]) -> list[int]:
    """Divide `total` among groups: each gets one, and the rest is split in proportion to their sizes."""
    spare, total_size = max(total - len(sizes), 0), sum(sizes)
    boundaries = [spare * cumulative // total_size for cumulative in itertools.accumulate(sizes, initial=0)]
    return [1 + end - start for start, end in zip(boundaries, boundaries[1:])]


def pack_jobs(
    runs: Sequence[Run], settings: Settings, state: SweepState, resumed: Container[Key]
) -> list[tuple[Run, ...]]:
    """Pack runs into jobs. Runs share a job only if they have the same resources and inputs.

    A run gets a job of its own if it needs another run's files, is resumed, or ran out of memory before.
    """
    size = settings.max_runs_per_job
    if size == 1:
        return [(run,) for run in runs]
    alone: list[tuple[Run, ...]] = []
    alike: dict[tuple[Resources, tuple[str, ...]], list[Run]] = {}
    for run in runs:
        previous = state.runs.get(run.key)
        if run.command.inputs or run.key in resumed or (previous and previous.failure == "out_of_memory"):
            alone.append((run,))
        else:
            own_inputs = input_placeholders.fill_for_run(settings.inputs, run.command, run.seed)
            alike.setdefault((run.command.resources, own_inputs), []).append(run)
    packed = [tuple(group[start : start + size]) for group in alike.values() for start in range(0, len(group), size)]
    return packed + alone
