"""What each kind of plot shows: its panels, its lines and their numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import statistics, tables
from htsweep.results.dataset import Dataset, Key, Record, group
from htsweep.results.drawing import COLOURS, Trace, draw

POINTS, MAX_PANELS = 200, 64


def _learning_curve(data: Dataset, records: list[Record]) -> Trace | None:
    """Each run is interpolated onto shared steps, within its own span only."""
    runs = [record for record in records if record in data.curves]
    if not runs:
        return None
    steps = np.unique(np.concatenate([data.curves[record][0] for record in runs]))
    steps = steps if len(steps) <= POINTS else np.linspace(steps[0], steps[-1], POINTS)
    layers = list(group(runs, data.varying).values())
    values = np.array([np.interp(steps, *data.curves[r], left=np.nan, right=np.nan) for one in layers for r in one])
    layer = np.array([index for index, one in enumerate(layers) for _ in one])
    present, estimate = np.isfinite(values), np.full((3, len(steps)), np.nan)
    patterns, pattern_of = np.unique(present, axis=1, return_inverse=True)
    for index, rows in enumerate(patterns.T):
        if rows.any():
            columns = pattern_of.reshape(-1) == index
            strata = [values[rows & (layer == one)][:, columns] for one in np.unique(layer[rows])]
            estimate[:, columns] = statistics.estimate(strata, statistics.mean)
    return Trace(steps, estimate, present.sum(axis=0))


def _sensitivity(data: Dataset, records: list[Record], name: str, places: dict[Key, float]) -> Trace | None:
    scores = {key: found for key, runs in group(records, [name]).items() if (found := tables.strata(data, runs))}
    estimates = [statistics.estimate(found, statistics.mean) for found in scores.values()]
    seeds = [sum(map(len, found)) for found in scores.values()]
    return Trace(np.array([places[key] for key in scores]), np.array(estimates).T, np.array(seeds)) if scores else None


def _profile(data: Dataset, records: list[Record], scaled: dict[Record, float]) -> Trace | None:
    thresholds = np.linspace(0, 1, 101)
    layers = group([record for record in records if record in scaled], data.varying).values()
    strata = [np.sort([scaled[record] for record in runs])[:, None] >= thresholds - 1e-9 for runs in layers]
    if not strata:
        return None
    return Trace(
        thresholds, np.array(statistics.estimate(strata, statistics.mean)), np.full(101, sum(map(len, strata)))
    )


def _scaled(data: Dataset) -> dict[Record, float]:
    """Each score between the worst run (0) and the best (1) of its task."""
    scaled: dict[Record, float] = {}
    for runs in group(data.scores, [data.task] if data.task else []).values():
        values = np.array([data.scores[record] for record in runs]) * (-1 if data.lower else 1)
        scaled.update(zip(runs, (values - values.min()) / np.ptp(values) if np.ptp(values) else np.ones(len(runs))))
    return scaled


def swept(data: Dataset) -> list[str]:
    """The parameters that a sensitivity plot could show, the likeliest first."""
    names = [name for name in data.varying if name not in (data.task, "side")]
    values = {name: {record.params.get(name) for record in data.records} for name in names}
    return sorted(names, key=lambda n: (not all(type(v) in (int, float) for v in values[n]), -len(values[n])))


def figure(
    data: Dataset, kind: str = "curves", *, panels: Sequence[str] = (), lines: Sequence[str] = (), x: str | None = None
) -> Figure:
    guessed = [data.task] if data.task and kind != "profile" else []
    panel_names, taken = data.resolve(panels) if panels else guessed, []
    trace: Callable[[list[Record]], Trace | None]
    axis: dict[str, Any] = {}
    if kind == "curves":
        trace, labels = lambda records: _learning_curve(data, records), ("step", data.metric)
    elif kind == "profile":
        scaled, taken = _scaled(data), [data.task]
        trace = lambda records: _profile(data, records, scaled)  # noqa: E731
        labels = (f"{data.score_name}, from a task's worst run (0) to its best (1)", "share of runs at or above")
    else:
        if not (x or swept(data)):
            raise HtsweepError("no parameter varies, so there is no sensitivity to show", "use --kind curves")
        name = data.resolve([x])[0] if x else swept(data)[0]
        places, axis = _axis(list(group(data.records, [name])))
        trace, labels, taken = (
            lambda records: _sensitivity(data, records, name, places),
            (name, data.score_name),
            [name],
        )
        panel_names = [other for other in panel_names if other != name]
    free = [name for name in data.varying if name not in (*panel_names, *taken)]
    if not lines:  # what only follows the panel, such as each task's number of steps, makes no line of its own
        within = [
            params.varying(r.params for r in runs)
            for runs in group(data.records, [*panel_names, *filter(None, taken)]).values()
        ]
        free = [name for name in free if any(name in names for names in within)]
    line_names = (
        [name for name in tables.apart(data, data.resolve(lines)) if name not in panel_names] if lines else free
    )
    grid = group(data.records, panel_names)
    if len(grid) > MAX_PANELS:
        raise HtsweepError(f"that would be {len(grid)} panels", "choose fewer with -w KEY=VALUE, or set --panel")
    traces = {
        panel: {line: found for line, runs in group(records, line_names).items() if (found := trace(runs))}
        for panel, records in grid.items()
    }
    notes = data.notes(of_curves=kind == "curves")
    notes += [f"pooled over {', '.join(pooled)}"] if (pooled := [n for n in free if n not in line_names]) else []
    coloured = _coloured(data, line_names, {line for panel in traces.values() for line in panel})
    return draw(data, kind, traces, coloured, (panel_names, line_names), labels, axis, notes)


def _axis(keys: list[Key]) -> tuple[dict[Key, float], dict[str, Any]]:
    """Where each of a parameter's values goes, and the axis's settings."""
    numeric = all(type(value) in (int, float) for (value,) in keys)
    places = {key: key[0] if numeric else index for index, key in enumerate(keys)}
    wide = numeric and keys[0][0] > 0 and keys[-1][0] >= 10 * keys[0][0]
    ticked = keys if len(keys) <= 6 or not numeric else [keys[round(n * (len(keys) - 1) / 3)] for n in range(4)]
    words = [f"{value:.3g}" if isinstance(value, float) else params.show(value) for (value,) in ticked]
    return places, {"scale": "log" if wide else "linear", "ticks": [places[key] for key in ticked], "words": words}


def _coloured(data: Dataset, line_names: list[str], drawn: set[Key]) -> list[Key]:
    """All the lines if there are colours enough, else the best ones."""
    lines = {key: runs for key, runs in group(data.records, line_names).items() if key in drawn}
    scaled = _scaled(data)
    merit = {key: np.mean([scaled.get(record, 0) for record in runs if record.done]) for key, runs in lines.items()}
    best = sorted(lines, key=lambda key: -merit[key])[: len(COLOURS)]
    return [key for key in lines if key in best]
