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

from htsweep.config.wording import stands_for
from htsweep.results import methods
from htsweep.results.dataset import Dataset
from htsweep.results.figures.marks import GREY, Pen
from htsweep.results.ranking import Merit
from htsweep.results.runs import SWEEP, Key, Record
from htsweep.results.significance import Judge

# Okabe and Ito's palette for colour-blind readers, ordered so that neighbours also differ in lightness.
COLOURS = ("#0072b2", "#e69f00", "#000000", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800")
MARKERS = "os^DvPX*"
_ALIKE = 0.2  # two colours look alike if their distance in RGB is less than this

Lines = Mapping[Key, Sequence[Record]]


def pens(data: Dataset, names: Sequence[str], lines: Lines) -> dict[Key, Pen]:
    """Return a pen for each line. `names` tell the lines apart. If the palette runs out, the worst lines are grey."""
    stated = _stated(data, names, lines)
    rest = [key for key in lines if key not in stated]
    coloured = {*stated, *_best(data, lines, rest, max(len(COLOURS) - len(stated), 0))}
    labels, order = _identities(data, names, lines)
    unstated = [label for label in order if label not in data.wording.colours]
    free = [colour for colour in COLOURS if not any(_are_alike(colour, used) for used in data.wording.colours.values())]
    chosen: dict[Key, Pen] = {}
    for key in sorted((key for key in lines if key in coloured), key=lambda key: order.index(labels[key])):
        place = unstated.index(labels[key]) if labels[key] in unstated else 0
        taken = [*stated.values(), *(pen.colour for pen in chosen.values())]
        colour = stated.get(key) or _first_free([*_rotated(free, place), *COLOURS], taken)
        markers = _rotated(MARKERS, order.index(labels[key]))
        chosen[key] = Pen(colour, _first_free(markers, [pen.marker for pen in chosen.values()]))
    return {key: chosen.get(key, GREY) for key in lines}


def _rotated(items: Sequence[str], place: int) -> list[str]:
    return [items[(place + index) % len(items)] for index in range(len(items))]


def _first_free(items: list[str], taken: list[str]) -> str:
    return next((item for item in items if item not in taken), items[0])


def _are_alike(colour: str, other: str) -> bool:
    return math.dist(to_rgb(colour), to_rgb(other)) < _ALIKE


def _value(run: Record, name: str) -> Any:
    return run.sweep if name == SWEEP and name not in run.params else run.params.get(name)


def _stated(data: Dataset, names: Sequence[str], lines: Lines) -> dict[Key, str]:
    """Return the colours that `colors` sets: by a line's label, or by the label or value of one of its parameters."""
    display_names = data.wording
    if not display_names.colours:
        return {}
    others = [name for name in dict.fromkeys([*data.names, SWEEP]) if name not in data.tasks]
    unique = {name: _own_values(name, lines) for name in others}
    chosen = {}
    for key in lines:
        values = [*zip(names, key), *((name, unique[name][key]) for name in others if key in unique[name])]
        spellings = [
            display_names.words(names, key),
            *(spelling for pair in values for spelling in (display_names.value(*pair), pair[1])),
        ]
        colours = [
            colour
            for spelling in spellings
            for typed, colour in display_names.colours.items()
            if stands_for(typed, spelling)
        ]
        if colours:
            chosen[key] = colours[0]
    return chosen


def _own_values(name: str, lines: Lines) -> dict[Key, Any]:
    """Return the parameter's value for each line that has only one value, which no other line has."""
    values = {key: {_value(run, name) for run in runs} for key, runs in lines.items()}
    counts = Counter(value for line_values in values.values() for value in line_values)
    return {key: value for key, (value, *more) in values.items() if not more and counts[value] == 1}


def _best(data: Dataset, lines: Lines, keys: list[Key], count: int) -> list[Key]:
    """Return the `count` lines with the best normalised scores."""
    if len(keys) <= count:
        return keys
    scaled = data.on_a_scale()
    tester = Judge(scaled, data.tasks)

    def merit(key: Key) -> Merit:
        runs = list(filter(tester.scores.__contains__, lines[key]))
        return tester.merit(runs, float(np.mean([tester.scores[run] for run in runs]))) if runs else Merit(False, 0, 0)

    return sorted(keys, key=merit, reverse=True)[:count]


def _identities(data: Dataset, names: Sequence[str], lines: Lines) -> tuple[dict[Key, str], list[str]]:
    """Return each line's label, and the labels of all lines, drawn or filtered out, in the order of the palette."""
    display_names, unfiltered = data.wording, replace(data, records=data.unfiltered or data.records)
    labelled = [name for name in data.names if methods.is_a_name(data, name) and display_names.listed(name)]
    by = [name for name in labelled if len(_own_values(name, lines)) == len(lines)][:1] or list(names)
    if not by:  # a single line is told apart from the lines that were filtered out, or else from other sweeps
        by = [name for name in methods.parameters(unfiltered) if name not in data.tuned] or [SWEEP]

    def label(run: Record) -> str:
        return display_names.words(by, [_value(run, name) for name in by])

    examples = [runs[0] for runs in unfiltered.grouped(unfiltered.records, by).values()]
    order = list(display_names.listed(by[0]).values()) if len(by) == 1 else []
    order += map(label, sorted(examples, key=lambda run: run.published))
    return {key: label(runs[0]) for key, runs in lines.items()}, list(dict.fromkeys(order))
