"""Parse and check the options of a figure."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields
from typing import Any, Optional

import numpy as np

from htsweep.model import units
from htsweep.model.constants import PLOT_BANDS, PLOT_CENTERS, PLOT_KINDS
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import as_string_list
from htsweep.util.console import log

AxisLimits = tuple[Optional[float], Optional[float]]  # None means that the data sets that end
MAX_INCHES = 50

_COMMON_OPTIONS = {"kind", "size", "no_caption", "line"}
_LINE_OPTIONS = {"band", "logx", "logy", "xlim", "ylim"}
_OPTIONS_BY_KIND = {
    "curves": {*_LINE_OPTIONS, "panel", "columns", "center", "each_seed", "smooth"},
    "sensitivity": {*_LINE_OPTIONS, "panel", "columns", "center", "each_seed", "x", "y"},
    "heat map": {"panel", "columns", "center", "x", "y"},
    "profile": {*_LINE_OPTIONS, "panel", "columns"},
    "efficiency": {*_LINE_OPTIONS, "center", "smooth"},
    "aggregate": {"columns", "xlim"},
    "improvement": {"xlim"},
}


@dataclass
class FigureOptions:
    """The options of a figure. Each field is a flag of `htsweep plot`."""

    kind: str = ""
    panel: Any = ()
    line: Any = ()
    x: Any = ()
    y: Any = ()
    smooth: int = 0
    center: str = ""
    band: str = ""
    each_seed: bool = False
    logx: bool = False
    logy: bool = False
    xlim: Any = ()
    ylim: Any = ()
    size: Any = ()
    columns: int = 0
    no_caption: bool = False

    def __post_init__(self) -> None:
        """Check and convert the values, which may be command-line text or Python values."""
        self.panel, self.line, self.x, self.y = map(as_string_list, (self.panel, self.line, self.x, self.y))
        self.kind = self.kind or ("sensitivity" if self.x or self.y else "curves")
        for name, known in (("kind", PLOT_KINDS), ("center", PLOT_CENTERS), ("band", PLOT_BANDS)):
            if (given := getattr(self, name)) and given not in known:
                raise HtsweepError(f"{name} cannot be {given!r}", suggest(str(given), known))
        self.smooth, self.columns = _parse_count("smooth", self.smooth), _parse_count("columns", self.columns)
        self.xlim, self.ylim = _parse_limits("xlim", self.xlim, self.logx), _parse_limits("ylim", self.ylim, self.logy)
        self.size = _parse_size(self.size)
        self.drop_unused(self.kind)

    def drop_unused(self, kind: str) -> None:
        """Reset the options that this kind does not use, with a warning. One set of options may serve many kinds."""
        for field in fields(self):
            if getattr(self, field.name) and field.name not in _COMMON_OPTIONS | _OPTIONS_BY_KIND[kind]:
                flag = f"--{field.name.replace('_', '-')}" if field.name[1:] else f"-{field.name}"
                log.warning(f"{flag} does not apply to this plot ({kind})")
                setattr(self, field.name, field.default)


def _parse_count(name: str, given: object) -> int:
    try:
        return units.parse_count(str(given))
    except ValueError as error:
        raise HtsweepError(f"{name} {error}") from None


def _parse_limits(name: str, typed: Any, is_log: bool) -> AxisLimits | tuple[()]:
    if not (given := list(np.ravel(np.array(typed, object)))):
        return ()
    hint = f"write it as --{name} LOW HIGH; `auto` leaves an end to the data"
    if len(given) != 2:
        raise HtsweepError(f"{name} must be two numbers, got {typed!r}", hint)
    try:
        low, high = (None if end in (None, "auto") else units.parse_amount(str(end)) for end in given)
    except ValueError as error:
        raise HtsweepError(f"{name} {error}", hint) from None
    if low is not None and high is not None and low >= high:
        raise HtsweepError(f"{name} must rise, and {low:g} is not below {high:g}", hint)
    if is_log and any(end is not None and end <= 0 for end in (low, high)):
        raise HtsweepError(f"{name} must be above 0 on a log axis", hint)
    return low, high


def _parse_size(given: Any) -> tuple[float, ...]:
    typed = "x".join(map(str, np.ravel(given)))
    if not typed:
        return ()
    match = re.fullmatch(r"(\d*\.?\d+)(?:in)? *[x\u00d7,] *(\d*\.?\d+) *(?:in)?", typed.strip().lower())
    if not match or not all(0 < float(side) <= MAX_INCHES for side in match.groups()):
        raise HtsweepError(f"size cannot be {typed!r}", f"write WxH in inches, each up to {MAX_INCHES}, as in 3.25x2.5")
    return float(match[1]), float(match[2])
