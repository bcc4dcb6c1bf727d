"""Drawing and saving figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib.figure import Figure

from htsweep.analysis import notes, seed_roles
from htsweep.analysis.figures import kinds, render
from htsweep.analysis.figures.elements import Plot
from htsweep.analysis.figures.options import FigureOptions
from htsweep.config.project import Project
from htsweep.datasets.build import build_dataset, default_output_path, format_provenance, warn_of_unused_select_by
from htsweep.datasets.query import Name, Names, QueryOptions, split_options
from htsweep.datasets.sources import open_sources
from htsweep.engine.resolve_sweep import ProjectLike
from htsweep.model.constants import ROLE_CHOOSING, ROLE_CONFIRMING
from htsweep.model.errors import HtsweepError
from htsweep.model.values import as_string_list
from htsweep.staging import output_provenance
from htsweep.util.console import log
from htsweep.util.files import temporary_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


class PlotOptions(QueryOptions, total=False):
    """The keyword arguments of `plot`."""

    kind: str | None
    panel: Names
    line: Names
    x: Names
    y: Names
    smooth: int | None
    center: str | None
    band: str | None
    each_seed: bool
    logx: bool
    logy: bool
    xlim: Sequence[float | str | None] | None
    ylim: Sequence[float | str | None] | None
    size: str | Sequence[float] | None
    columns: int | None
    no_caption: bool


class DrawnFigure(NamedTuple):
    """A drawn figure, with the notes and provenance that go with it."""

    figure: Figure
    plot: Plot
    warnings: list[str]  # those of the plot's notes that are warnings
    metric_note: str  # how the metric was read
    default_path: Path
    provenance: str

    @property
    def caption(self) -> str:
        """The caption for a paper, without the warnings."""
        return replace(self.plot, notes=[note for note in self.plot.notes if note not in self.warnings]).caption


def plot(*sweeps: Names, ax: Any = None, output: Name | None = None, **options: Unpack[PlotOptions]) -> Figure:
    """Draw a figure of the results, as `htsweep plot` does.

    Args:
        *sweeps: Sweep names, files, bundles, folders of runs, or patterns of paths.
        ax: Your own matplotlib Axes to draw into, or a list with one for each panel.
        output: A .png, .pdf or .svg file to write.
        **options: The options of `table` that choose runs and scores, and the command's other flags: `kind`, `panel`,
            `line`, `x`, `y`, `smooth`, `center`, `band`, `each_seed`, `logx`, `logy`, `xlim`, `ylim`, `size`, `columns`
            and `no_caption`.

    Returns:
        The matplotlib Figure. Its attribute `caption` describes how the figure was made.

    Raises:
        HtsweepError: A sweep, the metric, an option or the suffix of `output` is not valid.
    """
    result = draw_figure(as_string_list(*sweeps), options, ax)
    if ax is not None or options.get("no_caption"):  # the figure then does not show its notes
        for note in result.plot.notes:
            log.warning(note)
    result.figure.caption = result.caption  # type: ignore[attr-defined]
    if output is not None:
        save_figure(result, Path(output), options.get("project"))
    return result.figure


def draw_figure(sweeps: Sequence[str], options: Mapping[str, Any], ax: Any = None) -> DrawnFigure:
    query, style = split_options(options, FigureOptions)
    if ax is not None and (style.size or style.columns):
        raise HtsweepError("`size` and `columns` do not apply to axes of your own", "leave them out")
    if style.kind != "curves":
        query = query.without_unfinished(f"--kind {style.kind}")
    shown_params = style.line and [*style.line, *style.panel, *style.x, *style.y]
    data = build_dataset(open_sources(sweeps, query), query, shown_params)
    warn_of_unused_select_by(data, query)
    data = seed_roles.keep_role(data, ROLE_CHOOSING if style.kind == "sensitivity" else ROLE_CONFIRMING)
    contents = kinds.build_plot(data, style)
    parts = data.by_metric().values()
    only_finished_curves = style.kind == "curves" and not any(part.unfinished_curves for part in parts)
    if only_finished_curves and all(len(steps) < 2 for part in parts for steps, _ in part.curves.values()):
        hint = "compare the values with `plot -x PARAM` or `table`"
        log.warning(f"each run has only one value, so there is no curve; {hint}")
    if ax is None:
        figure = render.draw_figure(contents, style.size, style.columns, not style.no_caption)
    else:
        figure = render.draw_into_axes(contents, ax)
    path = default_output_path(sweeps, query, data, f"{style.kind}.png")
    warnings = notes.join_notes({part.metric: notes.author_notes(part) for part in parts})
    metric_note = notes.format_read_line(*parts)
    return DrawnFigure(figure, contents, warnings, metric_note, path, format_provenance("plot", sweeps, options, data))


def save_figure(result: DrawnFigure, path: Path, project: ProjectLike = None) -> None:
    """Write the figure as PNG, PDF or SVG, depending on the path's suffix."""
    if (suffix := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise HtsweepError(f"cannot tell the format of {path}", "end the name in .png, .pdf or .svg")
    with temporary_path(path) as draft:
        draft.write_bytes(render.encode_figure(result.figure, suffix, provenance=result.provenance))
        draft.replace(path)
    output_provenance.record_file(Project.find(project), path)
