"""Tables of scores, as rows of plain values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from htsweep import params
from htsweep.results import statistics
from htsweep.results.dataset import Dataset, Record, group, in_order
from htsweep.results.statistics import Estimate


@dataclass
class Table:
    caption: str
    labels: list[str]  # the columns that say what a row is
    columns: list[str]
    rows: list[list[Any]]  # a cell is a parameter's value, a number or an Estimate
    notes: list[str] = field(default_factory=list)

    def sort(self, name: str, descending: bool) -> None:
        names = [*self.labels, *self.columns]
        index = names.index(params.resolve(name, names))
        values = [row[index].value if isinstance(row[index], Estimate) else row[index] for row in self.rows]
        pairs = [(value, row) for value, row in zip(values, self.rows) if value is not None]
        pairs.sort(key=lambda pair: in_order(pair[:1]), reverse=descending)
        self.rows = [row for _, row in pairs] + [row for value, row in zip(values, self.rows) if value is None]


def strata(data: Dataset, records: Sequence[Record]) -> list[Any]:
    """The scores of each configuration among the records. They are sorted, so run numbers do not sway an interval."""
    scored = (record for record in records if record in data.scores)
    return [np.sort([data.scores[record] for record in runs]) for runs in group(scored, data.varying).values()]


def apart(data: Dataset, names: Sequence[str]) -> list[str]:
    """The sides of an A/B sweep are never pooled."""
    return [*names, *(name for name in data.varying if name == "side" and name not in names)]


def by_configuration(data: Dataset, by: Sequence[str] = ()) -> Table:
    names = apart(data, data.resolve(by)) if by else data.varying
    rows, fewest = [], np.inf
    for key, records in group(data.records, names).items():
        scores = strata(data, records)
        fewest = min([fewest, *map(len, scores)])
        estimates = [statistics.estimate(scores, one) if scores else None for one in (statistics.mean, statistics.iqm)]
        known = (record.facts.get("baseline", {}) for record in records)
        baselines = {one.get(data.score_name, one.get("")) for one in known}
        rows.append([*key, sum(map(len, scores)), *estimates, baselines.pop() if len(baselines) == 1 else None])
    notes = data.notes()
    if pooled := [name for name in data.varying if name not in names]:
        notes.append(f"rows span {', '.join(pooled)}: the mean weighs each configuration alike, the iqm each run")
    if fewest < statistics.ENOUGH_SEEDS:
        notes.append(f"with fewer than {statistics.ENOUGH_SEEDS} seeds, the intervals are too narrow to trust")
    columns = ["runs" if pooled else "seeds", "mean", "iqm", "baseline"]
    if all(row[-1] is None for row in rows):
        columns, rows = columns[:-1], [row[:-1] for row in rows]
    caption = f"{data.title}: {data.score_name}, mean and interquartile mean with 95% bootstrap intervals"
    return Table(caption, list(names), columns, rows, notes)


def by_run(data: Dataset) -> Table:
    linked = ["training_run"] * any(record.facts.get("training_run") for record in data.records)
    rows = [
        [r.run, *r.key(data.varying), r.seed, *map(r.facts.get, linked), r.state]
        + ([float(data.curves[r][0][-1]), data.scores.get(r)] if r in data.curves else [None, None])
        for r in data.records
    ]
    labels = ["run", *data.varying, "seed", *linked, "state"]
    return Table(f"{data.title}: {data.score_name} of each run", labels, ["last_step", "score"], rows, data.notes())
