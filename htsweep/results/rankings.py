"""Tables for a paper, in which scores stand against each other and the best are marked."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_high
from typing import Any

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.results import methods, notes, statistics
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, still_varying, varying_within
from htsweep.results.statistics import Estimate, Statistic, estimate
from htsweep.results.suite import AGGREGATES, TITLES, Suite
from htsweep.results.table import Ranked, Table

_MARKED = "marked: the best {}, and any whose difference from it has 0 in its 95% interval"


def aggregated(data: Dataset, by: Sequence[str] = ()) -> Table:
    suite = Suite.of(data, by)
    columns = [
        ranked(suite.scores, AGGREGATES[name], data.lower or name == "optimality_gap", suite.exact)
        for name in suite.aggregates
    ]
    rows = [[*key, len(runs), *(column[key] for column in columns)] for key, runs in suite.runs.items()]
    caption = f"{data.title}: {data.score_label} over {suite.extent}, with 95% stratified bootstrap intervals"
    said = [*notes.of(data), *suite.notes()]
    if rows[1:]:
        said.append(_MARKED.format("of each column"))
    return Table(
        caption, suite.names, ["runs", *suite.aggregates], rows, said, notes.reading(data), data.wording, TITLES
    )


def pivoted(data: Dataset, typed: Sequence[str], by: Sequence[str] = ()) -> Table:
    """A column for each value of a parameter. The cells of one task stand against each other."""
    across = data.resolve(typed)
    if not across:
        raise HtsweepError("--pivot names no parameter", f"choose from: {', '.join(data.varying)}")
    down = methods.chosen(data, by, across) if by else _down(data, across)
    names = [*down, *across]
    tasks = [name for name in data.tasks if name in names]
    data = _on_common_tasks(data, names)
    cells: dict[Key, Ranked] = {}
    for records in group(data.scores, tasks).values():
        rivals = group(records, names)
        exact = [key for key, runs in rivals.items() if runs[0].published and len(data.strata(runs)) == len(runs)]
        cells |= ranked({key: data.strata(runs) for key, runs in rivals.items()}, statistics.mean, data.lower, exact)
    heads = list(data.grouped(data.records, across))
    rows = [[*key, *(cells.get((*key, *head)) for head in heads)] for key in data.grouped(data.records, down)]

    own = list(group((record for record in data.scores if not record.published), names).values())
    pooled = varying_within(own, data.varying)
    seeds = notes.seeds(map(len, own), "run" if pooled else "seed")
    caption = f"{data.title}: {data.score_label}, mean of {seeds} with its 95% bootstrap interval"
    said = [*notes.of(data), *_cautions(data, own, pooled)]
    if any(cell.best for cell in cells.values()):
        said.append(_MARKED.format(f"for each {', '.join(tasks)}" if tasks else "of the table"))
    return Table(caption, down, _headings(data, across, heads), rows, said, notes.reading(data), data.wording)


def _down(data: Dataset, across: list[str]) -> list[str]:
    tasks = [name for name in data.tasks if name in data.varying and name not in across]
    return [*tasks, *methods.parameters(data, spanned=across)]


def _on_common_tasks(data: Dataset, names: list[str]) -> Dataset:
    """Cells that span tasks can be ranked only if those are the same."""
    if not still_varying(data.records, names, data.tasks):
        return data
    suite = Suite.of(data, [name for name in names if name not in data.tasks])
    kept = data.only({record for record in data.records if record.key(data.tasks) in suite.common})
    return replace(kept, remarks=[*data.remarks, *suite.left_out()])


def _headings(data: Dataset, names: list[str], keys: list[Key]) -> list[str]:
    words = [data.wording.words(names, key) for key in keys]
    if len(set(words)) < len(words):
        raise HtsweepError(f"two values of {', '.join(names)} have the same label", "give each its own in htsweep.yaml")
    return words


def _cautions(data: Dataset, cells: list[list[Record]], pooled: list[str]) -> Iterator[str]:
    if pooled:
        yield f"cells span {', '.join(pooled)}, and weigh each configuration alike"
    if any(len(stratum) < statistics.ENOUGH_SEEDS for runs in cells for stratum in data.strata(runs)):
        yield notes.FEW_SEEDS
    if data.task_names is None and not data.tasks and len(data.varying) > 1:
        yield "no parameter is named like a task; --task says which is, and each then has its own best"


def ranked(
    scores: Mapping[Key, list[Array]], statistic: Statistic, lower: bool, exact: Container[Key]
) -> dict[Key, Ranked]:
    """`scores` has the strata of each rival. Those that are `exact` are published numbers, taken as they stand."""
    found = {key: estimate(strata, statistic) for key, strata in scores.items()}
    best = (min if lower else max)(found, key=lambda key: found[key].value)
    scale = _scale(list(found.values()), found[best])

    def is_best(key: Key) -> bool:
        if found[key].value == found[best].value:
            return len(found) > 1
        bare, sampled = (key, best) if np.isnan(found[key].low) else (best, key)
        if np.isnan(found[bare].low):
            factor = 1 if bare in exact else math.sqrt(1 + min(map(len, scores[sampled])))  # to where one run may fall
            _, low, high = found[sampled].widened(factor)
            return bool(low <= found[bare].value <= high)
        gap = _difference(scores[key], scores[best], statistic)
        return bool(gap.low <= 0 <= gap.high)

    return {key: Ranked(one, is_best(key), scale) for key, one in found.items()}


def _difference(a: list[Array], b: list[Array], statistic: Statistic) -> Estimate:
    def difference(strata: list[Array]) -> Any:
        return statistic(strata[len(a) :]) - statistic(strata[: len(a)])

    return estimate([*a, *b], difference)


def _scale(rivals: list[Estimate], best: Estimate) -> float | None:
    """Such that the width of a typical interval has two digits, and the best score from two to five."""
    size = float(np.nanmax(np.abs(best)))
    widths = [one.high - one.low for one in rivals if one.high > one.low]
    if not (widths and size):
        return size or max(abs(one.value) for one in rivals) or None
    return float(np.clip(10 * median_high(widths), size / 100, size * 10))
