"""Grids of parameters, for generate_commands.py."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.config.project import Project
from htsweep.config.settings import read_settings
from htsweep.model.command_line import add_implied_program, split
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, check_run_count
from htsweep.sweeps.command_file import RESOURCE_COLUMNS, write_commands
from htsweep.sweeps.point_to_command import STYLES, FalseFlag, Point, to_command


@dataclass(frozen=True)
class Grid:
    """A sequence of points, each a dict of parameters. Create one with `grid` or `paired`.

    `a * b` combines every point of `a` with every point of `b`, and raises `HtsweepError` if they share a key.
    `a + b` concatenates two grids. The keys memory, disk, cpus and gpus are resources; every other key becomes a flag.
    """

    points: tuple[Point, ...]

    def __iter__(self) -> Iterator[Point]:
        return iter(self.points)

    def __len__(self) -> int:
        return len(self.points)

    def __add__(self, other: Grid) -> Grid:
        check_run_count(len(self) + len(other), "the grid")
        return Grid(self.points + other.points)

    def __mul__(self, other: Grid) -> Grid:
        check_run_count(len(self) * len(other), "the grid")
        if shared := {name for point in self for name in point} & {name for point in other for name in point}:
            raise HtsweepError(f"both sides of * set {min(shared)!r}", "use + to join grids, or derive to replace")
        return Grid(tuple({**left, **right} for left in self for right in other))

    def exclude(self, test: Callable[[Point], bool] | None = None, /, **values: Any) -> Grid:
        """Return the grid without the points that match all the conditions.

        Args:
            test: A function that takes a point, and returns true to drop it.
            **values: The value of each parameter to drop. A list matches any of its items.

        Raises:
            HtsweepError: No point has one of the values.
        """

        def has(point: Point, name: str) -> bool:
            excluded = values[name]
            alternatives = excluded if isinstance(excluded, list) else []
            return name in point and (point[name] == excluded or point[name] in alternatives)

        for name in values:
            if self.points and not any(has(point, name) for point in self):
                raise HtsweepError(f"exclude: no point of the grid has {name}={values[name]!r}")

        def dropped(point: Point) -> bool:
            return all(has(point, name) for name in values) and (not test or test(point))

        return Grid(tuple(point for point in self if not dropped(point)))

    def derive(self, **rules: Any) -> Grid:
        """Return the grid with these parameters set in every point.

        Args:
            **rules: A constant, or a function that takes the point. It also sees the values derived before it.
        """
        points = tuple(dict(point) for point in self)
        for point, (name, rule) in itertools.product(points, rules.items()):
            point[name] = rule(point) if callable(rule) else rule
        return Grid(points)

    def first(self, *names: str) -> Grid:
        """Return the grid with the flags of these parameters first on each line."""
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

        Args:
            program: The command line before the flags, as a string or a list of arguments.
            style: How flags are written: "argparse" (`--a-b 1`), "underscore" (`--a_b 1`) or "hydra" (`a_b=1`).
            false_flag: The flag for a false switch, such as "--no-{name}", or a dict with one for each switch.
                By default the project's `false_flag` setting.
            **resources: memory, disk, cpus and gpus, for points that do not set them.

        Raises:
            HtsweepError: The program, the style, `false_flag` or a resource is invalid.
        """
        if style not in STYLES:
            raise HtsweepError(f"unknown style {style!r}", f"choose from: {', '.join(STYLES)}")
        if unknown := sorted(set(resources) - set(RESOURCE_COLUMNS)):
            raise HtsweepError(f"{unknown[0]!r} is not a resource", f"choose from: {', '.join(RESOURCE_COLUMNS)}")
        try:
            argv = split(program) if isinstance(program, str) else add_implied_program(program)
        except ValueError as error:
            raise HtsweepError(f"{program!r}: {error}") from None
        if false_flag is not None:
            false_flag = read_settings({"false_flag": false_flag}).false_flag
        elif any(value is False for point in self for value in point.values()):
            false_flag = Project.find().settings.false_flag
        return [to_command(argv, resources | point, style, None, false_flag or "") for point in self]

    def write(self, path: str | Path, program: str | Sequence[str], **options: Any) -> int:
        """Write the grid as a command file, and return the number of commands written.

        Args:
            path: The file, which is replaced if it exists.
            program: The command line before the flags.
            **options: The keyword arguments of `commands`.

        Raises:
            HtsweepError: As for `commands` and `write_commands`.
        """
        return write_commands(path, self.commands(program, **options), hydra=options.get("style") == "hydra")


def _values_to_sweep(name: str, values: Any) -> list[Any]:
    """Return the values to sweep. A string, a mapping or a non-iterable is a single value."""
    single = isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable)
    if isinstance(values, (set, frozenset)):
        values = sorted(values)
    alternatives = [values] if single else list(values)
    if not alternatives:
        raise HtsweepError(f"{name} has no values, which would leave the grid empty")
    return alternatives


def grid(axes: Mapping[str, Any] | None = None, /, **more: Any) -> Grid:
    """Create a grid of every combination of the values.

    Args:
        axes: The values of each parameter, for names that cannot be keywords.
        **more: The values of each parameter. A string, number or dict is a constant.

    Returns:
        The grid, in which the last parameter changes fastest.

    Raises:
        HtsweepError: A parameter has no values, or the grid has over a million points.
    """
    lists = {name: _values_to_sweep(name, values) for name, values in {**(axes or {}), **more}.items()}
    check_run_count(math.prod(map(len, lists.values())), "the grid")
    return Grid(tuple(dict(zip(lists, values)) for values in itertools.product(*lists.values())))


def paired(axes: Mapping[str, Any] | None = None, /, **more: Any) -> Grid:
    """Create a grid by pairing values, as `zip` does.

    Args:
        axes: The values of each parameter, for names that cannot be keywords.
        **more: The values of each parameter.

    Returns:
        A grid with the first value of each parameter as its first point, and so on.

    Raises:
        HtsweepError: A parameter has no values, or the lists differ in length.
    """
    lists = {name: _values_to_sweep(name, values) for name, values in {**(axes or {}), **more}.items()}
    if len(set(map(len, lists.values()))) > 1:
        sizes = ", ".join(f"{name} has {len(values)}" for name, values in lists.items())
        raise HtsweepError(f"paired lists must be equally long, but {sizes}")
    return Grid(tuple(dict(zip(lists, values)) for values in zip(*lists.values())))
