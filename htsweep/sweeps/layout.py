"""The folder under merged/ that `merge_as` gives a run."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.values import Command, Run

_PLACEHOLDER = re.compile(r"\{(seed|run|param\.([^{}]+))\}")
LONGEST_NAME = 240  # bytes; file systems take 255


def usable(template: str, commands: Iterable[Command]) -> str:
    """The template; or none, with a warning, if no command has one of its parameters. It may suit other sweeps."""
    if names := [name for _, name in _PLACEHOLDER.findall(template) if name]:
        known = {name for command in dict.fromkeys(commands) for name in params.of_command(command)}
        try:
            for name in names:
                params.resolve(name, known)
        except HtsweepError as problem:
            log.warning(f"merge_as is not used for this sweep, where {problem}; {problem.hint}")
            return ""
    return template


def folder(template: str, run: Run) -> str:
    """Runs with different identifying labels are never mixed. A value is one folder's name, whatever it holds."""
    apart = [value for name, value in params.apart(run.command).items() if f"{{param.{name}}}" not in template]
    if not template:
        return "/".join(apart)
    known = params.of_command(run.command)

    def value(match: re.Match[str]) -> str:
        if not match[2]:
            return str(run.seed if match[1] == "seed" else run.number)
        try:
            words = known[params.resolve(match[2], known)]
        except HtsweepError:
            return "none"
        return ",".join(words).replace("/", "_") if words else "true"

    parts = [_PLACEHOLDER.sub(value, part) for part in template.split("/") if part not in ("", ".")]
    names = [os.fsdecode(os.fsencode(part)[:LONGEST_NAME]) if part.strip(".") else "_" + part for part in parts]
    return posixpath.join("", *apart, *names)
