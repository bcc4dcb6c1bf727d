"""The grid of a YAML sweep: products, pairs, joins, random search, exclusions and derived values."""

from __future__ import annotations

import fnmatch
import importlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from htsweep import params
from htsweep.config.document import place
from htsweep.config.schema import count, fault, key, many, mapping, positive, scalar, section, text
from htsweep.config.settings import ALIASES
from htsweep.errors import HtsweepError, suggest
from htsweep.sweeps.columns import COLUMNS
from htsweep.sweeps.grid import Grid, Point, grid, paired
from htsweep.sweeps.space import Base, Exclusion, Formula, Range, draws
from htsweep.values import check_size

DISTRIBUTIONS = ("uniform", "log_uniform", "int_uniform", "int_log_uniform", "choice")


def flatten(table: Any, path: str, leaf_keys: tuple[str, ...] = (), prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield each parameter's dotted name, value and key path. A mapping with a key in `leaf_keys` is one value."""
    for name, value in mapping(table, path).items():
        if isinstance(value, dict) and not {inner.replace("-", "_") for inner in value} & set(leaf_keys):
            yield from flatten(value, f"{path}.{name}", leaf_keys, f"{prefix}{name}.")
        else:
            yield ALIASES.get(prefix + name, prefix + name), value, f"{path}.{name}"


def _value(name: str, value: Any, path: str) -> Any:
    """Validate a parameter's value and return it as typed. An unquoted true or false becomes a boolean switch."""
    if name == "seed":
        count(value, path)
    elif name in COLUMNS:
        _, read = COLUMNS[name]
        scalar(read, str)(value, path)
    if isinstance(value, list):
        if not value:
            raise _empty(value, path)
        return [_value("", item, path) for item in value]
    if isinstance(value, dict):
        return {inner: params.typed(item) if isinstance(item, str) else item for inner, item in value.items()}
    if _is_bare_text(value) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return value and str(value)


def _is_bare_text(value: Any) -> bool:
    return isinstance(value, str) and not getattr(value, "quoted", False)


def _empty(value: Any, path: str) -> HtsweepError:
    return fault(value, path, "is an empty list", "give it values, or remove it")


def _constants(table: Any, path: str) -> Point:
    return {name: _value(name, value, key_path) for name, value, key_path in flatten(table, path)}


def _discover(table: dict[str, Any], path: str) -> list[str]:
    """Return the ids of the registered Gymnasium environments that match the patterns in `table`."""
    for name in table.keys() - {"gymnasium", "import"}:
        raise fault(name, f"{path}.{name}", "is not a known key", suggest(name, ["gymnasium", "import"]))
    patterns = many(text)(table["gymnasium"], path)
    try:
        for module in many(text)(table.get("import", []), path):
            importlib.import_module(module)
        registry = importlib.import_module("gymnasium").registry
    except ImportError as error:
        raise fault(table, path, f"needs {error.name} here", "install it, or list the ids by hand") from None
    ids = [name for name in sorted(registry) if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]
    if not ids:
        raise fault(table, path, "matches no registered environment", suggest(patterns[0], registry))
    return ids


def _axes(table: Any, path: str) -> dict[str, list[Any]]:
    axes = {}
    for name, value, key_path in flatten(table, path, leaf_keys=("gymnasium",)):
        _check_axis(name, value, key_path)
        if value is None:
            raise _empty(table, key_path)
        if isinstance(value, dict):
            items = _discover(value, key_path)
        elif isinstance(value, list):
            items = value
        else:
            items = [value]
        if not items:
            raise _empty(value, key_path)
        axes[name] = [_value(name, item, key_path) for item in items]
    return axes


def _check_axis(name: str, value: Any, path: str) -> None:
    last_part = name.rpartition(".")[2].replace("-", "_")
    if "." in name and last_part in (*DISTRIBUTIONS, "values"):
        raise fault(value, path, "is not how values are given", "write `name: [a, b]`, or sample under random.params")
    if name == "max_parallel":
        raise fault(value, path, "is a setting, not a parameter", "move it to the top level")
    if _is_bare_text(value) and ", " in value:
        raise fault(value, path, "is one value with commas in it", f"write [{value}] for several, or quote it")
    if name == "nodes":
        raise fault(value, path, "cannot be swept", "set `nodes` once, and use a sweep for each count")


def _paired(table: Any, path: str) -> Grid:
    axes = _axes(table, path)
    try:
        return paired(axes)
    except HtsweepError as error:
        raise fault(table, path, f"is uneven: {error}") from None


def _ranges(table: Any, path: str) -> dict[str, Range]:
    ranges = {}
    for name, value, key_path in flatten(table, path, leaf_keys=DISTRIBUTIONS):
        if not isinstance(value, dict) or len(value) != 1:
            hint = suggest(name.rpartition(".")[2], DISTRIBUTIONS)
            raise fault(value, key_path, "must be one distribution, such as {log_uniform: [1e-5, 1e-2]}", hint)
        ((kind, argument),) = value.items()
        if kind == "choice":
            ranges[name] = Range(options=tuple(_axes({name: argument}, key_path)[name]))
        else:
            ranges[name] = _numbers(argument, key_path, logarithmic="log" in kind, whole=kind.startswith("int"))
    return ranges


def _numbers(value: Any, path: str, logarithmic: bool, whole: bool) -> Range:
    bounds = [params.typed(bound) for bound in many(text)(value, path)]
    two_numbers = len(bounds) == 2 and all(type(bound) in (int, float) for bound in bounds)
    rising = two_numbers and bounds[0] < bounds[1]
    if logarithmic and not (rising and bounds[0] > 0):
        raise fault(value, path, "must be [low, high], both above zero")
    if not rising:
        raise fault(value, path, "must be [low, high]")
    if whole and any(bound % 1 for bound in bounds):
        raise fault(value, path, "must be [low, high], both whole numbers")
    return Range(bounds[0], bounds[1], logarithmic, whole)


@dataclass(frozen=True)
class Random:
    """The `random` section of a YAML sweep: a random search."""

    samples: int = key(positive, 10)
    """How many configurations to sample. Raising it keeps the earlier samples, so only the new ones run."""
    seed: int = key(count, 0)
    """The seed for sampling."""
    params: dict[str, Range] = key(_ranges, {})
    """For each parameter, `uniform`, `log_uniform`, `int_uniform` or `int_log_uniform` with both bounds, or
    `choice`."""

    def points(self) -> Grid:
        check_size(self.samples, "the random search")
        return Grid(tuple(itertools.islice(draws(self.params, self.seed), self.samples)))


def _formula(value: Any, path: str) -> Formula:
    text(value, path)
    return Formula(value, path)  # keep the raw string, which knows its file and line


def read_exclusion(table: Any, path: str) -> Exclusion:
    when = _formula(table["when"], f"{path}.when") if "when" in mapping(table, path) else None
    values = _axes({name: value for name, value in table.items() if name != "when"}, path)
    return Exclusion(values, when, f"{place(table)}{path}")


def without(points: Grid, exclusion: Exclusion) -> Grid:
    """Return the grid without the excluded points. A value that matches no point is an error."""
    for name in exclusion.values:
        if not any(exclusion.has(point, name) for point in points):
            raise HtsweepError(f"{exclusion.where}.{name} matches no configuration", "check the name and the value")
    return points.exclude(exclusion)


def read_formulas(table: Any, path: str) -> dict[str, Formula]:
    return {name: _formula(value, key_path) for name, value, key_path in flatten(table, path)}


@dataclass(frozen=True)
class Part:
    """One grid of a YAML sweep: the top level, or an entry of `join`."""

    base_params: Point = key(_constants, {})
    """Parameters that every configuration has."""
    sweep_params: dict[str, list[Any]] = key(_axes, {})
    """Lists of values. Every combination is run."""
    paired: tuple[Grid, ...] = key(many(_paired), ())
    """Lists whose values are paired: the first values together, then the second values, and so on."""
    random: Random | None = key(section(Random))
    """[Parameters that are sampled at random](#random)."""

    @property
    def size(self) -> int:
        """The number of points, computed without creating them."""
        samples = self.random.samples if self.random and self.random.params else 1
        return math.prod([*map(len, self.sweep_params.values()), *map(len, self.paired), samples])

    def points(self) -> Grid:
        points = self._undrawn()
        if self.random and self.random.params:
            points *= self.random.points()
        return Grid(tuple({**self.base_params, **point} for point in points))

    def bases(self) -> list[Base]:
        """Return each point of the grid before sampling, with the ranges to sample from."""
        random = self.random or Random()
        return [Base(self.base_params | point, random.params, random.samples, random.seed) for point in self._undrawn()]

    def _undrawn(self) -> Grid:
        """Return the grid of `sweep_params` and `paired`, without the random parameters."""
        points = grid(self.sweep_params)
        for factor in self.paired:
            points *= factor
        return points
