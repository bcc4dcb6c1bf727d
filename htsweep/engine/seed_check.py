"""Refusing a sweep whose seed cannot reach the program, since all its seeds would give the same run."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from htsweep import params
from htsweep.command_line import join
from htsweep.config.settings import Settings
from htsweep.errors import HtsweepError
from htsweep.sweeps import seeds
from htsweep.values import Command

_SHELL = re.compile(r"(.*/)?(ba|da|z|k)?sh")
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*!]|\bBASH_ARGV\b|\b(shift|getopts)\b|\bfor +\w+\s*(;|\n|do\b)")
_STARTS_A_PROGRAM = re.compile(
    r"\b(python[\d.]*(?= +(?!-c\b|-\s|-m pip\b|-V\b|--version|<<))|torchrun|accelerate|deepspeed|julia|Rscript|java)\s"
    r"|(^|[;&|]\s*|\b(exec|srun|mpirun|run|bash|sh) +)(\./\w|(\"?\$\S+ (-\w+ )*)?[\w./-]+\.(sh|py)\b)",
    re.M,
)
_SEED_VARIABLES = re.compile(r"\bHTSWEEP_(SEED|RUN)\b")
_MAX_SCRIPT_BYTES = 1024**2


def refuse_lost_seeds(root: Path, commands: Iterable[Command], settings: Settings) -> None:
    """Raise if a command's shell script drops the seed. `root` is the folder that holds the code.

    Only shell scripts can be checked here. A program that ignores its seed is noticed later, from its results.
    """
    if not settings.seed_args or _SEED_VARIABLES.search(" ".join([*settings.setup, *settings.env.values()])):
        return
    read = functools.cache(functools.partial(_read_script, root))
    for command in commands:
        if "{seed}" in "".join(command.argv):
            continue
        argv = seeds.with_seed(command.argv, 0, settings.seed_args)
        if (script := _shell_script(argv, read)) and _drops_seed(*script, settings.seed_args, read):
            raise HtsweepError(
                f"the seed cannot reach the program in `{join(command.argv, ' ')}`: the shell gets "
                f"`{' '.join(settings.seed_args)}`, and does not pass it on",
                'write {seed} where the program takes it, as in --seed {seed}, or add "$@" to that line of a script '
                "file; if the program needs no seed, set `seed_args: []`",
            )


def _read_script(root: Path, name: str) -> str:
    with suppress(OSError, ValueError):
        if os.path.isfile(root / name) and not os.path.isabs(name):
            with open(root / name, errors="replace") as stream:
                return stream.read(_MAX_SCRIPT_BYTES)
    return ""


def _shell_script(argv: Sequence[str], read: Callable[[str], str]) -> tuple[str, int] | None:
    """Return the shell text that a command runs, and the number of its last argument (2 for $2), or None."""
    start = next(index for index, argument in enumerate(argv) if argument != "env" and not re.match(r"\w+=", argument))
    first_line = read(argv[start]).partition("\n")[0] if "/" in argv[start] else ""
    if first_line.startswith("#!") and any(map(_SHELL.fullmatch, first_line.split())):
        return read(argv[start]), len(argv) - start - 1
    shell = next((index for index, argument in enumerate(argv) if _SHELL.fullmatch(argument)), None)
    if shell is None or any(params.is_python(argument) or argument.endswith(".py") for argument in argv[:shell]):
        return None
    position = shell + 1
    while position < len(argv) and argv[position].startswith(("-", "+")):
        position += 2 if re.fullmatch(r"[-+][a-z]*o", argv[position], re.I) else 1
    if position >= len(argv):
        return None
    if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in argv[shell + 1 : position]):
        return argv[position], len(argv) - position - 2  # the first argument after the text is $0
    return (text, len(argv) - position - 1) if (text := read(argv[position])) else None


def _drops_seed(text: str, last: int, seed_args: Sequence[str], read: Callable[[str], str]) -> bool:
    """Return whether a script starts a program, and uses neither the seed's argument nor its variable."""
    sourced = re.findall(r"(?:^|[\s;&])(?:source|\.) +[\"']?([\w./-]+)", text)
    text = re.sub(r"(?m)^[ \t]*(#.*)?", "", "\n".join([text, *map(read, sourced)]))
    first = last - len(seed_args) + 1
    positions = [first + index for index, arg in enumerate(seed_args) if "{seed}" in arg or "{run}" in arg]
    uses_position = any(re.search(rf"\$\{{?{position}(?!\d)", text) for position in positions)
    if uses_position or (first > 0 and _ALL_ARGUMENTS.search(text)):
        return False
    named = re.findall(r"[\w./-]+\.(?:py|sh)\b", text)
    return bool(_STARTS_A_PROGRAM.search(text)) and not any(map(_SEED_VARIABLES.search, [text, *map(read, named)]))
