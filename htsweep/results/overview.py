"""The figures and tables that suit a dataset, for a reader who has not said which."""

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

_NARROW = 3.8  # inches, at which type has about its own size on a phone
_FEW = 8  # methods, up to which each is set against each


@dataclass
class Picture:
    """Each of its forms is a PNG in base64, and is drawn only if the page uses it."""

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
        """As much as can be made: a report on a sweep that failed is still of use."""
        try:
            return [make(*arguments)]
        except HtsweepError as problem:
            self.problems = list(dict.fromkeys([*self.problems, f"{problem}: {problem.hint}"]))
            return []


def of(data: Dataset, look: Look) -> Overview:
    """`look` is that of the curves."""
    found = Overview()
    found.scores = next(iter(found.attempt(tables.by_configuration, data)), None)
    if not found.scores:
        return found
    tried, data = seed_roles.only(data, CHOOSING), seed_roles.only(data, CONFIRMING)
    names = methods.parameters(data)
    count = len(group(data.records, names))
    has_tasks = len(group(data.records, data.tasks)) > 1
    scaled = data.on_a_scale()
    for own, kind in _figures(data, scaled, tried, look, count, has_tasks):
        found.pictures += [Picture(kind.kind, plot) for plot in found.attempt(kinds.plot, own, kind)]
    if has_tasks and count > 1:
        found.tables += found.attempt(paper_tables.aggregated, scaled)
        found.tables += found.attempt(paper_tables.pivoted, data, names if count <= _FEW else data.tasks)
    if 1 < count <= _FEW:
        found.tables += found.attempt(league.compare, data, league.methods_of(data, names), names)
    return found


def _figures(
    data: Dataset, scaled: Dataset, tried: Dataset, look: Look, count: int, has_tasks: bool
) -> Iterator[tuple[Dataset, Look]]:
    """`tried` has every setting, where `data` may have only the winners of a race."""
    yield data, look
    if has_tasks and 1 < count <= MAX_METHODS:
        yield scaled, Look("aggregate")
        yield scaled, replace(look, kind="efficiency", each_seed=False, ylim=(), logy=False)
    if has_tasks and 1 < count <= _FEW:
        yield data, Look("improvement")
    if sensitivity.swept(tried) not in ([], [SWEEP]):
        yield tried, Look("sensitivity")
    if count > 1:
        yield scaled, Look("profile")
