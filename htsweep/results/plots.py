"""What each kind of plot shows: its panels, its lines and their numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import notes, statistics, tables, vocabulary
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset
from htsweep.results.drawing import COLOURS, Plot, Ticks, Trace, draw
from htsweep.results.runs import Key, Record, group, varying_within

POINTS = 200
MAX_PANELS = 64


@dataclass(frozen=True)
class _View:
    """What one kind of plot makes of the runs of a line."""

    trace: Callable[[list[Record]], Trace | None]
    x_label: str
    y_label: str
    spanned: list[str] = field(default_factory=list)  # the parameters that a single line covers all values of
    x_name: str | None = None  # the parameter along the x axis, if one is
    ticks: Ticks | None = None


def _learning_curve(data: Dataset, records: list[Record]) -> Trace | None:
    """Each run is interpolated onto shared steps, within its own span only."""
    runs = [record for record in records if record in data.curves]
    if not runs:
        return None
    steps = np.unique(np.concatenate([data.curves[record][0] for record in runs]))
    if len(steps) > POINTS:
        steps = np.linspace(steps[0], steps[-1], POINTS)
    layers = list(group(runs, data.varying).values())
    values = np.array([np.interp(steps, *data.curves[r], left=np.nan, right=np.nan) for one in layers for r in one])
    layer_of_run = np.array([index for index, one in enumerate(layers) for _ in one])
    return Trace(steps, _mean_of_present(values, layer_of_run), np.isfinite(values).sum(axis=0))


def _mean_of_present(values: Array, layer_of_run: Array) -> Array:
    """`values` has a row for each run and a column for each step. Steps that the same runs reach are done together."""
    estimate = np.full((3, values.shape[1]), np.nan)
    patterns, pattern_of_step = np.unique(np.isfinite(values), axis=1, return_inverse=True)
    for index, present in enumerate(patterns.T):
        if not present.any():
            continue
        columns = pattern_of_step.reshape(-1) == index
        strata = [values[present & (layer_of_run == layer)][:, columns] for layer in np.unique(layer_of_run[present])]
        estimate[:, columns] = statistics.estimate(strata, statistics.mean)
    return estimate


def _sensitivity(data: Dataset, records: list[Record], name: str, places: dict[Key, float]) -> Trace | None:
    scores = {key: found for key, runs in group(records, [name]).items() if (found := tables.strata(data, runs))}
    if not scores:
        return None
    estimates = [statistics.estimate(found, statistics.mean) for found in scores.values()]
    seeds = [sum(map(len, found)) for found in scores.values()]
    return Trace(np.array([places[key] for key in scores]), np.array(estimates).T, np.array(seeds))


def _profile(data: Dataset, records: list[Record], scaled: dict[Record, float]) -> Trace | None:
    thresholds = np.linspace(0, 1, 101)
    layers = group([record for record in records if record in scaled], data.varying).values()
    strata = [np.sort([scaled[record] for record in runs])[:, None] >= thresholds - 1e-9 for runs in layers]
    if not strata:
        return None
    estimate = np.array(statistics.estimate(strata, statistics.mean))
    return Trace(thresholds, estimate, np.full(len(thresholds), sum(map(len, strata))))


def _scaled(data: Dataset) -> dict[Record, float]:
    """Each score between the worst run (0) and the best (1) of its task."""
    scaled: dict[Record, float] = {}
    for runs in group(data.scores, _task(data)).values():
        values = np.array([data.scores[record] for record in runs])
        if data.lower:
            values = -values
        spread = np.ptp(values)
        shares = (values - values.min()) / spread if spread else np.ones(len(runs))
        scaled.update(zip(runs, shares))
    return scaled


def _task(data: Dataset) -> list[str]:
    return [data.task] if data.task else []


def swept(data: Dataset) -> list[str]:
    """The parameters that a sensitivity plot could show, the likeliest first."""

    def rank(name: str) -> tuple[bool, int]:
        values = {record.params.get(name) for record in data.records}
        return not _numeric(values), -len(values)

    return sorted((name for name in data.varying if name not in (data.task, *data.apart)), key=rank)


def _numeric(values: Iterable[object]) -> bool:
    return all(type(value) in (int, float) for value in values)


def figure(
    data: Dataset, kind: str = "curves", *, panels: Sequence[str] = (), lines: Sequence[str] = (), x: str | None = None
) -> Figure:
    chosen_panels = data.resolve(panels)
    view = _view(data, kind, x)
    panel_names = _panel_names(data, view, chosen_panels if panels else None)
    free = [name for name in data.varying if name not in (*panel_names, *view.spanned)]
    if lines:
        line_names = [name for name in tables.apart(data, data.resolve(lines)) if name not in panel_names]
        pooled = varying_within(group(data.records, [*panel_names, *line_names, *view.spanned]).values(), free)
    else:
        line_names = _varying_within(data, free, [*panel_names, *view.spanned])
        pooled = []
    traces = _traces(data, view, panel_names, line_names)
    said = notes.of(data, of_curves=kind == "curves")
    if pooled:
        said.append(f"pooled over {', '.join(pooled)}")
    plot = Plot(
        kind=kind,
        panels=traces,
        panel_names=panel_names,
        line_names=line_names,
        task=data.task,
        coloured=_coloured(data, line_names, {line for panel in traces.values() for line in panel}),
        x_label=view.x_label,
        y_label=view.y_label,
        ticks=view.ticks,
        notes=said,
    )
    return draw(plot)


def _view(data: Dataset, kind: str, x: str | None) -> _View:
    if kind == "curves":
        return _View(partial(_learning_curve, data), _step_label(data), data.metric)
    if kind == "profile":
        trace = partial(_profile, data, scaled=_scaled(data))
        x_label = f"{data.score_name}, from a task's worst run (0) to its best (1)"
        return _View(trace, x_label, "share of runs at or above", spanned=_task(data))
    if not (x or swept(data)):
        raise HtsweepError("no parameter varies, so there is no sensitivity to show", "use --kind curves")
    name = data.resolve([x])[0] if x else swept(data)[0]
    places, ticks = _axis(list(group(data.records, [name])))
    trace = partial(_sensitivity, data, name=name, places=places)
    return _View(trace, name, data.score_name, spanned=[name], x_name=name, ticks=ticks)


def _step_label(data: Dataset) -> str:
    axes = sorted({found.source.axis for found in data.found.values()})
    return "step" if all(map(vocabulary.counts_steps, axes)) else " or ".join(axes)


def _panel_names(data: Dataset, view: _View, chosen: list[str] | None) -> list[str]:
    """Unless the user chose others, each task has a panel."""
    if chosen is None:
        return [name for name in _task(data) if name not in view.spanned]
    return [name for name in chosen if name != view.x_name]


def _varying_within(data: Dataset, names: list[str], fixed: list[str]) -> list[str]:
    """What only follows the `fixed` parameters, such as each task's number of steps, makes no line of its own."""
    varying: set[str] = set()
    for runs in group(data.records, fixed).values():
        varying.update(params.varying(record.params for record in runs))
    return [name for name in names if name in varying]


def _traces(data: Dataset, view: _View, panel_names: list[str], line_names: list[str]) -> dict[Key, dict[Key, Trace]]:
    panels = group(data.records, panel_names)
    if len(panels) > MAX_PANELS:
        raise HtsweepError(f"that would be {len(panels)} panels", "choose fewer with -w KEY=VALUE, or set --panel")
    traces: dict[Key, dict[Key, Trace]] = {panel: {} for panel in panels}
    for panel, records in panels.items():
        for line, runs in group(records, line_names).items():
            if trace := view.trace(runs):
                traces[panel][line] = trace
    return traces


def _axis(keys: list[Key]) -> tuple[dict[Key, float], Ticks]:
    """Where each of a parameter's values goes, and which of them are named on the axis."""
    values = [value for (value,) in keys]
    if not _numeric(values):
        places: dict[Key, float] = {key: index for index, key in enumerate(keys)}
        return places, Ticks("linear", list(places.values()), list(map(_tick_word, values)))
    wide = values[0] > 0 and values[-1] >= 10 * values[0]
    ticked = values
    if len(values) > 6:
        ticked = [values[round(third * (len(values) - 1) / 3)] for third in range(4)]
    return dict(zip(keys, values)), Ticks("log" if wide else "linear", ticked, list(map(_tick_word, ticked)))


def _tick_word(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else params.show(value)


def _coloured(data: Dataset, line_names: list[str], drawn: set[Key]) -> list[Key]:
    """All the lines if there are colours enough, else the best ones."""
    lines = {key: runs for key, runs in group(data.records, line_names).items() if key in drawn}
    scaled = _scaled(data)
    merit = {key: np.mean([scaled.get(record, 0) for record in runs if record.done]) for key, runs in lines.items()}
    best = sorted(lines, key=lambda key: -merit[key])[: len(COLOURS)]
    return [key for key in lines if key in best]
