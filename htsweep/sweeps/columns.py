"""The columns of a command file: detecting them, and reading the cells of a line."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from htsweep import command_line, units
from htsweep.errors import suggest
from htsweep.values import Command, Resources

RESOURCE_COLUMNS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "memory": ("memory_gb", units.parse_gigabytes),
    "disk": ("disk_gb", units.parse_gigabytes),
    "gpus": ("gpus", units.parse_count),
    "cpus": ("cpus", units.parse_positive),
}
_COLUMN_ALIASES = {
    "mem": "memory",
    "ram": "memory",
    "gpu": "gpus",
    "cpu": "cpus",
    "cmd": "command",
    "commands": "command",
}
_COMMENT_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks", "description", "name")
_SIZE = r'"?\s*[-+]?[\d.,]*\d\.?(?:e[-+]?\d+)? ?(?:[kmgt]i?b?)?\s*"?'
_STARTS_WITH_SIZE = re.compile(rf"{_SIZE}[,;\t| ]", re.I)
# Matches a line that starts with two cells or with a missing value, as in `nan,1,python a.py`.
_BAD_SIZES = re.compile(
    r"""(?P<first>[^\s*,;=/'"]*) *([,;]) *[^\s*,;]* *\2 *[^\s,;]|(?P<missing>[-+]?(nan|inf|n/?a|null|none))[\t|]""",
    re.I,
)
_CSV_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

Cells = tuple[tuple[str, str], ...]  # (column name, cell)


@dataclass(frozen=True)
class ColumnLayout:
    columns: tuple[str, ...]  # an empty name is an empty column left by a spreadsheet
    separator: str
    has_header: bool

    @cached_property
    def _used_columns(self) -> int:
        """The number of columns, not counting unnamed ones at the end."""
        return max(number for number, name in enumerate(self.columns, 1) if name)

    def split_cells(self, line: str) -> dict[str, str]:
        if self.columns[self._used_columns - 1] == "command":
            return self._split_with_command_last(line)
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        if any(cells[len(self.columns) :]):
            raise ValueError("the line has more cells than the header; make the command the last column")
        return dict(zip(self.columns, cells))

    def _split_with_command_last(self, line: str) -> dict[str, str]:
        """Split a line whose last column is the command, which may contain the separator."""
        padding = self.separator * (len(self.columns) - self._used_columns)
        cells = line.removesuffix(padding).split(self.separator, self._used_columns - 1)
        if len(cells) < self._used_columns:
            raise ValueError(f"{self.columns[len(cells) - 1]} is missing: expected {', '.join(self.columns)}")
        return {name: _unquote(cell.strip(" \t")) for name, cell in zip(self.columns, cells)}


def has_columns(line: str) -> bool:
    """Return whether a line starts with a size, and so has resource columns."""
    return bool(_STARTS_WITH_SIZE.match(line.lstrip(" \t,;")))


def parse_header(line: str) -> ColumnLayout | None:
    """Return the layout that a header line declares, or None if the line is not a header."""
    if _STARTS_WITH_SIZE.match(line):
        return None
    one_word = len(line.split()) == 1
    for separator in ",;\t|":
        names = tuple(map(_column_name, line.split(separator)))
        if "command" in names and (separator in line or one_word):
            _check_column_names(names)
            return ColumnLayout(names, separator, has_header=True)
    return None


def _column_name(cell: str) -> str:
    name = re.sub(r"^request_|[\s_]*[(\[]?gb[)\]]?$", "", cell.strip(' "').lower())
    return _COLUMN_ALIASES.get(name, name)


def _check_column_names(names: tuple[str, ...]) -> None:
    for name in filter(None, names):
        if name not in (*RESOURCE_COLUMNS, *_COMMENT_COLUMNS, "command"):
            raise ValueError(f"the header names an unknown column {name!r}; {suggest(name, RESOURCE_COLUMNS)}")
        if names.count(name) > 1:
            raise ValueError(f"the header names {name!r} twice")


def infer_layout(lines: Sequence[str]) -> ColumnLayout | None:
    """Return the layout memory, disk, command if any line starts with a size, or None for bare commands."""
    sized = next(filter(has_columns, lines), None)
    if sized is None:
        return None
    separator = _detect_separator(sized)
    columns = ["memory", "disk", "command"]
    if all(line.endswith(separator) for line in lines):
        columns.append("")  # a spreadsheet's empty last column
    return ColumnLayout(tuple(columns), separator, has_header=False)


def _detect_separator(line: str) -> str:
    for separator in ";\t|":
        if re.match(rf"\s*{_SIZE}[{separator}]", line, re.I):
            return separator
    return ","


class CommandLineParser:
    """Parses the lines of one command file. `layout` is None if the lines are bare commands."""

    def __init__(self, layout: ColumnLayout | None, defaults: Resources) -> None:
        self.layout = layout
        self.defaults = defaults
        self._resources_cache: dict[Cells, Resources] = {}  # large files repeat a few sizes

    def parse(self, line: str) -> Command:
        """Return the command on a line, or raise ValueError with the reason."""
        layout = self.layout
        if layout is None:
            _refuse_bad_size(line)
            text = _unquote(line.strip(" \t"))
            _refuse_more_columns(text)
            return Command(command_line.split(text), self.defaults)
        if not layout.has_header and not has_columns(line):
            _refuse_bad_size(line)
            raise ValueError("this line has no resource columns, but other lines have")
        cells = layout.split_cells(line)
        text = cells.get("command", "")
        _refuse_more_columns(text)
        resources = self._parse_resources(cells, layout)
        return Command(command_line.split(text), resources)

    def _parse_resources(self, cells: dict[str, str], layout: ColumnLayout) -> Resources:
        """Return the resources in a line's cells. An empty cell means the default only under a header."""
        sizes = tuple(
            (name, cell) for name, cell in cells.items() if name in RESOURCE_COLUMNS and (cell or not layout.has_header)
        )
        resources = self._resources_cache.get(sizes)
        if resources is None:
            amounts = {RESOURCE_COLUMNS[name][0]: _parse_amount(name, cell, layout.separator) for name, cell in sizes}
            resources = self._resources_cache[sizes] = replace(self.defaults, **amounts)
        return resources


def _parse_amount(column: str, cell: str, separator: str) -> Any:
    if separator != ",":
        cell = re.sub(r",(?=\d\d?\b)", ".", cell)  # a decimal comma
    _, read = RESOURCE_COLUMNS[column]
    try:
        return read(cell)
    except ValueError as error:
        raise ValueError(f"{column} {error}") from None


def _refuse_bad_size(line: str) -> None:
    """Raise ValueError if a line seems meant to start with a size, but the size is invalid."""
    if match := _BAD_SIZES.match(line.lstrip()):
        _parse_amount("memory", match["first"] or match["missing"] or "", ",")


def _refuse_more_columns(command: str) -> None:
    if command[:1].isdigit() and has_columns(command):
        raise ValueError("there are more columns than expected; name them all in a header line")


def _unquote(cell: str) -> str:
    """Remove the CSV quoting that a spreadsheet adds to a cell."""
    match = _CSV_QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return match[1].replace('""', '"') if match else cell
