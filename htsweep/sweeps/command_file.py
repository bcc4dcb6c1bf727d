"""Reading and writing command files: one line per configuration, with or without resource columns."""

from __future__ import annotations

import csv
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from htsweep.model import command_line, units
from htsweep.model.errors import HtsweepError, suggest
from htsweep.model.values import MAX_RUNS, Command, Resources, check_run_count
from htsweep.util.console import log
from htsweep.util.files import read_text, write_text

RESOURCE_COLUMNS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "memory": ("memory_gb", units.parse_gigabytes),
    "disk": ("disk_gb", units.parse_gigabytes),
    "gpus": ("gpus", units.parse_count),
    "cpus": ("cpus", units.parse_positive),
}
_ALIASES = {"mem": "memory", "ram": "memory", "gpu": "gpus", "cpu": "cpus", "cmd": "command", "commands": "command"}
_COMMENT_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks", "description", "name")
_SIZE = r'"?\s*[-+]?[\d.,]*\d\.?(?:e[-+]?\d+)? ?(?:[kmgt]i?b?)?\s*"?'
_STARTS_WITH_SIZE = re.compile(rf"{_SIZE}[,;\t| ]", re.I)
# Matches a line that starts with two cells or with a missing value, as in `nan,1,python a.py`.
_BAD_SIZES = re.compile(
    r"""(?P<first>[^\s*,;=/'"]*) *([,;]) *[^\s*,;]* *\2 *[^\s,;]|(?P<missing>[-+]?(nan|inf|n/?a|null|none))[\t|]""",
    re.I,
)
_CSV_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_CELL_ERROR = re.compile(r'"?#(N/A|[A-Z/0]+[!?])"?[,;\t]')  # a spreadsheet's text for a broken formula
MAX_LINE = 2 * 1024**2  # more than Linux allows for a command
HYDRA_DIRECTIVE = "# style: hydra"
_FORMAT_HINT = "lines are all bare commands, or all memory, disk and command (1,6,python*train.py); start others with #"

Cells = tuple[tuple[str, str], ...]  # (column name, cell)
NumberedLine = tuple[int, str]  # (line number, text)


@dataclass(frozen=True)
class _Layout:
    """The columns of a command file."""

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


def _has_columns(line: str) -> bool:
    """Return whether a line starts with a size, and so has resource columns."""
    return bool(_STARTS_WITH_SIZE.match(line.lstrip(" \t,;")))


def _parse_header(line: str) -> _Layout | None:
    """Return the layout that a header line declares, or None if the line is not a header."""
    if _STARTS_WITH_SIZE.match(line):
        return None
    one_word = len(line.split()) == 1
    for separator in ",;\t|":
        names = tuple(map(_column_name, line.split(separator)))
        if "command" in names and (separator in line or one_word):
            _check_column_names(names)
            return _Layout(names, separator, has_header=True)
    return None


def _column_name(cell: str) -> str:
    name = re.sub(r"^request_|[\s_]*[(\[]?gb[)\]]?$", "", cell.strip(' "').lower())
    return _ALIASES.get(name, name)


def _check_column_names(names: tuple[str, ...]) -> None:
    for name in filter(None, names):
        if name not in (*RESOURCE_COLUMNS, *_COMMENT_COLUMNS, "command"):
            raise ValueError(f"the header names an unknown column {name!r}; {suggest(name, RESOURCE_COLUMNS)}")
        if names.count(name) > 1:
            raise ValueError(f"the header names {name!r} twice")


def _infer_layout(lines: Sequence[str]) -> _Layout | None:
    """Return the layout memory, disk, command if any line starts with a size, or None for bare commands."""
    sized = next(filter(_has_columns, lines), None)
    if sized is None:
        return None
    separator = next((mark for mark in ";\t|" if re.match(rf"\s*{_SIZE}[{mark}]", sized, re.I)), ",")
    columns = ["memory", "disk", "command"]
    if all(line.endswith(separator) for line in lines):
        columns.append("")  # a spreadsheet's empty last column
    return _Layout(tuple(columns), separator, has_header=False)


class _LineParser:
    """Parses the lines of one command file. `layout` is None if the lines are bare commands."""

    def __init__(self, layout: _Layout | None, defaults: Resources) -> None:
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
        if not layout.has_header and not _has_columns(line):
            _refuse_bad_size(line)
            raise ValueError("this line has no resource columns, but other lines have")
        cells = layout.split_cells(line)
        text = cells.get("command", "")
        _refuse_more_columns(text)
        resources = self._parse_resources(cells, layout)
        return Command(command_line.split(text), resources)

    def _parse_resources(self, cells: dict[str, str], layout: _Layout) -> Resources:
        """Return the resources in a line's cells. An empty cell means the default only under a header."""
        required = not layout.has_header
        sizes = tuple((name, cell) for name, cell in cells.items() if name in RESOURCE_COLUMNS and (cell or required))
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
    if command[:1].isdigit() and _has_columns(command):
        raise ValueError("there are more columns than expected; name them all in a header line")


def _unquote(cell: str) -> str:
    """Remove the CSV quoting that a spreadsheet adds to a cell."""
    match = _CSV_QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return match[1].replace('""', '"') if match else cell


def _line_error(path: str | Path, number: int, problem: object) -> HtsweepError:
    return HtsweepError(f"{path}:{number}: {problem}", _FORMAT_HINT)


def _line_too_long_error(path: str | Path, number: int) -> HtsweepError:
    problem = f"{path}:{number}: the line is over the limit of {MAX_LINE >> 20} MB"
    return HtsweepError(problem, "pass long values in a file")


def _check_file_size(path: str | Path) -> None:
    """Raise an error if a file has too many lines or too long a line, without loading it into memory."""
    lines = 0
    with open(path, encoding="utf-8", errors="replace") as stream:
        while block := stream.read(MAX_LINE // 2):
            lines += block.count("\n")
            rest = stream.readline(MAX_LINE + 1)
            if len(block.rpartition("\n")[2]) + len(rest) > MAX_LINE:
                raise _line_too_long_error(path, lines + 1)
            lines += rest.count("\n")
            if lines > MAX_RUNS + MAX_RUNS // 10:  # allow for comments and a header
                message = f"{path} has more than {lines - 1:,} lines; the limit is {MAX_RUNS:,} runs"
                raise HtsweepError(message, "split it into several sweeps")


def _read_lines(path: str | Path) -> Iterator[NumberedLine]:
    """Yield numbered lines, without comments and blank lines, and with backslash continuations joined."""
    _check_file_size(path)
    text = read_text(Path(path))
    _refuse_scheduler_file(path, text)
    start = 0
    pending = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not pending:
            start = number
            if line.lstrip(' \t"').startswith(("#", "sep=")) and not _CELL_ERROR.match(line):
                continue
        if line.endswith("\\") and (len(line) - len(line.rstrip("\\"))) % 2:
            pending += line[:-1]
            if len(pending) > MAX_LINE:
                raise _line_too_long_error(path, start)
            continue
        line = pending + line
        pending = ""
        if line.strip(' \t,;"\x1a\xa0'):
            yield start, line


def _looks_like_command(line: str) -> bool:
    first = line.replace("*", " ").strip(' \t"').split(" ")[0]
    has_flags = re.search(r"\*|\s--?[a-z]|\.(py|sh)\b", line)
    return bool(has_flags or re.match(r"python|\w+=|[\w.~]*/", first) or shutil.which(first))


def _is_title(line: str, others: list[NumberedLine]) -> bool:
    """Return whether a line looks like a title: not like a command, and no other line starts with its first word."""
    if not others or _has_columns(line) or _looks_like_command(line):
        return False
    first = line.split()[:1]
    return all(other.split()[:1] != first for _, other in others)


def _detect_layout(path: str | Path, lines: list[NumberedLine]) -> tuple[_Layout | None, list[NumberedLine]]:
    """Return the file's column layout, if it has one, and the lines that hold commands."""
    for index, (number, line) in enumerate(lines[:10]):
        try:
            layout = _parse_header(line)
        except ValueError as error:
            raise _line_error(path, number, error) from None
        if layout:
            below = lines[index + 1 :]  # lines above a header are a title
            return layout, [other for other in below if other[1] != line]
        if _has_columns(line) or _looks_like_command(line):
            break
    number, line = lines[0]
    if _is_title(line, lines[1:]):
        raise _line_error(path, number, f"{line.strip()[:40]!r} looks like a title, not a command")
    return _infer_layout([line for _, line in lines]), lines


def is_batch_script(text: str) -> bool:
    """Return whether a text is a script for Slurm's sbatch."""
    return bool(re.search(r"^#SBATCH\s+-", text, re.M))


def is_submit_file(text: str) -> bool:
    """Return whether a text is an HTCondor submit file."""
    has_executable = re.search(r"^[ \t]*executable([ \t]+=|=[ \t]*\S+[ \t]*$)", text, re.I | re.M)
    has_queue = re.search(r"^[ \t]*queue(\s|$)", text, re.I | re.M)
    return bool(has_executable or (has_queue and re.search(r"^[ \t]*(\w+[ \t]*=|include[ \t]*:)", text, re.M)))


def _refuse_scheduler_file(path: str | Path, text: str) -> None:
    start = text[:65536]
    if is_batch_script(start) or is_submit_file(start):
        kind = "a Slurm script" if is_batch_script(start) else "an HTCondor submit file"
        hint = f"turn it into a sweep with `htsweep import {shlex.quote(os.path.relpath(path))}`"
        raise HtsweepError(f"{path} is {kind}, not a list of commands", hint)


def read_numbered_commands(path: str | Path, defaults: Resources | None = None) -> list[tuple[int, Command]]:
    """Return every command with its line number, including duplicates."""
    lines = list(_read_lines(path))
    if not lines:
        raise HtsweepError(f"{path} holds no commands", _FORMAT_HINT)
    check_run_count(len(lines) - 1, str(path))
    for number, line in lines:
        if line.startswith(("<<<<<<<", ">>>>>>>")):
            raise _line_error(path, number, "the file holds an unresolved merge")
    layout, lines = _detect_layout(path, lines)
    if not lines:
        raise HtsweepError(f"{path} holds a header but no commands", _FORMAT_HINT)
    parser = _LineParser(layout, defaults or Resources())
    commands = []
    for number, line in lines:
        try:
            commands.append((number, parser.parse(line)))
        except ValueError as error:
            raise _line_error(path, number, error) from None
    return commands


def read_commands(path: str | Path, defaults: Resources | None = None) -> list[Command]:
    """Read a command file.

    Args:
        path: The file.
        defaults: The resources for columns that the file lacks; by default `Resources()`.

    Returns:
        The commands, in order. A repeated command is returned once, with a warning.

    Raises:
        HtsweepError: A line is invalid, or the file has no commands or too many.
        OSError: The file cannot be opened.
    """
    commands: dict[tuple[str, ...], Command] = {}
    duplicate_lines = []
    for number, command in read_numbered_commands(path, defaults):
        first = commands.setdefault(command.argv, command)
        if first is not command:
            duplicate_lines.append(number)
    if duplicate_lines:
        more = f" (and {units.plural(len(duplicate_lines) - 1, 'more line')})" if len(duplicate_lines) > 1 else ""
        log.warning(f"{path}:{duplicate_lines[0]}{more} repeats an earlier command, which counts once")
    return list(commands.values())


def read_style(path: Path) -> str:
    """Return "hydra" if the file has the comment `# style: hydra`, else an empty string."""
    return "hydra" if _find_directive(path, r"style: *hydra\b") else ""


def read_first_seed(path: Path) -> int:
    """Return the number in the file's `# first seed:` comment, or 0."""
    match = _find_directive(path, r"first[ _-]seed *[:=] *(\d{1,18})")
    return int(match[1]) if match else 0


def _find_directive(path: Path, pattern: str) -> re.Match[str] | None:
    with path.open(encoding="utf-8-sig") as stream:
        return re.search(rf'^[ \t"]*# *{pattern}', stream.read(4096), re.I | re.M)


def format_commands(commands: Iterable[Command], hydra: bool = False, first_seed: int = 0) -> str:
    commands = list(commands)
    needs_header = any(command.resources.gpus or command.resources.cpus != 1 for command in commands)
    columns = list(RESOURCE_COLUMNS) if needs_header else ["memory", "disk"]
    lines = [HYDRA_DIRECTIVE] if hydra else []
    if first_seed:
        lines.append(f"# first seed: {first_seed}")
    if needs_header:
        lines.append(",".join([*columns, "command"]))
    for command in commands:
        cells = [repr(getattr(command.resources, RESOURCE_COLUMNS[name][0])).removesuffix(".0") for name in columns]
        try:
            text = command_line.join(command_line.add_implied_program(command.argv))
        except ValueError as error:
            raise HtsweepError(f"cannot write {command.argv}: {error}") from None
        lines.append(",".join([*cells, "\\" + text if _has_columns(text) else text]))
    return "".join(line + "\n" for line in lines)


def write_commands(path: str | Path, commands: Iterable[Command], *, hydra: bool = False, first_seed: int = 0) -> int:
    """Write a command file, replacing any existing one.

    Args:
        path: The file.
        commands: The commands. Of several with the same arguments, only the first is written.
        hydra: Whether to mark the file as Hydra style, in which the seed is passed as `seed=N`.
        first_seed: The seed to start from when the sweep is submitted with a number of seeds.

    Returns:
        The number of commands written.

    Raises:
        HtsweepError: A command cannot be written as a line.
    """
    unique: dict[tuple[str, ...], Command] = {}
    for command in commands:
        unique.setdefault(command.argv, command)
    write_text(Path(path), format_commands(unique.values(), hydra, first_seed))
    return len(unique)


def rewrite_commands(path: Path, change: Callable[[Command], Command], defaults: Resources) -> None:
    """Apply `change` to each command in a file. Comments and blank lines stay where they are."""
    numbered = dict(read_numbered_commands(path, defaults))
    written = format_commands(map(change, numbered.values())).split("\n")[:-1]
    header_size = len(written) - len(numbered)
    changed = dict(zip(numbered, written[header_size:]))
    before = read_text(path).split("\n")[:-1]
    kept = {number: line for number, line in enumerate(before, 1) if line.strip()[:1] in ("", "#")}
    body = [line for _, line in sorted((kept | changed).items())]
    write_text(path, "".join(line + "\n" for line in [*written[:header_size], *body]))
