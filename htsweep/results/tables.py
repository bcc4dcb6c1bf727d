"""Tables with a row for each configuration, run or metric."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from htsweep.errors import HtsweepError
from htsweep.names import CODE
from htsweep.results import methods, notes, ranking, samples, statistics
from htsweep.results.curves import Curve
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record, varying_within
from htsweep.results.statistics import Estimate, Sample, Statistic
from htsweep.results.table import Score, Table


def by_configuration(data: Dataset, by: Sequence[str] = ()) -> Table:
    names = methods.chosen(data, by) if by else data.varying
    groups = data.grouped(data.records, names)
    pooled = varying_within(groups.values(), data.varying)
    columns = ["runs" if pooled or varying_within(groups.values(), data.repeats) else "seeds", "mean", "iqm"]
    penalized = samples.for_ranking(data)
    scores = {key: samples.sample(data, runs, data.scores) for key, runs in groups.items()}
    rows = []
    for key, runs in groups.items():
        cells = [
            score(data, runs, scores[key], penalized, statistic) for statistic in (statistics.mean, statistics.iqm)
        ]
        rows.append([*key, sum(run in data.scores for run in runs), *cells])

    baselines = [_baseline(data, runs) for runs in groups.values()]
    if not data.scale and any(baseline is not None for baseline in baselines):
        columns.append("baseline")
        for row, baseline in zip(rows, baselines):
            row.append(baseline)

    if data.unfinished:
        columns += ["unfinished", "at_step", "latest"]
        for row, runs in zip(rows, groups.values()):
            row += _so_far([data.unfinished[run] for run in runs if run in data.unfinished])

    method = "t and bootstrap" if pooled else "t"
    caption = f"{data.title}: {data.score_label}, mean and interquartile mean with 95% {method} intervals"
    table_notes = [*notes.of(data, unfinished=data.unfinished), *_cautions(pooled, scores.values())]
    return Table(
        caption,
        list(names),
        columns,
        rows,
        table_notes,
        notes.reading(data),
        data.wording if by else data.wording.as_typed,
    )


def score(
    data: Dataset, runs: list[Record], sample: Sample, penalized: Mapping[Record, float], statistic: Statistic
) -> Score | None:
    """Return a cell with a statistic of `sample`, the surviving runs. Its rank also counts the failed runs."""
    failed = len(data.failed.intersection(runs))
    if not (sample or failed):
        return None
    estimate = statistics.estimate([sample], statistic) if sample else Estimate(np.nan, np.nan, np.nan)
    value = estimate.value
    if failed or data.repeats:
        ranking_sample = samples.sample(data, runs, penalized)
        value = (
            statistics.value_of([ranking_sample], statistic) if ranking_sample else (np.inf if data.lower else -np.inf)
        )
    merit = ranking.merit(value, failed, failed + sum(run in data.scores for run in runs), data.lower)
    return Score(estimate, data.survivors(runs), merit)


def _so_far(curves: list[Curve]) -> list[Any]:
    """Return the number of unfinished runs, their mean last step and their mean last value."""
    if not curves:
        return [0, None, None]
    step, value = np.mean([(steps[-1], values[-1]) for steps, values in curves], axis=0)
    return [len(curves), float(step), float(value)]


def _baseline(data: Dataset, runs: Sequence[Record]) -> Any:
    """Return the recorded baseline for this score, if it is the same for all the runs."""
    values = set()
    for run in runs:
        known = run.facts.get("baseline", {})
        values.add(known.get(data.score_name, known.get("")))
    return values.pop() if len(values) == 1 else None


def _cautions(pooled: list[str], scores: Iterable[Sample]) -> Iterator[str]:
    if pooled:
        yield f"rows span {', '.join(pooled)}: the mean weighs each configuration alike, the iqm each run"
    yield from notes.few_seeds(stratum for row in scores for stratum in row)


def by_run(data: Dataset) -> Table:
    label_names = list(dict.fromkeys(name for run in data.records for name in run.labels))
    shown = [name for name in (*data.varying, *data.repeats) if not (name == CODE and name in data.apart)]
    codes = {} if CODE in shown else _codes(data)
    code_column = [CODE] if codes else []
    rows = []
    for run in (run for run in data.records if not run.is_placeholder):
        names = [run.run, *run.key(shown), run.seed, *map(run.labels.get, label_names), run.state]
        names += [codes.get(run) for _ in code_column]
        curve = data.curves.get(run) or data.unfinished.get(run)
        rows.append([*names, float(curve[0][-1]) if curve else None, data.scores.get(run)])
        if data.unfinished:
            rows[-1].append(float(curve[1][-1]) if curve and run.included else None)
    labels = ["run", *shown, "seed", *label_names, "state", *code_column]
    caption = f"{data.title}: {data.score_label} of each run"
    columns = ["last_step", "score", *(["latest"] if data.unfinished else [])]
    table_notes = notes.of(data, unfinished=data.unfinished)
    return Table(caption, labels, columns, rows, table_notes, notes.reading(data), data.wording.as_typed)


def _codes(data: Dataset) -> dict[Record, str]:
    """Return each run's own version ID, if the IDs differ for a reason other than the `side` label."""
    codes = {run: run.batch.code[:8] for run in data.records if run.batch}
    shown = {run: str(run.params[CODE]) for run in codes if CODE in run.apart}
    codes |= {run: code for run, code in shown.items() if code.startswith(f"{codes[run]}-")}
    return codes if len(set(codes.values())) > 1 and (CODE in data.apart or not data.apart) else {}


def of_metrics(data: Dataset) -> Table:
    """Return a table of every metric, with its source and its range of values."""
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
    for name, locations in sorted(catalogue.metrics.items(), key=lambda item: item[0] != default):
        file, column, axis = notes.described(location.source for location in locations.values())
        direction = data.direction if name == default else catalogue.direction(name)
        shown = f"{name} (default)" if name == default else name
        rows.append([shown, file, column or None, axis, notes.better(direction), len(locations), *ranges[name]])
    labels = ["metric", "file", "column", "step", "better"]
    table_notes = [f"skipped in {reason}" for reason in data.skipped] + ([str(data.fault)] if data.fault else [])
    return Table(f"{data.title}: the metrics that were found", labels, ["runs", "min", "max"], rows, table_notes)
