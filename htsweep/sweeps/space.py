"""What a YAML sweep says beyond its grid, as values that can be stored: a search draws from them long after."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Optional

from htsweep import params
from htsweep.config.schema import fault
from htsweep.sweeps.grid import FalseFlag, Point, to_command
from htsweep.values import Command, Resources


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included; or else `options`."""

    low: float = 0
    high: float = 0
    logarithmic: bool = False
    whole: bool = False
    options: tuple[Any, ...] = ()

    def at(self, u: float) -> Any:
        """The value for a uniform number from 0 to just under 1."""
        if self.options:
            return self.options[int(u * len(self.options))]
        low, high = self.low, self.high + 1 if self.whole else self.high
        value = math.exp(math.log(low) + u * math.log(high / low)) if self.logarithmic else low + u * (high - low)
        return self.spelled(min(max(math.floor(value), self.low), self.high) if self.whole else value)

    def spelled(self, number: float) -> str:
        return str(int(number)) if self.whole else f"{number:.6g}"


def draws(ranges: Mapping[str, Range], seed: int) -> Iterator[Point]:
    """Each parameter has its own stream, so more samples or parameters leave the earlier draws as they were."""
    streams = {name: random.Random(f"{seed} {name}") for name in ranges}
    while True:
        yield {name: ranges[name].at(stream.random()) for name, stream in streams.items()}


@functools.cache
def _compiled(text: str) -> Any:
    import jinja2.sandbox

    return jinja2.sandbox.SandboxedEnvironment(undefined=jinja2.StrictUndefined).from_string(text)


@dataclass(frozen=True)
class Formula:
    """A Jinja template over a point's values, in which env-id is env_id and numbers are numbers."""

    text: str
    path: str

    def __call__(self, point: Point) -> Any:
        import jinja2

        known = {name.replace("-", "_").replace(".", "_"): _typed(value) for name, value in point.items()}
        try:
            result = _compiled(str(self.text)).render(known)
        except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError) as problem:
            hint = f"it can use: {', '.join(known)}"
            raise fault(self.text, self.path, f"cannot be computed: {problem}", hint) from None
        return {"True": True, "False": False}.get(result, result)


def _typed(value: Any) -> Any:
    return params.typed(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Exclusion:
    values: dict[str, list[Any]]
    when: Optional[Formula]
    where: str  # its place and its path, for errors

    def __call__(self, point: Point) -> bool:
        if not all(self.has(point, name) for name in self.values):
            return False
        return self.when is None or self.when(point) is True

    def has(self, point: Point, name: str) -> bool:
        return any(_same(point.get(name), value) for value in self.values[name])


def _same(one: Any, other: Any) -> bool:
    """1e-3 is 0.001."""
    if isinstance(one, str) and isinstance(other, str):
        return params.typed(one) == params.typed(other)
    return one == other


@dataclass(frozen=True)
class Base:
    """A point of the grid, and the ranges that make settings of it."""

    point: dict[str, Any]
    ranges: dict[str, Range]
    samples: int
    seed: int
    repeats: tuple[dict[str, Any], ...] = ()  # the folds or other repeats that each draw is run on


@dataclass(frozen=True)
class Space:
    """Every command that a sweep could draw."""

    bases: tuple[Base, ...]
    program: tuple[str, ...]
    style: str
    resources: Resources
    derived: dict[str, Formula]
    exclude: tuple[Exclusion, ...]
    false_flag: FalseFlag = ""

    def point(self, base: Base, values: Point) -> Point:
        point = base.point | values
        for name, formula in self.derived.items():
            point[name] = formula(point)
        return point

    def command(self, point: Point) -> Command:
        return to_command(self.program, point, self.style, self.resources, self.false_flag)

    def excludes(self, point: Point) -> bool:
        return any(exclusion(point) for exclusion in self.exclude)
