"""Choose the figures and tables that `htsweep report` shows for a dataset."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from htsweep.analysis import methods_and_tasks, seed_roles
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures import kinds, render, sensitivity
from htsweep.analysis.figures.elements import Plot
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.run_result import SWEEP, group_by
from htsweep.analysis.stats.significance import MAX_METHODS
from htsweep.analysis.tables import comparison, paper, summary
from htsweep.analysis.tables.several_metrics import tabulate
from htsweep.analysis.tables.table import Table
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING
from htsweep.model.errors import HtsweepError

_PHONE_WIDTH = 3.8  # inches; at this width, text has about its nominal size on a phone
_MAX_PAIRWISE = 8  # the most methods that are compared pair by pair
_MAX_DETAILED_METRICS = 6  # with more metrics, a report has only their curves and the tables of scores


@dataclass
class ReportFigure:
    """A figure of the report. Each form is a PNG in base64, and is drawn only if the template uses it."""

    kind: str
    plot: Plot

    @cached_property
    def png(self) -> str:
        return self._render()

    @cached_property
    def wide(self) -> str:
        return self._render(caption=False)

    @cached_property
    def narrow(self) -> str:
        return self._render(size=(_PHONE_WIDTH, 0), caption=False)

    def _render(self, **options: Any) -> str:
        return base64.b64encode(render.encode_figure(render.draw_figure(self.plot, **options), "png", dpi=180)).decode()


@dataclass
class ReportContents:
    scores: Table | None = None  # a row for each configuration
    tables: list[Table] = field(default_factory=list)
    figures: list[ReportFigure] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def try_to_make(self, make: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `[make(*arguments)]`, or note the error and return `[]`, so that a failed sweep has a report."""
        try:
            return [make(*arguments)]
        except HtsweepError as error:
            self.problems = list(dict.fromkeys([*self.problems, f"{error}: {error.hint}"]))
            return []


def build_contents(data: Dataset, options: FigureOptions) -> ReportContents:
    """Return the figures and tables that suit the dataset. The options apply to the learning curves."""
    contents = ReportContents()
    contents.scores = next(iter(contents.try_to_make(tabulate, data, summary.configuration_table)), None)
    if not contents.scores:
        return contents
    tried, data = seed_roles.keep_role(data, ROLE_CHOOSING), seed_roles.keep_role(data, ROLE_CONFIRMING)
    names = methods_and_tasks.guess_method_params(data)
    count = len(group_by(data.runs, names))
    has_tasks = len(group_by(data.runs, data.task_params)) > 1
    scaled = data.normalize()
    parts = list(data.by_metric().values())
    has_few_metrics = len(parts) <= _MAX_DETAILED_METRICS
    figures = list(_choose_figures(data, scaled, tried, options, count, has_tasks))
    for subset, figure_options in figures if has_few_metrics else figures[:1]:
        plots = contents.try_to_make(kinds.build_plot, subset, figure_options)
        contents.figures += [ReportFigure(figure_options.kind, plot) for plot in plots]
    if has_tasks and count > 1:
        columns = names if count <= _MAX_PAIRWISE else data.task_params
        contents.tables += contents.try_to_make(tabulate, scaled, paper.aggregate_table)
        contents.tables += contents.try_to_make(tabulate, data, lambda part: paper.pivot_table(part, columns))
    for part in parts if has_few_metrics and 1 < count <= _MAX_PAIRWISE else ():
        methods = comparison.list_methods(part, names)
        contents.tables += contents.try_to_make(comparison.comparison_table, part, methods, names)
    return contents


def _choose_figures(
    data: Dataset, scaled: Dataset, tried: Dataset, options: FigureOptions, count: int, has_tasks: bool
) -> Iterator[tuple[Dataset, FigureOptions]]:
    """Yield the data and options of each figure. `tried` has all configurations; `data` may have only winners."""
    yield data, options
    if has_tasks and 1 < count <= MAX_METHODS:
        yield scaled, FigureOptions("aggregate")
        yield scaled, replace(options, kind="efficiency", each_seed=False, ylim=(), logy=False)
    if has_tasks and 1 < count <= _MAX_PAIRWISE:
        yield data, FigureOptions("improvement")
    if sensitivity.swept_params(tried) not in ([], [SWEEP]):
        yield tried, FigureOptions("sensitivity")
    if count > 1:
        yield scaled, FigureOptions("profile")
