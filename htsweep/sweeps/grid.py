"""Grids of parameters, for generate_commands.py."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Union

from htsweep import command_line, params
from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.errors import HtsweepError
from htsweep.sweeps.command_file import COLUMNS, write_commands
from htsweep.values import Command, Resources, check_size

Point = dict[str, Any]
FalseFlag = Union[str, dict[str, str]]  # a template with {name}, or one for each switch
STYLES = ("argparse", "underscore", "hydra")


@dataclass(frozen=True)
class Grid:
    """A list of points, each a dict. `a * b` crosses two grids and `a + b` joins them.

    The keys memory, disk, cpus and gpus are resources; every other key becomes a flag.
    """

    points: tuple[Point, ...]

    def __iter__(self) -> Iterator[Point]:
        return iter(self.points)

    def __len__(self) -> int:
        return len(self.points)

    def __add__(self, other: Grid) -> Grid:
        check_size(len(self) + len(other), "the grid")
        return Grid(self.points + other.points)

    def __mul__(self, other: Grid) -> Grid:
        check_size(len(self) * len(other), "the grid")
        if shared := {name for point in self for name in point} & {name for point in other for name in point}:
            raise HtsweepError(f"both sides of * set {min(shared)!r}", "use + to join grids, or derive to replace")
        return Grid(tuple({**left, **right} for left in self for right in other))

    def exclude(self, test: Callable[[Point], bool] | None = None, /, **values: Any) -> Grid:
        """Drop the points that have all these values (of a list, any one) and, if there is a test, pass it."""

        def has(point: Point, name: str) -> bool:
            given = values[name]
            return name in point and (point[name] == given or (isinstance(given, list) and point[name] in given))

        for name in values:
            if self.points and not any(has(point, name) for point in self):
                raise HtsweepError(f"exclude: no point of the grid has {name}={values[name]!r}")

        def dropped(point: Point) -> bool:
            return all(has(point, name) for name in values) and (not test or test(point))

        return Grid(tuple(point for point in self if not dropped(point)))

    def derive(self, **rules: Any) -> Grid:
        """Set values in every point. A function is called with the point, values derived before it included."""
        points = tuple(dict(point) for point in self)
        for point, (name, rule) in itertools.product(points, rules.items()):
            point[name] = rule(point) if callable(rule) else rule
        return Grid(points)

    def first(self, *names: str) -> Grid:
        """Put these flags first on each line."""
        return Grid(tuple({name: point[name] for name in names if name in point} | point for point in self))

    def commands(
        self,
        program: str | Sequence[str],
        *,
        style: str = "argparse",
        false_flag: FalseFlag | None = None,
        **resources: Any,
    ) -> list[Command]:
        """Return a command for each point.

        `false_flag` spells a false switch; by default the project's setting of that name does.
        `resources` are memory, disk, cpus and gpus for points that have none.
        """
        if style not in STYLES:
            raise HtsweepError(f"unknown style {style!r}", f"choose from: {', '.join(STYLES)}")
        if unknown := sorted(set(resources) - set(COLUMNS)):
            raise HtsweepError(f"{unknown[0]!r} is not a resource", f"choose from: {', '.join(COLUMNS)}")
        try:
            head = command_line.split(program) if isinstance(program, str) else command_line.complete(program)
        except ValueError as problem:
            raise HtsweepError(f"{program!r}: {problem}") from None
        if false_flag is not None:
            false_flag = read_settings({"false_flag": false_flag}).false_flag
        elif any(value is False for point in self for value in point.values()):
            false_flag = Project.find().settings.false_flag
        return [to_command(head, resources | point, style, None, false_flag or "") for point in self]

    def write(self, path: str | Path, program: str | Sequence[str], **options: Any) -> int:
        """Write the command file and return its number of commands. Options are those of `commands`."""
        return write_commands(path, self.commands(program, **options), hydra=options.get("style") == "hydra")


def _alternatives(name: str, values: Any) -> list[Any]:
    single = isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable)
    if isinstance(values, (set, frozenset)):
        values = sorted(values)
    found = [values] if single else list(values)
    if not found:
        raise HtsweepError(f"{name} has no values, which would leave the grid empty")
    return found


def grid(axes: Mapping[str, Any] | None = None, /, **more: Any) -> Grid:
    """Every combination, the last name changing fastest. A text, number or dict is a constant."""
    lists = {name: _alternatives(name, values) for name, values in {**(axes or {}), **more}.items()}
    check_size(math.prod(map(len, lists.values())), "the grid")
    return Grid(tuple(dict(zip(lists, values)) for values in itertools.product(*lists.values())))


def paired(axes: Mapping[str, Any] | None = None, /, **more: Any) -> Grid:
    """The first values together, then the second ones, and so on."""
    lists = {name: _alternatives(name, values) for name, values in {**(axes or {}), **more}.items()}
    if len(set(map(len, lists.values()))) > 1:
        sizes = ", ".join(f"{name} has {len(values)}" for name, values in lists.items())
        raise HtsweepError(f"paired lists must be equally long, but {sizes}")
    return Grid(tuple(dict(zip(lists, values)) for values in zip(*lists.values())))


def to_command(
    head: Sequence[str], point: Point, style: str, defaults: Resources | None = None, false_flag: FalseFlag = ""
) -> Command:
    argv = list(head)
    asked = {}
    for name, value in point.items():
        if name not in COLUMNS:
            argv += _flags(name, value, style, false_flag)
            continue
        field, read = COLUMNS[name]
        try:
            asked[field] = read(str(value))
        except ValueError as problem:
            raise HtsweepError(f"{name} {problem}", f'for a flag of that name use the key "--{name}"') from None
    return Command(tuple(argv), replace(defaults or Resources(), **asked))


def _flags(name: str, value: Any, style: str, false_flag: FalseFlag = "") -> list[str]:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if style == "hydra":
        if isinstance(value, Mapping):
            return [word for key, inner in value.items() for word in _flags(f"{name}.{key}", inner, style)]
        return [f"{name.lstrip('-')}={_hydra(value)}"]
    flag = name
    if not name.startswith("-"):
        flag = "--" + (name.replace("_", "-") if style == "argparse" else name)
    if value is not False:
        return _option(flag, value)
    if not isinstance(false_flag, str):
        false_flag = next((text for switch, text in false_flag.items() if params.is_same_name(switch, name)), "")
    return false_flag.replace("{name}", flag.lstrip("-")).split()


def _option(flag: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        return [flag, json.dumps(value)]
    if isinstance(value, (list, tuple)):
        return [flag, *map(str, value)]
    text = str(value)
    # argparse would take -1e-05 for a flag; it knows only plain negative numbers.
    if text.startswith("-") and not text[1:].replace(".", "").isdigit():
        return [f"{flag}={text}"]
    return [flag, text]


def _hydra(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_hydra, value)) + "]"
    text = str(value)
    if text and set(text).isdisjoint(",=[]()'\" "):
        return text
    return "'" + text.replace("'", "\\'") + "'"
