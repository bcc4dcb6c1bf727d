"""Command files: a line per configuration, with or without resource columns."""

from __future__ import annotations

import csv
import functools
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsweep import command_line, units
from htsweep.errors import HtsweepError, suggest
from htsweep.files import read_text, write_text
from htsweep.progress import log
from htsweep.values import MAX_RUNS, Command, Resources, check_size

COLUMNS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "memory": ("memory_gb", units.gigabytes),
    "disk": ("disk_gb", units.gigabytes),
    "gpus": ("gpus", units.count),
    "cpus": ("cpus", units.positive),
}
_ALIASES = {"mem": "memory", "ram": "memory", "gpu": "gpus", "cpu": "cpus", "cmd": "command", "commands": "command"}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description", "name")
_SIZE = r'"?\s*[-+]?[\d.,]*\d\.?(?:e[-+]?\d+)? ?(?:[kmgt]i?b?)?\s*"?'
_STARTS_WITH_SIZE = re.compile(rf"{_SIZE}[,;\t| ]", re.I)
_CELL_ERROR = re.compile(r'"?#(N/A|[A-Z/0]+[!?])"?[,;\t]')  # what a spreadsheet leaves of a broken formula
# Two cells where no command would have them, or a missing value, as in `nan,1,python a.py`.
_BAD_SIZES = re.compile(
    r"""(?P<first>[^\s*,;=/'"]*) *([,;]) *[^\s*,;]* *\2 *[^\s,;]|(?P<missing>[-+]?(nan|inf|n/?a|null|none))[\t|]""",
    re.I,
)
_CSV_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
MAX_LINE = 2 * 1024**2  # more than Linux lets a command have
HYDRA = "# style: hydra"
_HINT = "lines are all bare commands, or all memory, disk and command (1,6,python*train.py); start others with #"


@dataclass(frozen=True)
class _Layout:
    columns: tuple[str, ...]
    separator: str = ","

    def cells(self, line: str) -> dict[str, str]:
        filled = "".join("x" if name else " " for name in self.columns).rstrip()
        if self.columns[len(filled) - 1] != "command":
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            if any(cells[len(self.columns) :]):
                raise ValueError("the line has more cells than the header; make the command the last column")
            return dict(zip(self.columns, cells))
        line = line.removesuffix(self.separator * (len(self.columns) - len(filled)))
        cells = line.split(self.separator, len(filled) - 1)
        if len(cells) < len(filled):
            raise ValueError(f"{self.columns[len(cells) - 1]} is missing: expected {', '.join(self.columns)}")
        return {name: _unquoted(cell.strip(" \t")) for name, cell in zip(self.columns, cells)}


def _unquoted(cell: str) -> str:
    """A cell as it was before a spreadsheet saved it."""
    match = _CSV_QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return match[1].replace('""', '"') if match else cell


def _too_long(path: str | Path, number: int) -> HtsweepError:
    return HtsweepError(
        f"{path}:{number}: the line is over the limit of {MAX_LINE >> 20} MB", "pass long values in a file"
    )


def _measure(path: str | Path) -> None:
    """Refuse a file that is past the limits, before any time or memory is spent on it."""
    lines = 0
    with open(path, encoding="utf-8", errors="replace") as stream:
        while block := stream.read(MAX_LINE // 2):
            lines += block.count("\n")
            rest = stream.readline(MAX_LINE + 1)
            if len(block.rpartition("\n")[2]) + len(rest) > MAX_LINE:
                raise _too_long(path, lines + 1)
            lines += rest.endswith("\n")
            if lines > MAX_RUNS + MAX_RUNS // 10:  # room for comments and a header
                problem = f"{path} has more than {lines - 1:,} lines; the limit is {MAX_RUNS:,} runs"
                raise HtsweepError(problem, "split it into several sweeps")


def _lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Numbered lines that say something, with backslash continuations joined."""
    _measure(path)
    start, pending = 0, ""
    for number, line in enumerate([*read_text(Path(path)).split("\n"), ""], 1):
        if not pending:
            start = number
            if line.lstrip(' \t"').startswith(("#", "sep=")) and not _CELL_ERROR.match(line):
                continue
        if line.endswith("\\") and (len(line) - len(line.rstrip("\\"))) % 2:
            pending += line[:-1]
            if len(pending) > MAX_LINE:
                raise _too_long(path, start)
            continue
        line, pending = pending + line, ""
        if line.strip(' \t,;"\x1a\xa0'):
            yield start, line


def _header(line: str) -> _Layout | None:
    for separator in ",;\t|":
        cells = [re.sub(r"^request_|[\s_]*[(\[]?gb[)\]]?$", "", c.strip(' "').lower()) for c in line.split(separator)]
        names = tuple(_ALIASES.get(cell, cell) for cell in cells)
        if "command" in names and (separator in line or len(line.split()) == 1) and not _STARTS_WITH_SIZE.match(line):
            for name in filter(None, names):
                if name not in (*COLUMNS, *_REMARKS, "command"):
                    raise ValueError(f"the header names an unknown column {name!r}; {suggest(name, COLUMNS)}")
                if names.count(name) > 1:
                    raise ValueError(f"the header names {name!r} twice")
            return _Layout(names, separator)
    return None


def _has_columns(line: str) -> bool:
    return bool(_STARTS_WITH_SIZE.match(line.lstrip(" \t,;")))


def _looks_like_command(line: str) -> bool:
    first = line.replace("*", " ").strip(' \t"').split(" ")[0]
    has_flags = re.search(r"\*|\s--?[a-z]|\.(py|sh)\b", line)
    return bool(has_flags or re.match(r"python|\w+=|[\w.~]*/", first) or shutil.which(first))


def _unheaded(line: str, lines: list[tuple[int, str]]) -> _Layout:
    separator = next((s for s in ";\t|" if re.match(rf"\s*{_SIZE}[{s}]", line, re.I)), ",")
    padded = all(other.endswith(separator) for _, other in lines)  # a spreadsheet's empty last column
    return _Layout(("memory", "disk", "command", *[""] * padded), separator)


def numbered_commands(path: str | Path, defaults: Resources | None = None) -> list[tuple[int, Command]]:
    """Every command with its line number, repeats included."""
    lines = list(_lines(path))
    if not lines:
        raise HtsweepError(f"{path} holds no commands", _HINT)
    check_size(len(lines) - 1, str(path))
    base = defaults or Resources()

    @functools.cache
    def resources(cells: tuple[tuple[str, str], ...], separator: str) -> Resources:
        given = {}
        for name, text in cells:
            field, read = COLUMNS[name]
            try:
                given[field] = read(text if separator == "," else re.sub(r",(?=\d\d?\b)", ".", text))
            except ValueError as problem:
                raise ValueError(f"{name} {problem}") from None
        return replace(base, **given)

    commands = []
    number = 0
    try:
        for number, line in lines:  # noqa: B007 (the handler below names the line)
            if line.startswith(("<<<<<<<", ">>>>>>>")):
                raise ValueError("the file holds an unresolved merge")
        layout, header = None, ""
        for index, (number, line) in enumerate(lines[:10]):  # noqa: B007
            if layout := _header(line):
                header, lines = line, lines[index + 1 :]  # what stands above a header is a title
                break
            if _has_columns(line) or _looks_like_command(line):
                break
        if not layout:
            layout = next((_unheaded(line, lines) for _, line in lines if _has_columns(line)), None)
            number, line = lines[0]
            if not _has_columns(line) and not _looks_like_command(line) and _stands_alone(line, lines):
                raise ValueError(f"{line.strip()[:40]!r} looks like a title, not a command")
        for number, line in lines:
            if line == header:
                continue
            if not header and not _has_columns(line):
                if bad := _BAD_SIZES.match(line.lstrip()):
                    resources((("memory", bad["first"] or bad["missing"] or ""),), ",")
                if layout:
                    raise ValueError("this line has no resource columns, but other lines have")
            cells = layout.cells(line) if layout else {"command": _unquoted(line.strip(" \t"))}
            text = cells.pop("command", "")
            if text[:1].isdigit() and _has_columns(text):
                raise ValueError("there are more columns than expected; name them all in a header line")
            given = tuple((name, cell) for name, cell in cells.items() if name in COLUMNS and (cell or not header))
            asked = resources(given, layout.separator) if layout else base
            commands.append((number, Command(command_line.split(text), asked)))
    except ValueError as problem:
        raise HtsweepError(f"{path}:{number}: {problem}", _HINT) from None
    if not commands:
        raise HtsweepError(f"{path} holds a header but no commands", _HINT)
    return commands


def read_commands(path: str | Path, defaults: Resources | None = None) -> list[Command]:
    """The commands of a file, in order and each once. `defaults` fill the columns that the file lacks."""
    commands: dict[tuple[str, ...], Command] = {}
    repeats = [n for n, one in numbered_commands(path, defaults) if commands.setdefault(one.argv, one) is not one]
    if repeats:
        more = f" (and {units.plural(len(repeats) - 1, 'more line')})" if repeats[1:] else ""
        log.warning(f"{path}:{repeats[0]}{more} repeats an earlier command, which counts once")
    return list(commands.values())


def read_style(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as stream:
        return "hydra" if re.search(r'^"?# *style: *hydra\b', stream.read(4096), re.I | re.M) else ""


def _stands_alone(line: str, lines: list[tuple[int, str]]) -> bool:
    """Whether no other line starts with the same word, as lines that call one program would."""
    first = line.split()[:1]
    return len(lines) > 1 and all(other.split()[:1] != first for _, other in lines[1:])


def format_commands(commands: Iterable[Command], hydra: bool = False) -> str:
    commands = list(commands)
    extra = any(command.resources.gpus or command.resources.cpus != 1 for command in commands)
    columns = list(COLUMNS) if extra else ["memory", "disk"]
    lines = [HYDRA] if hydra else []
    if extra:
        lines.append(",".join([*columns, "command"]))
    for command in commands:
        asked = [repr(getattr(command.resources, COLUMNS[name][0])).removesuffix(".0") for name in columns]
        try:
            text = command_line.join(command_line.complete(command.argv))
        except ValueError as problem:
            raise HtsweepError(f"cannot write {command.argv}: {problem}") from None
        lines.append(",".join([*asked, "\\" + text if _has_columns(text) else text]))
    return "".join(line + "\n" for line in lines)


def write_commands(path: str | Path, commands: Iterable[Command], *, hydra: bool = False) -> int:
    """Write a command file, each command once, and return their number. With `hydra`, it names that style."""
    unique: dict[tuple[str, ...], Command] = {}
    for command in commands:
        unique.setdefault(command.argv, command)
    write_text(Path(path), format_commands(unique.values(), hydra))
    return len(unique)


def rewrite(path: Path, change: Callable[[Command], Command], defaults: Resources) -> None:
    """Write a file again with each command changed, and its comments and blank lines where they were."""
    numbered = dict(numbered_commands(path, defaults))
    written = format_commands(map(change, numbered.values())).split("\n")[:-1]
    header = written[: len(written) - len(numbered)]
    kept = {n: line for n, line in enumerate(read_text(path).split("\n")[:-1], 1) if line.strip()[:1] in ("", "#")}
    lines = sorted((kept | dict(zip(numbered, written[len(header) :]))).items())
    write_text(path, "".join(line + "\n" for line in [*header, *(line for _, line in lines)]))
