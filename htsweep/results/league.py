"""Compare every pair of several methods."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import comparison, notes
from htsweep.results.comparison import Outcome, Sides, Verdict
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, Key, Record, group
from htsweep.results.significance import MAX_METHODS
from htsweep.results.table import Table
from htsweep.units import plural


class Method(NamedTuple):
    title: str
    runs: list[Record]


def methods_of(data: Dataset, names: Sequence[str]) -> list[Method]:
    """Return the methods that the named parameters define, in the order of their labels or of submission."""
    order = {run: index for index, run in enumerate(data.records)}

    def rank(item: tuple[Key, list[Record]]) -> tuple[list[float], int]:
        return list(map(data.wording.position, names, item[0])), order[item[1][0]]

    def title(key: Key, runs: list[Record]) -> str:
        is_plain = SWEEP in names or any(map(data.wording.listed, names)) or runs[0].published
        return data.called(names, key) if is_plain else params.label(runs[0].params, names) or f"no {', '.join(names)}"

    return [Method(title(key, runs), runs) for key, runs in sorted(group(data.records, names).items(), key=rank)]


def compare(data: Dataset, methods: list[Method], contrasted: Collection[str]) -> Table:
    """Return a table with a row for each pair of methods, or for each task if there are only two methods.

    `contrasted` are the parameters that define the methods.
    """
    if len(methods) > MAX_METHODS:
        hint = "choose some with -w or --best-over PARAM, or rank them all with `htsweep table --sort iqm`"
        raise HtsweepError(f"{len(methods):,} methods are over the limit of {MAX_METHODS} for one comparison", hint)
    pairs = [
        Sides(a.runs, b.runs, (a.title, b.title), [*contrasted, SWEEP]) for a, b in itertools.combinations(methods, 2)
    ]
    if len(pairs) == 1:
        return comparison.compare(data, pairs[0])
    outcomes, errors = {}, []
    for index, groups in enumerate(pairs):
        try:
            outcomes[index] = comparison.outcome(data, groups)
        except HtsweepError as error:
            errors.append(error)
    if not outcomes:
        raise errors[0]
    verdicts = dict(zip(outcomes, comparison.verdicts(list(outcomes.values()))))
    rows: list[list[Any]] = []
    for index, groups in enumerate(pairs):
        titles = [notes.with_survivors(title, data, runs) for title, runs in zip(groups.titles, (groups.a, groups.b))]
        if result := outcomes.get(index):
            overall = result.overall
            rows.append([*titles, overall.seeds, overall.difference, overall.chance, verdicts[index].words])
        else:
            rows.append([*titles, None, None, None, "no verdict"])
    table_notes = [
        f"each interval is for one pair; the verdicts are corrected for all {len(pairs)} pairs (Holm's correction)"
    ]
    table_notes += notes.of(data, penalized=True)
    table_notes += [f"{error}; {error.hint}" for error in errors[:1]]
    table_notes += _of_pairs([(pairs[index], result, verdicts[index]) for index, result in outcomes.items()])
    caption = f"{comparison.subject(data)}, all pairs; {comparison.intervals(list(outcomes.values()))}"
    return Table(
        caption, ["A", "B"], ["seeds", "B-A", "P(B better)", "verdict"], rows, table_notes, notes.reading(data)
    )


def _of_pairs(outcomes: list[tuple[Sides, Outcome, Verdict]]) -> Iterator[str]:
    """Yield the notes of all pairs, with each distinct note only once."""
    pairs: dict[str, list[str]] = defaultdict(list)
    for groups, result, verdict in outcomes:
        basis, names = "P(B better)" if len(result.pairs) > 1 else "B-A", result.judge.tasks
        over = f" over {plural(len(result.pairs), 'task')} ({', '.join(names)})" if names else ""
        remarks = [f"the verdict is based on {basis}{over}", *result.notes]
        if not verdict.is_plain:
            remarks.append(verdict.words + verdict.reason)
        for remark in remarks:
            pairs[remark].append(" against ".join(groups.titles))
    for remark, titles in pairs.items():
        yield remark if len(titles) == len(outcomes) else f"{notes.listing(titles)}: {remark}"
