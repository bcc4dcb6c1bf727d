"""Figures."""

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
    figure: Figure
    plot: Plot
    doubts: list[str]  # among the plot's notes
    reading: str
    usual_path: Path
    provenance: str

    @property
    def caption(self) -> str:
        """For a paper."""
        return replace(self.plot, notes=[note for note in self.plot.notes if note not in self.doubts]).caption


def plot(*sweeps: Names, ax: Any = None, output: Name | None = None, **options: Unpack[PlotOptions]) -> Figure:
    """What `htsweep plot` draws. Each flag is a keyword. The figure's `caption` has the words of its method.

    `ax` is a pair of axes of your own, or a list with one for each panel.
    """
    found = drawn(texts(*sweeps), options, ax)
    if ax is not None or options.get("no_caption"):  # then nothing else would show them
        for note in found.plot.notes:
            log.warning(note)
    found.figure.caption = found.caption  # type: ignore[attr-defined]
    if output is not None:
        save(found, Path(output), options.get("project"))
    return found.figure


def drawn(sweeps: Sequence[str], options: Mapping[str, Any], ax: Any = None) -> Drawn:
    query, look = split(options, Look)
    if ax is not None and (look.size or look.columns):
        raise HtsweepError("`size` and `columns` do not apply to axes of your own", "leave them out")
    if look.kind != "curves":
        query = query.of_scores_alone(f"--kind {look.kind}")
    data = presented(sweeps, query, look.line and [*look.line, *look.panel, *look.x, *look.y])
    warn_if_nothing_is_selected(data, query)
    data = seed_roles.only(data, CHOOSING if look.kind == "sensitivity" else CONFIRMING)
    made = kinds.plot(data, look)
    if look.kind == "curves" and not data.unfinished and all(len(steps) < 2 for steps, _ in data.curves.values()):
        log.warning("each run has only one value, and so no curve; `plot -x PARAM` or `table` shows those side by side")
    figure = (
        layout.draw(made, look.size, look.columns, not look.no_caption) if ax is None else layout.draw_into(made, ax)
    )
    path = destination(sweeps, query, data, f"{look.kind}.png")
    return Drawn(figure, made, notes.doubts(data), notes.reading(data), path, provenance("plot", sweeps, options, data))


def save(found: Drawn, path: Path, project: Where = None) -> None:
    if (ending := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise HtsweepError(f"cannot tell the format of {path}", "end the name in .png, .pdf or .svg")
    with drafting(path) as draft:
        draft.write_bytes(canvas.render(found.figure, ending, provenance=found.provenance))
        draft.replace(path)
    written.record(Project.find(project), path)
