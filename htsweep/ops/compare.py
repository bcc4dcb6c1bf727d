"""Which two groups of runs a comparison is of."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from htsweep import params
from htsweep.engine.datasets import Query, dataset, matching
from htsweep.errors import HtsweepError
from htsweep.results import comparison
from htsweep.results.dataset import Dataset, Record, group
from htsweep.results.tables import Table

Pair = tuple[list[Record], list[Record], tuple[str, str]]  # A, B and their titles


def compare(names: Sequence[str], query: Query) -> Table:
    """Two sweeps; a sweep and two filters such as lr=0.1; or a sweep that has two sides or two configurations."""
    data = dataset(names[0], query)
    if len(names) == 2 and "=" not in names[1]:
        return _of_sweeps(data, dataset(names[1], query))
    a, b, titles = _filtered(data, names[1], names[2]) if len(names) == 3 else _only_two(data, names)
    if set(a) & set(b):
        raise HtsweepError(f"some runs have both {titles[0]} and {titles[1]}", "give filters that do not overlap")
    return comparison.compare(replace(data, records=a + b), a, b, titles, _are_twins(data, a, b))


def _of_sweeps(first: Dataset, second: Dataset) -> Table:
    a, b = ([replace(r, params={**r.params, "sweep": r.sweep}) for r in one.records] for one in (first, second))
    both = replace(first, title=f"{first.title} and {second.title}", records=a + b)
    return comparison.compare(both, a, b, (first.title, second.title))


def _filtered(data: Dataset, first: str, second: str) -> Pair:
    return matching(data.records, first.split()), matching(data.records, second.split()), (first, second)


def _only_two(data: Dataset, names: Sequence[str]) -> Pair:
    by = data.apart or [name for name in data.varying if name != data.task]
    groups = list(group(data.records, by).values())
    if len(names) != 1 or len(groups) != 2:
        labels = list(filter(None, (params.label(runs[0].params, by) for runs in groups)))
        example = shlex.join(labels[:2] if labels[1:] else ["lr=0.1", "lr=0.01"])
        hint = f"name two sweeps, or two configurations, as in: htsweep compare {names[0]} {example}"
        raise HtsweepError(f"{data.title} has not just two configurations to compare", hint)
    a, b = sorted(groups, key=lambda runs: runs[0].run)
    return a, b, (params.label(a[0].params, by), params.label(b[0].params, by))


def _are_twins(data: Dataset, a: list[Record], b: list[Record]) -> bool:
    """Whether only a label tells them apart, so that runs with the same seed can be paired."""
    others = [name for name in data.varying if name not in data.apart]
    return bool(data.apart) and {record.key(others) for record in a} == {record.key(others) for record in b}
