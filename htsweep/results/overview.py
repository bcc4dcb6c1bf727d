"""Choose the figures and tables that `htsweep report` shows for a dataset."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from htsweep.errors import HtsweepError
from htsweep.names import CHOOSING, CONFIRMING
from htsweep.results import league, methods, paper_tables, seed_roles, tables
from htsweep.results.dataset import Dataset
from htsweep.results.figures import canvas, kinds, layout, sensitivity
from htsweep.results.figures.look import Look
from htsweep.results.figures.plot import Plot
from htsweep.results.runs import SWEEP, group
from htsweep.results.significance import MAX_METHODS
from htsweep.results.table import Table

_NARROW = 3.8  # inches; at this width, text has about its nominal size on a phone
_FEW = 8  # the most methods that are compared pair by pair


@dataclass
class Picture:
    """A figure of the report. Each form is a PNG in base64, and is drawn only if the template uses it."""

    kind: str
    plot: Plot

    @cached_property
    def png(self) -> str:
        return self._drawn()

    @cached_property
    def wide(self) -> str:
        return self._drawn(caption=False)

    @cached_property
    def narrow(self) -> str:
        return self._drawn(size=(_NARROW, 0), caption=False)

    def _drawn(self, **options: Any) -> str:
        return base64.b64encode(canvas.render(layout.draw(self.plot, **options), "png", dpi=180)).decode()


@dataclass
class Overview:
    scores: Table | None = None  # a row for each configuration
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def attempt(self, make: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `[make(*arguments)]`, or note the error and return `[]`, so that a failed sweep has a report."""
        try:
            return [make(*arguments)]
        except HtsweepError as error:
            self.problems = list(dict.fromkeys([*self.problems, f"{error}: {error.hint}"]))
            return []


def of(data: Dataset, options: Look) -> Overview:
    """Return the figures and tables that suit the dataset. The options apply to the learning curves."""
    contents = Overview()
    contents.scores = next(iter(contents.attempt(tables.by_configuration, data)), None)
    if not contents.scores:
        return contents
    tried, data = seed_roles.only(data, CHOOSING), seed_roles.only(data, CONFIRMING)
    names = methods.parameters(data)
    count = len(group(data.records, names))
    has_tasks = len(group(data.records, data.tasks)) > 1
    scaled = data.on_a_scale()
    for subset, figure_options in _figures(data, scaled, tried, options, count, has_tasks):
        contents.pictures += [
            Picture(figure_options.kind, plot) for plot in contents.attempt(kinds.plot, subset, figure_options)
        ]
    if has_tasks and count > 1:
        contents.tables += contents.attempt(paper_tables.aggregated, scaled)
        contents.tables += contents.attempt(paper_tables.pivoted, data, names if count <= _FEW else data.tasks)
    if 1 < count <= _FEW:
        contents.tables += contents.attempt(league.compare, data, league.methods_of(data, names), names)
    return contents


def _figures(
    data: Dataset, scaled: Dataset, tried: Dataset, options: Look, count: int, has_tasks: bool
) -> Iterator[tuple[Dataset, Look]]:
    """Yield the data and options of each figure. `tried` has all configurations; `data` may have only winners."""
    yield data, options
    if has_tasks and 1 < count <= MAX_METHODS:
        yield scaled, Look("aggregate")
        yield scaled, replace(options, kind="efficiency", each_seed=False, ylim=(), logy=False)
    if has_tasks and 1 < count <= _FEW:
        yield data, Look("improvement")
    if sensitivity.swept(tried) not in ([], [SWEEP]):
        yield tried, Look("sensitivity")
    if count > 1:
        yield scaled, Look("profile")
