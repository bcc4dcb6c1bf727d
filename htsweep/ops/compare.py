"""Which two groups of runs a comparison is of."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from htsweep import params
from htsweep.config.metric import Metric
from htsweep.engine.datasets import Query, dataset, matching
from htsweep.errors import HtsweepError
from htsweep.results import comparison
from htsweep.results.comparison import Sides
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record, group, varying_within
from htsweep.results.tables import Table


def compare(names: Sequence[str], query: Query, task: Sequence[str] = ()) -> Table:
    """Two sweeps; a sweep and two filters such as lr=0.1; or a sweep that has two sides or two configurations."""
    data = dataset(names[0], query)
    if len(names) == 2 and "=" not in names[1]:
        return _of_sweeps(data, dataset(names[1], query), task)
    sides = _filtered(data, names[1], names[2]) if len(names) == 3 else _only_two(data, names, task)
    if set(sides.a) & set(sides.b):
        raise HtsweepError(f"some runs have both {' and '.join(sides.titles)}", "give filters that do not overlap")
    return _compared(data, sides._replace(paired=_are_twins(data, sides.a, sides.b)), task)


def _compared(data: Dataset, sides: Sides, task: Sequence[str]) -> Table:
    """Where one side's program says --env and the other's --env-id, those are one parameter."""
    a, b = replace(data, records=sides.a), replace(data, records=sides.b)
    if a.task and b.task and a.task not in b.names and b.task not in a.names:
        renamed = [{a.task if name == b.task else name: value for name, value in one.params.items()} for one in sides.b]
        sides = sides._replace(b=[replace(one, params=row) for one, row in zip(sides.b, renamed)])
    return comparison.compare(replace(data, records=sides.a + sides.b), sides, task)


def _of_sweeps(first: Dataset, second: Dataset, task: Sequence[str]) -> Table:
    sides = Sides(_beside(first, second), _beside(second, first), (first.title, second.title), ["sweep"])
    return _compared(replace(first, title=" and ".join(sides.titles)), sides, task)


def _beside(data: Dataset, other: Dataset) -> list[Record]:
    """Its runs with their sweep as a parameter. A sweep that has no `metric` setting is read by the other's."""
    settings = [record.wanted for record in (*data.records[:1], *other.records[:1])]
    wanted = next((one for one in settings if one.name), settings[0] if settings else Metric())
    return [replace(one, params={**one.params, "sweep": one.sweep}, wanted=wanted) for one in data.records]


def _filtered(data: Dataset, first: str, second: str) -> Sides:
    typed = [item.partition("=")[0] for item in f"{first} {second}".split()]
    a, b = matching(data.records, first.split()), matching(data.records, second.split())
    return Sides(a, b, (first, second), [params.resolve(name, ["seed", "code", *data.names]) for name in typed])


def _only_two(data: Dataset, names: Sequence[str], task: Sequence[str]) -> Sides:
    by = data.apart or _contrast(data, data.resolve(task) or [data.task or ""])
    groups = list(group(data.records, by).values())
    if len(names) != 1 or len(groups) != 2:
        labels = list(filter(None, (params.label(runs[0].params, by) for runs in groups)))
        example = shlex.join(labels[:2] if labels[1:] else ["lr=0.1", "lr=0.01"])
        hint = f"name two sweeps, or two configurations, as in: htsweep compare {names[0]} {example}"
        raise HtsweepError(f"{data.title} has not just two configurations to compare", hint)
    a, b = sorted(groups, key=lambda runs: runs[0].run)
    return Sides(a, b, (params.label(a[0].params, by), params.label(b[0].params, by)), by)


def _contrast(data: Dataset, task: list[str]) -> list[str]:
    """All but the task; or the one name of two methods, if the rest is settled for each method and task."""
    others = [name for name in data.varying if name not in task]
    methods = [
        name
        for name in others
        if [isinstance(value, (str, bool)) for (value,) in group(data.records, [name])] == [True, True]
        and not varying_within(group(data.records, [name, *task]).values(), others)
    ]
    return methods if len(methods) == 1 and len(group(data.records, others)) > 2 else others


def _are_twins(data: Dataset, a: list[Record], b: list[Record]) -> bool:
    """Whether only a label tells them apart, so that runs with the same seed can be paired."""
    others = [name for name in data.varying if name not in data.apart]
    return bool(data.apart) and {record.key(others) for record in a} == {record.key(others) for record in b}
