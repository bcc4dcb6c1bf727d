"""The grid of a YAML sweep: products, pairs, joins, random search, exclusions and derived values."""

from __future__ import annotations

import fnmatch
import importlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from htsweep.config.schema import count, key, list_of, positive, require_mapping, scalar, section, setting_error, text
from htsweep.config.settings import KEY_ALIASES, read_command_line
from htsweep.config.yaml_document import location_prefix, with_origin
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import check_run_count
from htsweep.sweeps.command_file import RESOURCE_COLUMNS
from htsweep.sweeps.grid import Grid, grid, paired
from htsweep.sweeps.point_to_command import Point
from htsweep.sweeps.search_space import BasePoint, Exclusion, Formula, ParameterRange, sample_points

DISTRIBUTIONS = ("uniform", "log_uniform", "int_uniform", "int_log_uniform", "choice")
VALUE_SOURCES = ("gymnasium", "glob")  # the keys of a mapping that stands for a list of values


def flatten(table: Any, path: str, leaf_keys: tuple[str, ...] = (), prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Yield each parameter's dotted name, value and key path. A mapping with a key in `leaf_keys` is one value."""
    for name, value in require_mapping(table, path).items():
        if isinstance(value, dict) and not {inner.replace("-", "_") for inner in value} & set(leaf_keys):
            yield from flatten(value, f"{path}.{name}", leaf_keys, f"{prefix}{name}.")
        else:
            yield with_origin(name, KEY_ALIASES.get(prefix + name, prefix + name)), value, f"{path}.{name}"


def _read_value(name: str, value: Any, path: str) -> Any:
    """Validate a parameter's value and return it as typed. An unquoted true or false becomes a boolean switch."""
    if name == "seed":
        count(value, path)
    elif name in RESOURCE_COLUMNS:
        _, read = RESOURCE_COLUMNS[name]
        scalar(read, str)(value, path)
    if isinstance(value, list):
        if not value:
            raise _empty_list_error(value, path)
        return [_read_value("", item, path) for item in value]
    if isinstance(value, dict):
        return {inner: parameters.parse_value(item) if isinstance(item, str) else item for inner, item in value.items()}
    if _is_unquoted_string(value) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return value and str(value)


def _is_unquoted_string(value: Any) -> bool:
    return isinstance(value, str) and not getattr(value, "quoted", False)


def _empty_list_error(value: Any, path: str) -> HtsweepError:
    return setting_error(value, path, "is an empty list", "give it values, or remove it")


def _read_constants(table: Any, path: str) -> Point:
    return {name: _read_value(name, value, key_path) for name, value, key_path in flatten(table, path)}


def _find_gymnasium_ids(table: dict[str, Any], path: str) -> list[str]:
    """Return the ids of the registered Gymnasium environments that match the patterns in `table`."""
    for name in table.keys() - {"gymnasium", "import"}:
        raise setting_error(name, f"{path}.{name}", "is not a known key", suggest(name, ["gymnasium", "import"]))
    patterns = list_of(text)(table["gymnasium"], path)
    try:
        for module in list_of(text)(table.get("import", []), path):
            importlib.import_module(module)
        registry = importlib.import_module("gymnasium").registry
    except ImportError as error:
        raise setting_error(table, path, f"needs {error.name} here", "install it, or list the ids by hand") from None
    ids = [name for name in sorted(registry) if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]
    if not ids:
        raise setting_error(table, path, "matches no registered environment", suggest(patterns[0], registry))
    return ids


def _read_axes(table: Any, path: str) -> dict[str, list[Any]]:
    axes = {}
    for name, value, key_path in flatten(table, path, leaf_keys=("gymnasium",)):
        _check_axis(name, value, key_path)
        if value is None:
            raise _empty_list_error(table, key_path)
        if isinstance(value, dict):
            items = _find_gymnasium_ids(value, key_path)
        elif isinstance(value, list):
            items = value
        else:
            items = [value]
        if not items:
            raise _empty_list_error(value, key_path)
        axes[name] = [_read_value(name, item, key_path) for item in items]
    return axes


def _check_axis(name: str, value: Any, path: str) -> None:
    last_part = name.rpartition(".")[2].replace("-", "_")
    if "." in name and last_part in (*DISTRIBUTIONS, "values"):
        hint = "write `name: [a, b]`, or sample under random.params"
        raise setting_error(value, path, "is not how values are given", hint)
    if name == "max_parallel":
        raise setting_error(value, path, "is a setting, not a parameter", "move it to the top level")
    if _is_unquoted_string(value) and ", " in value:
        raise setting_error(value, path, "is one value with commas in it", f"write [{value}] for several, or quote it")
    if name == "nodes":
        raise setting_error(value, path, "cannot be swept", "set `nodes` once, and use a sweep for each count")


def _read_paired(table: Any, path: str) -> Grid:
    axes = _read_axes(table, path)
    try:
        return paired(axes)
    except HtsweepError as error:
        raise setting_error(table, path, f"is uneven: {error}") from None


def _read_ranges(table: Any, path: str) -> dict[str, ParameterRange]:
    ranges = {}
    for name, value, key_path in flatten(table, path, leaf_keys=DISTRIBUTIONS):
        if not isinstance(value, dict) or len(value) != 1:
            hint = suggest(name.rpartition(".")[2], DISTRIBUTIONS)
            raise setting_error(value, key_path, "must be one distribution, such as {log_uniform: [1e-5, 1e-2]}", hint)
        ((kind, argument),) = value.items()
        if kind == "choice":
            ranges[name] = ParameterRange(options=tuple(_read_axes({name: argument}, key_path)[name]))
        else:
            ranges[name] = _read_numeric_range(kind, argument, key_path)
    return ranges


def _read_numeric_range(kind: str, value: Any, path: str) -> ParameterRange:
    logarithmic, whole = "log" in kind, kind.startswith("int")
    bounds = [parameters.parse_value(bound) for bound in list_of(text)(value, path)]
    two_numbers = len(bounds) == 2 and all(type(bound) in (int, float) for bound in bounds)
    rising = two_numbers and bounds[0] < bounds[1]
    if logarithmic and not (rising and bounds[0] > 0):
        raise setting_error(value, path, "must be [low, high], both above zero")
    if not rising:
        raise setting_error(value, path, "must be [low, high]")
    if whole and any(bound % 1 for bound in bounds):
        raise setting_error(value, path, "must be [low, high], both whole numbers")
    return ParameterRange(bounds[0], bounds[1], logarithmic, whole)


@dataclass(frozen=True)
class RandomSearch:
    """The `random` section of a YAML sweep: a random search."""

    samples: int = key(positive, 10)
    """How many configurations to sample. Raising it keeps the earlier samples, so only the new ones run."""
    seed: int = key(count, 0)
    """The seed for sampling."""
    params: dict[str, ParameterRange] = key(_read_ranges, {})
    """For each parameter, `uniform`, `log_uniform`, `int_uniform` or `int_log_uniform` with both bounds, or
    `choice`."""

    def points(self) -> Grid:
        check_run_count(self.samples, "the random search")
        return Grid(tuple(itertools.islice(sample_points(self.params, self.seed), self.samples)))


def _read_formula(value: Any, path: str) -> Formula:
    text(value, path)
    return Formula(value, path)  # keep the raw string, which knows its file and line


def read_exclusion(table: Any, path: str) -> Exclusion:
    when = _read_formula(table["when"], f"{path}.when") if "when" in require_mapping(table, path) else None
    values = _read_axes({name: value for name, value in table.items() if name != "when"}, path)
    return Exclusion(values, when, f"{location_prefix(table)}{path}")


def check_exclusion(points: list[Point], exclusion: Exclusion) -> None:
    """Raise an error if a value of the exclusion matches no point."""
    for name in exclusion.values:
        if not any(exclusion.matches_parameter(point, name) for point in points):
            raise HtsweepError(f"{exclusion.where}.{name} matches no configuration", "check the name and the value")


def read_formulas(table: Any, path: str) -> dict[str, Formula]:
    return {name: _read_formula(value, key_path) for name, value, key_path in flatten(table, path)}


@dataclass(frozen=True)
class GridSpec:
    """One grid of a YAML sweep: the top level, or an entry of `join`."""

    command: tuple[str, ...] = key(read_command_line, ())
    """The program, before the parameters."""
    base_params: Point = key(_read_constants, {})
    """Parameters that every configuration has."""
    sweep_params: dict[str, list[Any]] = key(_read_axes, {})
    """Lists of values. Every combination is run. `{glob: "data/*.csv"}` lists
    [files](sweeps.md#one-run-for-each-file)."""
    paired: tuple[Grid, ...] = key(list_of(_read_paired), ())
    """Lists whose values are paired: the first values together, then the second values, and so on."""
    random: RandomSearch | None = key(section(RandomSearch))
    """[Parameters that are sampled at random](#random)."""

    @property
    def size(self) -> int:
        """The number of points, computed without creating them."""
        samples = self.random.samples if self.random and self.random.params else 1
        return math.prod([*map(len, self.sweep_params.values()), *map(len, self.paired), samples])

    def points(self) -> Grid:
        points = self._fixed_points()
        if self.random and self.random.params:
            points *= self.random.points()
        return Grid(tuple({**self.base_params, **point} for point in points))

    def base_points(self) -> list[BasePoint]:
        """Return each point of the grid before sampling, with the ranges to sample from."""
        random = self.random or RandomSearch()
        points = (self.base_params | point for point in self._fixed_points())
        return [BasePoint(point, random.params, random.samples, random.seed) for point in points]

    def _fixed_points(self) -> Grid:
        """Return the grid of `sweep_params` and `paired`, without the random parameters."""
        points = grid(self.sweep_params)
        for factor in self.paired:
            points *= factor
        return points
