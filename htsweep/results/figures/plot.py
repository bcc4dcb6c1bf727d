"""All that a figure shows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from htsweep.results.figures.marks import Mark, Pen


@dataclass(frozen=True)
class Axis:
    label: str = ""
    log: bool = False
    limits: tuple[float | None, ...] = ()
    ticks: dict[float, str] | None = None  # if it shows a parameter's values or names: each one's place and word


class Panel(NamedTuple):
    title: str
    marks: list[Mark]


class Entry(NamedTuple):
    """Of the legend."""

    label: str
    pen: Pen
    line: Literal["-", "--", "-.", "none"] = "-"


@dataclass
class Plot:
    panels: list[Panel]
    x: Axis
    y: Axis
    method: list[str]  # how its numbers are made
    notes: list[str]
    legend: list[Entry] = field(default_factory=list)
    legend_title: str = ""
    rows: int = 0  # if its y axis is a list of names, how many

    @property
    def caption(self) -> str:
        return "; ".join([*self.method, *self.notes]) + "."
