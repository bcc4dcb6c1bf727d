"""The sweep file that `htsweep run` writes for a command line, and extends when it is called again."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from htsweep.config import yaml_document
from htsweep.model import command_line, parameters
from htsweep.model.errors import HtsweepError
from htsweep.sweeps.yaml_keys import RESERVED_NAMES
from htsweep.util.files import read_text

GridTable = dict[str, Any]  # one grid of a YAML sweep: its `command` and `sweep_params`
_HEADER = "# Written by `htsweep run`, which adds to this file until you edit it. Checksum: {}\n"
_TOKEN = re.compile(r"""(?<![^,\[ ])("[^"]*"|'[^']*')|.""", re.S)  # a quote counts only at the start of a value
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~\[]|\{[^{}]*(,|\.\.)")


def read_values(name: str, text: str, folder: str) -> Any:
    """Parse the values of `-P NAME=A,B`. `folder` is the current one, relative to the project."""
    if text.startswith("glob:"):
        pattern = text.removeprefix("glob:")
        return {"glob": pattern if pattern.startswith(("~", "$")) else os.path.normpath(os.path.join(folder, pattern))}
    if text.endswith(",") and name != "seed":
        raise HtsweepError(f"-P {name}={text} ends in a comma", "write the values with no spaces between them")
    words, depth = [""], 0
    for match in _TOKEN.finditer(text):
        depth += {"[": 1, "]": -1}.get(match[0], 0)
        if match[0] == "," and not depth:
            words.append("")
        else:
            words[-1] += match[0]
    if not (words := list(filter(None, map(str.strip, words)))):
        raise HtsweepError(f"-P {name} has no values", f"write them as in -P {name}=1,2")
    return [yaml_document.parse(word, f"-P {name}") if word[0] in "[\"'" else word for word in words]


def parameter_name(name: str) -> str:
    """Return the key for a parameter of `-P`. It is always meant for the program, even if it is called `gpus`."""
    return f"--{name}" if name in RESERVED_NAMES - {"seed"} else name


def read_shell_lines(lines: Iterable[str]) -> list[tuple[str, ...]]:
    """Return a command for each line. A line that needs a shell, such as one with a pipe, is run by bash."""
    commands = []
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            if words := shlex.split(line, comments=line.startswith("#")):
                unquoted = re.sub(r"""'[^']*'|"[^"$`]*\"""", "", line)
                needs_shell = _SHELL_SYNTAX.search(unquoted) or " #" in unquoted
                commands.append(("bash", "-c", line) if needs_shell else command_line.add_implied_program(words))
        except ValueError as error:
            raise HtsweepError(f"stdin:{number}: this is not a command: {error}") from None
    if not commands:
        raise HtsweepError("stdin has no commands", "pipe in one command for each line")
    return commands


def default_name(argv: Sequence[str]) -> str:
    """Return the name of the command's script, or else of its program."""
    words = argv[index].split() if (index := parameters.find_shell_script(argv)) else argv
    program = argv[0] if index else argv[min(parameters.find_arguments_start(argv), len(argv)) - 1]
    script = next((word for word in words if re.search(r"\.(py|sh|[rR]|jl)$", word)), None)
    name = Path(script).stem if script else os.path.basename(program)
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] or "run"


def read_own_file(path: Path, display_name: str) -> dict[str, Any]:
    """Return the keys of a file that `run` wrote. Raise an error for any other file."""
    header, _, body = read_text(path).partition("\n")
    if header + "\n" != _HEADER.format(_checksum(body)):
        how = "has been edited" if header.startswith(_HEADER[:24]) else "was not written by `htsweep run`"
        hint = f"`htsweep submit {shlex.quote(path.stem)}` submits it; for another sweep, add --name NAME"
        raise HtsweepError(f"{display_name} {how}, so it is left as it is", hint)
    return dict(yaml_document.load(path, display_name))


def extend(earlier: Mapping[str, Any], grids: Sequence[GridTable], keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's keys with more grids and other settings."""
    own = {name: earlier[name] for name in ("command", "sweep_params") if name in earlier}
    by_command: dict[str, list[GridTable]] = {}
    for grid in [*([own | part for part in earlier.get("join", [{}])] if earlier else []), *grids]:
        alike = by_command.setdefault(grid["command"], [])
        for other in list(alike):
            if union := _union(other, grid):
                alike.remove(other)
                grid = union
        alike.append(grid)
    combined = [grid for alike in by_command.values() for grid in alike]
    others = {name: value for name, value in earlier.items() if name not in (*own, "join")}
    return (combined[0] if len(combined) == 1 else {"join": combined}) | yaml_document.merge(others, dict(keys))


def _union(first: GridTable, second: GridTable) -> GridTable | None:
    """Return one grid with exactly the points of two, if there is one."""
    old, new = first.get("sweep_params", {}), second.get("sweep_params", {})
    differing = [name for name in old if old[name] != new.get(name)]
    if old.keys() != new.keys() or not all(isinstance(axes[name], list) for axes in (old, new) for name in differing):
        return None
    gains = [name for name in differing if any(value not in old[name] for value in new[name])]
    losses = [name for name in differing if any(value not in new[name] for value in old[name])]
    if gains and losses and len({*gains, *losses}) > 1:
        return None
    axes = old | {name: [*old[name], *(value for value in new[name] if value not in old[name])] for name in gains}
    return first | {"sweep_params": axes} if axes else first


def format_file(table: Mapping[str, Any]) -> str:
    body = yaml_document.dump(table)
    return _HEADER.format(_checksum(body)) + body


def _checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:12]
