"""The curves of a run as analysis sees them, and where each came from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from htsweep.worker.metrics.name_heuristics import ROW as ROW

Array = Any  # numpy's own array type needs parameters that differ between the versions we support
Curve = tuple[Array, Array]  # increasing steps, and values


class CurveSource(NamedTuple):
    """Where one curve came from, and how it was read."""

    file: str  # with a star where the names of joined files differ
    column: str
    axis: str
    notes: tuple[str, ...]
    location: str  # what its file calls it, if that is not `column`
    role: str  # as `name_heuristics.guess_roles` returns it
    is_minor: bool  # whether it is a summary, or a part, of another curve
    window: int  # how many of its last points make a score, if they are episodes of training
    single: bool  # whether it has one value
    episodic: bool  # whether its points may be the episodes of one evaluation
    in_file: bool  # whether it is from the file that the user named; true if none was named
    over_step: bool  # whether its axis is the step that the user named; true if none was named


class RunMetrics(NamedTuple):
    """All the curves of one run. Its lists and arrays may be shared with other runs, and so must not be changed."""

    sources: list[CurveSource]
    skipped: list[str]  # a message for each file, or part of one, that could not be read
    curve: Callable[[int], Curve]  # returns the curve of one of `sources`, by its index


NO_METRICS = RunMetrics([], [], list[Curve]().__getitem__)
