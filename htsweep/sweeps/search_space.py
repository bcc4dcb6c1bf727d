"""The ranges, formulas and exclusions of a YAML sweep. A search stores them, and samples from them later."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Optional

from htsweep.config.schema import setting_error
from htsweep.model import parameters
from htsweep.model.values import Command, Resources
from htsweep.sweeps.point_to_command import FalseFlag, Placement, Point, to_command


@dataclass(frozen=True)
class ParameterRange:
    """The values of a random parameter: `options` if there are any, else numbers from `low` to `high` inclusive."""

    low: float = 0
    high: float = 0
    logarithmic: bool = False
    whole: bool = False
    options: tuple[Any, ...] = ()

    def value_at(self, quantile: float) -> Any:
        """Return the value at a quantile, from 0 to just under 1."""
        if self.options:
            return self.options[int(quantile * len(self.options))]
        low = self.low
        high = self.high + 1 if self.whole else self.high
        if self.logarithmic:
            value = math.exp(math.log(low) + quantile * math.log(high / low))
        else:
            value = low + quantile * (high - low)
        return self.format_number(min(max(math.floor(value), self.low), self.high) if self.whole else value)

    def format_number(self, number: float) -> str:
        """Format a sampled number as a command-line argument."""
        return str(int(number)) if self.whole else f"{number:.6g}"


def sample_points(ranges: Mapping[str, ParameterRange], seed: int) -> Iterator[Point]:
    """Yield random points without end.

    Each parameter has its own random stream, so adding samples or parameters does not change the earlier values.
    """
    streams = {name: random.Random(f"{seed} {name}") for name in ranges}
    while True:
        yield {name: ranges[name].value_at(stream.random()) for name, stream in streams.items()}


@dataclass(frozen=True)
class Formula:
    """A Jinja template that computes a value from a point. In it, env-id is env_id, and numbers are not strings."""

    text: str
    path: str

    def __call__(self, point: Point) -> Any:
        import jinja2

        from htsweep.sweeps import bounded_templates

        variables = {name.replace("-", "_").replace(".", "_"): _parse_if_string(value) for name, value in point.items()}
        try:
            result = bounded_templates.render(str(self.text), variables)
        except (jinja2.TemplateError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            hint = f"the template can use: {', '.join(variables)}"
            raise setting_error(self.text, self.path, f"cannot be computed: {error}", hint) from None
        return {"True": True, "False": False}.get(result, result)


def _parse_if_string(value: Any) -> Any:
    return parameters.parse_value(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Exclusion:
    """A rule that drops the points that have all of `values` and for which `when` is true."""

    values: dict[str, list[Any]]
    when: Optional[Formula]
    where: str  # its file, line and key path, for errors

    def __call__(self, point: Point) -> bool:
        if not all(self.matches_parameter(point, name) for name in self.values):
            return False
        return self.when is None or self.when(point) is True

    def matches_parameter(self, point: Point, name: str) -> bool:
        return any(_values_equal(point.get(name), value) for value in self.values[name])


def _values_equal(first: Any, second: Any) -> bool:
    """Return whether two values are equal. Numbers in strings are compared as numbers, so "1e-3" equals "0.001"."""
    if isinstance(first, str) and isinstance(second, str):
        return parameters.parse_value(first) == parameters.parse_value(second)
    return first == second


@dataclass(frozen=True)
class BasePoint:
    """A point of the grid, and the ranges from which its remaining hyperparameters are sampled."""

    point: dict[str, Any]
    ranges: dict[str, ParameterRange]
    samples: int
    seed: int
    repeats: tuple[dict[str, Any], ...] = ()  # the folds or other repeats that each sample is run on


@dataclass(frozen=True)
class SearchSpace:
    """All the commands that a search can sample."""

    bases: tuple[BasePoint, ...]
    program: tuple[str, ...]
    style: str
    resources: Resources
    derived: dict[str, Formula]
    exclude: tuple[Exclusion, ...]
    false_flag: FalseFlag = ""
    placement: Optional[Placement] = None

    def make_point(self, base: BasePoint, values: Point) -> Point:
        """Return a base point with these sampled values and the derived values added."""
        point = base.point | values
        for name, formula in self.derived.items():
            point[name] = formula(point)
        return point

    def make_command(self, point: Point) -> Command:
        return to_command(self.program, point, self.style, self.resources, self.false_flag, self.placement)

    def excludes(self, point: Point) -> bool:
        return any(exclusion(point) for exclusion in self.exclude)
