"""Choose a colour and a marker for each line.

A colour comes from the `colors` setting, or else from the line's position: first the values under `labels`, then the
other values in the named sweeps, then baselines. Filters do not change positions, so they change no colour.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures.elements import GREY, Pen
from htsweep.analysis.methods_and_tasks import guess_method_params, is_method_name
from htsweep.analysis.ranking import RankKey
from htsweep.analysis.run_result import SWEEP, GroupKey, RunResult
from htsweep.analysis.stats.significance import SignificanceTester
from htsweep.config.analysis_settings import matches_value

# Okabe and Ito's palette for colour-blind readers, ordered so that neighbours also differ in lightness.
COLOURS = ("#0072b2", "#e69f00", "#000000", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800")
MARKERS = "os^DvPX*"
_MIN_COLOUR_DISTANCE = 0.2  # two colours look alike if their distance in RGB is less than this

Lines = Mapping[GroupKey, Sequence[RunResult]]


def choose_pens(data: Dataset, names: Sequence[str], lines: Lines) -> dict[GroupKey, Pen]:
    """Return a pen for each line. `names` tell the lines apart. If the palette runs out, the worst lines are grey."""
    drawn = lines
    if data.shown:  # a line has the same pen for all metrics, even if it lacks one
        lines = data.group_for_display(data.runs, names)
    stated = _configured_colours(data, names, lines)
    rest = [key for key in lines if key not in stated]
    coloured = {*stated, *_best_lines(data, names, lines, rest, max(len(COLOURS) - len(stated), 0))}
    labels, order = _palette_order(data, names, lines)
    unstated = [label for label in order if label not in data.display_names.colours]
    configured = data.display_names.colours.values()
    free = [colour for colour in COLOURS if not any(_are_alike(colour, used) for used in configured)]
    chosen: dict[GroupKey, Pen] = {}
    for key in sorted((key for key in lines if key in coloured), key=lambda key: order.index(labels[key])):
        place = unstated.index(labels[key]) if labels[key] in unstated else 0
        taken = [*stated.values(), *(pen.colour for pen in chosen.values())]
        colour = stated.get(key) or _first_free([*_rotate(free, place), *COLOURS], taken)
        markers = _rotate(MARKERS, order.index(labels[key]))
        chosen[key] = Pen(colour, _first_free(markers, [pen.marker for pen in chosen.values()]))
    return {key: chosen.get(key, GREY) for key in drawn}


def _rotate(items: Sequence[str], place: int) -> list[str]:
    return [items[(place + index) % len(items)] for index in range(len(items))]


def _first_free(items: list[str], taken: list[str]) -> str:
    return next((item for item in items if item not in taken), items[0])


def _are_alike(colour: str, other: str) -> bool:
    return math.dist(to_rgb(colour), to_rgb(other)) < _MIN_COLOUR_DISTANCE


def _param_value(run: RunResult, name: str) -> Any:
    return run.sweep if name == SWEEP and name not in run.params else run.params.get(name)


def _configured_colours(data: Dataset, names: Sequence[str], lines: Lines) -> dict[GroupKey, str]:
    """Return the colours that `colors` sets: by a line's label, or by the label or value of one of its parameters."""
    display_names = data.display_names
    if not display_names.colours:
        return {}
    others = [name for name in dict.fromkeys([*data.param_names, SWEEP]) if name not in data.task_params]
    unique = {name: _unique_values(name, lines) for name in others}
    chosen = {}
    for key in lines:
        values = [*zip(names, key), *((name, unique[name][key]) for name in others if key in unique[name])]
        spellings = [display_names.join_labels(names, key)]
        for name, value in values:
            spellings += [display_names.value_label(name, value), value]
        configured = display_names.colours.items()
        if colours := [colour for text in spellings for typed, colour in configured if matches_value(typed, text)]:
            chosen[key] = colours[0]
    return chosen


def _unique_values(name: str, lines: Lines) -> dict[GroupKey, Any]:
    """Return the parameter's value for each line that has only one value, which no other line has."""
    values = {key: {_param_value(run, name) for run in runs} for key, runs in lines.items()}
    counts = Counter(value for line_values in values.values() for value in line_values)
    return {key: value for key, (value, *more) in values.items() if not more and counts[value] == 1}


def _best_lines(data: Dataset, names: Sequence[str], lines: Lines, keys: list[GroupKey], count: int) -> list[GroupKey]:
    """Return the `count` lines with the best normalised scores: in the main metric, or on a tie in all."""
    if len(keys) <= count:
        return keys
    merits = data.shown.line_merits.setdefault((*names, None, *keys), {}) if data.shown else {}
    if not merits:
        wanted = data.shown.wanted[: None if data.shown.tie else 1] if data.shown else []
        judges = [data.for_metric(metric) for metric in wanted] or [data]
        testers = [SignificanceTester(judge.normalize(), data.task_params) for judge in judges]
        for key in keys:
            merits[key] = tuple(np.mean([_rank_line(tester, lines[key]) for tester in testers], axis=0))
    return sorted(keys, key=merits.__getitem__, reverse=True)[:count]


def _rank_line(tester: SignificanceTester, line: Sequence[RunResult]) -> RankKey:
    if not (runs := tester.scored(line)):
        return RankKey(False, 0, 0)
    return tester.rank_key(runs, float(np.mean([tester.scores[run] for run in runs])))


def _palette_order(data: Dataset, names: Sequence[str], lines: Lines) -> tuple[dict[GroupKey, str], list[str]]:
    """Return each line's label, and the labels of all lines, drawn or filtered out, in the order of the palette."""
    display_names, unfiltered = data.display_names, replace(data, runs=data.unfiltered or data.runs)
    labelled = [name for name in data.param_names if is_method_name(data, name) and display_names.value_labels(name)]
    by = [name for name in labelled if len(_unique_values(name, lines)) == len(lines)][:1] or list(names)
    if not by:  # a single line is told apart from the lines that were filtered out, or else from other sweeps
        by = [name for name in guess_method_params(unfiltered) if name not in data.tuned_params] or [SWEEP]

    def label(run: RunResult) -> str:
        return display_names.join_labels(by, [_param_value(run, name) for name in by])

    examples = [runs[0] for runs in unfiltered.group_for_display(unfiltered.runs, by).values()]
    order = list(display_names.value_labels(by[0]).values()) if len(by) == 1 else []
    order += map(label, sorted(examples, key=lambda run: run.is_baseline))
    return {key: label(runs[0]) for key, runs in lines.items()}, list(dict.fromkeys(order))
