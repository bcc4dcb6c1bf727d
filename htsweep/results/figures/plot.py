"""`Plot`: the numbers and text of a figure, before it is drawn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from htsweep.results.figures.marks import Mark, Pen


@dataclass(frozen=True)
class Axis:
    label: str = ""
    log: bool = False
    limits: tuple[float | None, ...] = ()
    ticks: dict[float, str] | None = None  # position -> text, if the axis shows parameter values or names


class Panel(NamedTuple):
    title: str
    marks: list[Mark]


class LegendEntry(NamedTuple):
    label: str
    pen: Pen
    line: Literal["-", "--", "-.", "none"] = "-"


@dataclass
class Plot:
    """The numbers and text of a figure, before it is drawn."""

    panels: list[Panel]
    x: Axis
    y: Axis
    method: list[str]  # the first parts of the caption, on how the numbers were computed
    notes: list[str]
    legend: list[LegendEntry] = field(default_factory=list)
    legend_title: str = ""
    rows: int = 0  # the number of names, if the y axis is a list of names

    @property
    def caption(self) -> str:
        return "; ".join([*self.method, *self.notes]) + "."
