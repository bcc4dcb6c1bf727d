"""Drawing and saving figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib.figure import Figure

from htsweep.config.project import Project
from htsweep.engine.query import Name, Names, QueryOptions, split
from htsweep.engine.resolve import Where
from htsweep.engine.selection import destination, presented, provenance, warn_if_nothing_is_selected
from htsweep.errors import HtsweepError
from htsweep.files import drafting
from htsweep.names import CHOOSING, CONFIRMING
from htsweep.progress import log
from htsweep.results import notes, seed_roles
from htsweep.results.figures import canvas, kinds, layout
from htsweep.results.figures.look import Look
from htsweep.results.figures.plot import Plot
from htsweep.staging import written
from htsweep.values import texts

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


class Drawn(NamedTuple):
    """A drawn figure, with the notes and provenance that go with it."""

    figure: Figure
    plot: Plot
    doubts: list[str]  # those of the plot's notes that are warnings
    reading: str  # how the metric was read
    usual_path: Path
    provenance: str

    @property
    def caption(self) -> str:
        """The caption for a paper, without the warnings."""
        return replace(self.plot, notes=[note for note in self.plot.notes if note not in self.doubts]).caption


def plot(*sweeps: Names, ax: Any = None, output: Name | None = None, **options: Unpack[PlotOptions]) -> Figure:
    """Draw a figure of the results, as `htsweep plot` does.

    Args:
        *sweeps: Sweep names, files or bundles.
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
    result = drawn(texts(*sweeps), options, ax)
    if ax is not None or options.get("no_caption"):  # the figure then does not show its notes
        for note in result.plot.notes:
            log.warning(note)
    result.figure.caption = result.caption  # type: ignore[attr-defined]
    if output is not None:
        save(result, Path(output), options.get("project"))
    return result.figure


def drawn(sweeps: Sequence[str], options: Mapping[str, Any], ax: Any = None) -> Drawn:
    """Load the runs and draw the figure."""
    query, style = split(options, Look)
    if ax is not None and (style.size or style.columns):
        raise HtsweepError("`size` and `columns` do not apply to axes of your own", "leave them out")
    if style.kind != "curves":
        query = query.of_scores_alone(f"--kind {style.kind}")
    data = presented(sweeps, query, style.line and [*style.line, *style.panel, *style.x, *style.y])
    warn_if_nothing_is_selected(data, query)
    data = seed_roles.only(data, CHOOSING if style.kind == "sensitivity" else CONFIRMING)
    contents = kinds.plot(data, style)
    if style.kind == "curves" and not data.unfinished and all(len(steps) < 2 for steps, _ in data.curves.values()):
        log.warning(
            "each run has only one value, so there is no curve; compare the values with `plot -x PARAM` or `table`"
        )
    if ax is None:
        figure = layout.draw(contents, style.size, style.columns, not style.no_caption)
    else:
        figure = layout.draw_into(contents, ax)
    path = destination(sweeps, query, data, f"{style.kind}.png")
    return Drawn(
        figure, contents, notes.doubts(data), notes.reading(data), path, provenance("plot", sweeps, options, data)
    )


def save(result: Drawn, path: Path, project: Where = None) -> None:
    """Write the figure as PNG, PDF or SVG, depending on the path's suffix."""
    if (suffix := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise HtsweepError(f"cannot tell the format of {path}", "end the name in .png, .pdf or .svg")
    with drafting(path) as draft:
        draft.write_bytes(canvas.render(result.figure, suffix, provenance=result.provenance))
        draft.replace(path)
    written.record(Project.find(project), path)
