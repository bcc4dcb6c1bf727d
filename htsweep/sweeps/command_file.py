"""Command files: one line per configuration, with or without resource columns."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from htsweep import command_line, units
from htsweep.errors import HtsweepError
from htsweep.files import read_text, write_text
from htsweep.progress import log
from htsweep.sweeps.columns import RESOURCE_COLUMNS as RESOURCE_COLUMNS
from htsweep.sweeps.columns import ColumnLayout, CommandLineParser, has_columns, infer_layout, parse_header
from htsweep.values import MAX_RUNS, Command, Resources, check_run_count

NumberedLine = tuple[int, str]  # (line number, text)

_CELL_ERROR = re.compile(r'"?#(N/A|[A-Z/0]+[!?])"?[,;\t]')  # a spreadsheet's text for a broken formula
MAX_LINE = 2 * 1024**2  # more than Linux allows for a command
HYDRA_DIRECTIVE = "# style: hydra"
_FORMAT_HINT = "lines are all bare commands, or all memory, disk and command (1,6,python*train.py); start others with #"


def _line_too_long_error(path: str | Path, number: int) -> HtsweepError:
    return HtsweepError(
        f"{path}:{number}: the line is over the limit of {MAX_LINE >> 20} MB", "pass long values in a file"
    )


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
    start = 0
    pending = ""
    for number, line in enumerate([*read_text(Path(path)).split("\n"), ""], 1):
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
    if not others or has_columns(line) or _looks_like_command(line):
        return False
    first = line.split()[:1]
    return all(other.split()[:1] != first for _, other in others)


def _line_error(path: str | Path, number: int, problem: object) -> HtsweepError:
    return HtsweepError(f"{path}:{number}: {problem}", _FORMAT_HINT)


def _detect_layout(path: str | Path, lines: list[NumberedLine]) -> tuple[ColumnLayout | None, list[NumberedLine]]:
    """Return the file's column layout, if it has one, and the lines that hold commands."""
    for index, (number, line) in enumerate(lines[:10]):
        try:
            layout = parse_header(line)
        except ValueError as error:
            raise _line_error(path, number, error) from None
        if layout:
            below = lines[index + 1 :]  # lines above a header are a title
            return layout, [other for other in below if other[1] != line]
        if has_columns(line) or _looks_like_command(line):
            break
    number, line = lines[0]
    if _is_title(line, lines[1:]):
        raise _line_error(path, number, f"{line.strip()[:40]!r} looks like a title, not a command")
    return infer_layout([line for _, line in lines]), lines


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
    reader = CommandLineParser(layout, defaults or Resources())
    commands = []
    for number, line in lines:
        try:
            commands.append((number, reader.parse(line)))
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
        lines.append(",".join([*cells, "\\" + text if has_columns(text) else text]))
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
