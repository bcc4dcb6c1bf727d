"""The options of a figure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Optional

from htsweep import units
from htsweep.errors import HtsweepError, suggest
from htsweep.names import BANDS, CENTERS, KINDS
from htsweep.values import texts

Limits = tuple[Optional[float], Optional[float]]  # None leaves that end to the data
MAX_INCHES = 50

_OF_EVERY_KIND = {"kind", "size", "no_caption", "line"}
_OF_LINES = {"band", "logx", "logy", "xlim", "ylim"}
_OF_KIND = {
    "curves": {*_OF_LINES, "panel", "columns", "center", "each_seed", "smooth"},
    "sensitivity": {*_OF_LINES, "panel", "columns", "center", "each_seed", "x", "y"},
    "heat map": {"panel", "columns", "center", "x", "y"},
    "profile": {*_OF_LINES, "panel", "columns"},
    "efficiency": {*_OF_LINES, "center", "smooth"},
    "aggregate": {"columns", "xlim"},
    "improvement": {"xlim"},
}


@dataclass
class Look:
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
        """Values come as the command line has them, or as Python would."""
        self.panel, self.line, self.x, self.y = map(texts, (self.panel, self.line, self.x, self.y))
        self.kind = self.kind or ("sensitivity" if self.x or self.y else "curves")
        for name, known in (("kind", KINDS), ("center", CENTERS), ("band", BANDS)):
            if (given := getattr(self, name)) and given not in known:
                raise HtsweepError(f"{name} cannot be {given!r}", suggest(str(given), known))
        self.smooth, self.columns = _count("smooth", self.smooth), _count("columns", self.columns)
        self.xlim, self.ylim = _limits("xlim", self.xlim, self.logx), _limits("ylim", self.ylim, self.logy)
        self.size = _size(self.size)
        self.check(self.kind)

    def check(self, kind: str) -> None:
        """An option that would change nothing is refused."""
        for name in (field.name for field in fields(self) if getattr(self, field.name)):
            if name not in _OF_EVERY_KIND | _OF_KIND[kind]:
                takers = ", ".join(other for other in KINDS if name in _OF_KIND[other])
                raise HtsweepError(
                    f"--{name.replace('_', '-')} does not apply to this plot ({kind})", f"it is for: {takers}"
                )


def _count(name: str, given: object) -> int:
    try:
        return units.count(str(given))
    except ValueError as problem:
        raise HtsweepError(f"{name} {problem}") from None


def _limits(name: str, given: Sequence[object], is_log: bool) -> Limits | tuple[()]:
    if not len(given):
        return ()
    hint = f"write it as --{name} LOW HIGH; `auto` leaves an end to the data"
    if isinstance(given, str) or len(given) != 2:
        raise HtsweepError(f"{name} must be two numbers, got {given!r}", hint)
    try:
        low, high = (None if end in (None, "auto") else units.amount(str(end)) for end in given)
    except ValueError as problem:
        raise HtsweepError(f"{name} {problem}", hint) from None
    if low is not None and high is not None and low >= high:
        raise HtsweepError(f"{name} must rise, and {low:g} is not below {high:g}", hint)
    if is_log and any(end is not None and end <= 0 for end in (low, high)):
        raise HtsweepError(f"{name} must be above 0 on a log axis", hint)
    return low, high


def _size(given: Sequence[object]) -> tuple[float, ...]:
    typed = given if isinstance(given, str) else "x".join(map(str, given))
    if not typed:
        return ()
    match = re.fullmatch(r"(\d*\.?\d+)(?:in)? *[x\u00d7,] *(\d*\.?\d+) *(?:in)?", typed.strip().lower())
    if not match or not all(0 < float(side) <= MAX_INCHES for side in match.groups()):
        raise HtsweepError(f"size cannot be {typed!r}", f"write WxH in inches, each up to {MAX_INCHES}, as in 3.25x2.5")
    return float(match[1]), float(match[2])
