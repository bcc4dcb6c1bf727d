"""A pen for each line. A method keeps its own in every figure, whatever else is drawn beside it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb

from htsweep import params
from htsweep.config.wording import stands_for
from htsweep.results import methods
from htsweep.results.dataset import Dataset
from htsweep.results.figures.marks import GREY, Pen
from htsweep.results.ranking import Merit
from htsweep.results.runs import SWEEP, Key, Record
from htsweep.results.significance import Judge

# After Okabe and Ito, whose colours stay apart for colour-blind readers. Neighbours here differ in lightness too.
COLOURS = ("#0072b2", "#e69f00", "#000000", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800")
MARKERS = "os^DvPX*"
_ALIKE = 0.2  # the distance between two colours' red, green and blue, below which they pass for one

Lines = Mapping[Key, Sequence[Record]]


def pens(data: Dataset, names: Sequence[str], lines: Lines) -> dict[Key, Pen]:
    """`names` are the parameters that tell the lines apart. Beyond the palette's size, the worst lines are grey."""
    stated = _stated(data, names, lines)
    rest = [key for key in lines if key not in stated]
    coloured = {*stated, *_best(data, lines, rest, max(len(COLOURS) - len(stated), 0))}
    own, everyone = _identities(data, names, lines)
    unstated = [label for label in everyone if label not in data.wording.colours]
    free = [one for one in COLOURS if not any(_are_alike(one, other) for other in data.wording.colours.values())]
    found: dict[Key, Pen] = {}
    for key in sorted(coloured, key=lambda key: (everyone.index(own[key]), list(lines).index(key))):
        place = unstated.index(own[key]) if own[key] in unstated else 0
        taken = [*stated.values(), *(pen.colour for pen in found.values())]
        colour = stated.get(key) or _first_free([*_rotated(free, place), *COLOURS], taken)
        markers = _rotated(MARKERS, everyone.index(own[key]))
        found[key] = Pen(colour, _first_free(markers, [pen.marker for pen in found.values()]))
    return {key: found.get(key, GREY) for key in lines}


def _rotated(items: Sequence[str], place: int) -> list[str]:
    return [items[(place + index) % len(items)] for index in range(len(items))]


def _first_free(items: list[str], taken: list[str]) -> str:
    return next((item for item in items if item not in taken), items[0])


def _are_alike(one: str, other: str) -> bool:
    return math.dist(to_rgb(one), to_rgb(other)) < _ALIKE


def _value(record: Record, name: str) -> Any:
    return record.sweep if name == SWEEP and name not in record.params else record.params.get(name)


def _stated(data: Dataset, names: Sequence[str], lines: Lines) -> dict[Key, str]:
    """By a line's whole label; else by the label or value of a parameter in its name, or of one that is its alone."""
    wording = data.wording
    if not wording.colours:
        return {}
    others = [name for name in dict.fromkeys([*data.names, SWEEP]) if name not in data.tasks]
    own = {name: _own_values(name, lines) for name in others}
    found = {}
    for key in lines:
        values = [*zip(names, key), *((name, own[name][key]) for name in others if key in own[name])]
        called = [wording.words(names, key), *(one for pair in values for one in (wording.value(*pair), pair[1]))]
        colours = [colour for one in called for typed, colour in wording.colours.items() if stands_for(typed, one)]
        if colours:
            found[key] = colours[0]
    return found


def _own_values(name: str, lines: Lines) -> dict[Key, Any]:
    """Of each line that has a single value of the parameter, which no other line has."""
    values = {key: {_value(record, name) for record in runs} for key, runs in lines.items()}
    counts = Counter(value for held in values.values() for value in held)
    return {key: value for key, (value, *more) in values.items() if not more and counts[value] == 1}


def _best(data: Dataset, lines: Lines, keys: list[Key], count: int) -> list[Key]:
    if len(keys) <= count:
        return keys
    scaled = data.on_a_scale()
    judge = Judge(scaled, data.tasks)

    def merit(key: Key) -> Merit:
        runs = list(filter(judge.scores.__contains__, lines[key]))
        return judge.merit(runs, float(np.mean([judge.scores[one] for one in runs]))) if runs else Merit(False, 0, 0)

    return sorted(keys, key=merit, reverse=True)[:count]


def _identities(data: Dataset, names: Sequence[str], lines: Lines) -> tuple[dict[Key, str], list[str]]:
    """What each line is called, and all of its kind in the order in which they take colours, drawn here or not."""
    wording, whole = data.wording, replace(data, records=data.unfiltered or data.records)
    by = list(names) or _singling_out(data, whole) or [SWEEP]

    def called(record: Record) -> str:
        return wording.words(by, [_value(record, name) for name in by])

    own = {key: called(runs[0]) for key, runs in lines.items()}
    everyone = list(wording.listed(by[0]).values()) if len(by) == 1 else []
    if by != [SWEEP] or not everyone:  # else the sweeps have labels, their own or their methods'
        labels, listed = _labelled_methods(data, lines)
        if labels or by == [SWEEP]:
            own, everyone = own | labels, listed + everyone
    if by == [SWEEP]:
        everyone += [params.show(wording.value(SWEEP, sweep)) for sweep in wording.sweeps]
    firsts = [runs[0] for runs in whole.grouped(whole.records, by).values()]
    everyone += map(called, sorted(firsts, key=lambda record: record.published))
    return own, list(dict.fromkeys(everyone))


def _singling_out(data: Dataset, whole: Dataset) -> list[str]:
    """The parameters that tell its one method from the others of the whole."""
    return [name for name in methods.parameters(whole) if len(data.values(name)) == 1 and name not in data.tuned]


def _labelled_methods(data: Dataset, lines: Lines) -> tuple[dict[Key, str], list[str]]:
    """The label of each line that is one labelled method, whatever else its name holds; and all such labels."""
    wording = data.wording
    named = [name for name in data.names if methods.is_a_name(data, name) and wording.listed(name)]
    if not named:
        return {}, []
    name = min(named, key=lambda name: name == SWEEP)
    listed = {key: one for key, one in _own_values(name, lines).items() if wording.position(name, one) < math.inf}
    return {key: wording.value(name, one) for key, one in listed.items()}, list(wording.listed(name).values())
