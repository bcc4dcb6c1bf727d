"""Tables with a row for each configuration, run or metric."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.results import methods, notes, statistics
from htsweep.results.curves import Curve
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record, varying_within
from htsweep.results.table import Table


def by_configuration(data: Dataset, by: Sequence[str] = ()) -> Table:
    names = methods.chosen(data, by) if by else data.varying
    groups = data.grouped(data.records, names)
    pooled = varying_within(groups.values(), data.varying)
    scores = {key: data.strata(records) for key, records in groups.items()}
    columns = ["runs" if pooled else "seeds", "mean", "iqm"]
    rows = [[*key, *_summary(scores[key])] for key in groups]

    baselines = [_baseline(data, records) for records in groups.values()]
    if not data.scale and any(baseline is not None for baseline in baselines):
        columns.append("baseline")
        for row, baseline in zip(rows, baselines):
            row.append(baseline)

    if data.unfinished:
        columns += ["unfinished", "at_step", "latest"]
        for row, records in zip(rows, groups.values()):
            row += _so_far([data.unfinished[record] for record in records if record in data.unfinished])

    caption = f"{data.title}: {data.score_label}, mean and interquartile mean with 95% bootstrap intervals"
    said = [*notes.of(data, unfinished=data.unfinished), *_cautions(pooled, scores.values())]
    return Table(
        caption, list(names), columns, rows, said, notes.reading(data), data.wording if by else data.wording.as_typed
    )


def _summary(scores: list[Any]) -> list[Any]:
    """How many runs these strata hold, their mean and their interquartile mean."""
    if not scores:
        return [0, None, None]
    runs = sum(map(len, scores))
    return [runs, statistics.estimate(scores, statistics.mean), statistics.estimate(scores, statistics.iqm)]


def _so_far(curves: list[Curve]) -> list[Any]:
    """How many they are, and the means of their last steps and values."""
    if not curves:
        return [0, None, None]
    step, value = np.mean([(steps[-1], values[-1]) for steps, values in curves], axis=0)
    return [len(curves), float(step), float(value)]


def _baseline(data: Dataset, records: Sequence[Record]) -> Any:
    """The baseline for this score, if all the records have the same one."""
    found = set()
    for record in records:
        known = record.facts.get("baseline", {})
        found.add(known.get(data.score_name, known.get("")))
    return found.pop() if len(found) == 1 else None


def _cautions(pooled: list[str], scores: Iterable[list[Any]]) -> Iterator[str]:
    """`scores` are the strata of each row."""
    if pooled:
        yield f"rows span {', '.join(pooled)}: the mean weighs each configuration alike, the iqm each run"
    if any(len(stratum) < statistics.ENOUGH_SEEDS for row in scores for stratum in row):
        yield notes.FEW_SEEDS


def by_run(data: Dataset) -> Table:
    linked = list(dict.fromkeys(name for record in data.records for name in record.labels))
    codes = {record: record.payload.code[:8] for record in data.records if record.payload}
    coded = ["code"] if len(set(codes.values())) > 1 and not data.apart and "code" not in data.names else []
    rows = []
    for record in data.records:
        names = [record.run, *record.key(data.varying), record.seed, *map(record.labels.get, linked), record.state]
        names += [codes.get(record) for _ in coded]
        curve = data.curves.get(record) or data.unfinished.get(record)
        rows.append([*names, float(curve[0][-1]) if curve else None, data.scores.get(record)])
        if data.unfinished:
            rows[-1].append(float(curve[1][-1]) if curve and record.included else None)
    labels = ["run", *data.varying, "seed", *linked, "state", *coded]
    caption = f"{data.title}: {data.score_label} of each run"
    columns = ["last_step", "score", *(["latest"] if data.unfinished else [])]
    said = notes.of(data, unfinished=data.unfinished)
    return Table(caption, labels, columns, rows, said, notes.reading(data), data.wording.as_typed)


def of_metrics(data: Dataset) -> Table:
    """Every metric, with where it is from and what values it takes."""
    default = None if data.has_metrics and data.fault else data.metric
    if data.catalogues[1:]:
        raise HtsweepError(f"{data.title} each have their own `metric` setting", "list their metrics one at a time")
    (catalogue,) = data.catalogues
    ranges = dict.fromkeys(catalogue.metrics, (np.nan, np.nan))
    for _, curves in data.all_curves():
        for name, (_, values) in curves.items():
            low, high = ranges[name]
            ranges[name] = float(np.fmin.reduce(values, initial=low)), float(np.fmax.reduce(values, initial=high))
    rows = []
    for name, found in sorted(catalogue.metrics.items(), key=lambda item: item[0] != default):
        file, column, axis = notes.described(one.source for one in found.values())
        direction = data.direction if name == default else catalogue.direction(name)
        shown = f"{name} (default)" if name == default else name
        rows.append([shown, file, column or None, axis, notes.better(direction), len(found), *ranges[name]])
    labels = ["metric", "file", "column", "step", "better"]
    said = [f"skipped in {reason}" for reason in data.skipped] + ([str(data.fault)] if data.fault else [])
    return Table(f"{data.title}: the metrics that were found", labels, ["runs", "min", "max"], rows, said)
