"""Several methods, each against each."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import comparison, notes
from htsweep.results.comparison import Outcome, Sides
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, Key, Record, group
from htsweep.results.table import Table
from htsweep.units import plural

MAX_METHODS = 20


class Method(NamedTuple):
    title: str
    runs: list[Record]


def methods_of(data: Dataset, names: Sequence[str]) -> list[Method]:
    """In the order of their labels, and else as they were submitted."""
    order = {record: index for index, record in enumerate(data.records)}

    def rank(item: tuple[Key, list[Record]]) -> tuple[list[float], int]:
        return list(map(data.wording.position, names, item[0])), order[item[1][0]]

    def title(key: Key, runs: list[Record]) -> str:
        is_plain = SWEEP in names or any(map(data.wording.listed, names)) or runs[0].published
        return data.called(names, key) if is_plain else params.label(runs[0].params, names)

    return [Method(title(key, runs), runs) for key, runs in sorted(group(data.records, names).items(), key=rank)]


def compare(data: Dataset, methods: list[Method], contrasted: Collection[str]) -> Table:
    """Two have a row for each task, and more a row for each pair. `contrasted` are the parameters that part them."""
    if len(methods) > MAX_METHODS:
        hint = "choose some with -w or --best-over PARAM, or rank them all with `htsweep table --sort iqm`"
        raise HtsweepError(f"{len(methods):,} methods are over the limit of {MAX_METHODS} for one comparison", hint)
    pairs = [
        Sides(a.runs, b.runs, (a.title, b.title), [*contrasted, SWEEP], _are_twins(data, a.runs, b.runs))
        for a, b in itertools.combinations(methods, 2)
    ]
    if len(pairs) == 1:
        return comparison.compare(data, pairs[0])
    rows: list[list[Any]] = []
    outcomes, refusals = [], []
    for sides in pairs:
        try:
            found = comparison.outcome(data, sides, len(pairs))
        except HtsweepError as problem:
            refusals.append(problem)
            rows.append([*sides.titles, None, None, None, "no verdict"])
            continue
        outcomes.append((sides, found))
        overall = found.overall
        rows.append([*sides.titles, overall.seeds, overall.difference, overall.chance, found.verdict.words])
    if not outcomes:
        raise refusals[0]
    corrected = f"the intervals are widened so that all {len(pairs)} pairs hold together at 95% (Bonferroni)"
    said = [corrected + comparison.of_survivors(data), *notes.of(data, sides=[method.runs for method in methods])]
    said += [*(f"{problem}; {problem.hint}" for problem in refusals[:1]), *_of_pairs(outcomes)]
    columns = ["seeds", "B-A", "P(B better)", "verdict"]
    return Table(f"{comparison.subject(data)}, each against each", ["A", "B"], columns, rows, said, notes.reading(data))


def _of_pairs(outcomes: list[tuple[Sides, Outcome]]) -> Iterator[str]:
    """What several pairs have to say is said once."""
    pairs: dict[str, list[str]] = defaultdict(list)
    for sides, found in outcomes:
        basis = "P(B better)" if len(found.by_task) > 1 else "B-A"
        over = f" over {plural(len(found.by_task), 'task')} ({', '.join(found.names)})" if found.names else ""
        remarks = [f"the verdict rests on {basis}{over}", *found.notes]
        if not found.verdict.is_plain:
            remarks.append(found.verdict.words + found.verdict.reason)
        for remark in remarks:
            pairs[remark].append(" against ".join(sides.titles))
    for remark, titles in pairs.items():
        yield remark if len(titles) == len(outcomes) else f"{notes.listing(titles)}: {remark}"


def _are_twins(data: Dataset, a: list[Record], b: list[Record]) -> bool:
    """Whether only a label tells them apart, so that runs with the same seed can be paired."""
    others = [name for name in data.varying if name not in data.apart]
    return bool(data.apart) and {record.key(others) for record in a} == {record.key(others) for record in b}
