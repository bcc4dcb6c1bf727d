"""The folder under merged/ that the `merge_as` setting gives each run."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable

from htsweep.model.errors import HtsweepError
from htsweep.model.parameters import identifying_labels, parse_command, resolve_name
from htsweep.model.values import Command, Run
from htsweep.util.console import log

_PLACEHOLDER = re.compile(r"\{(seed|run|param\.([^{}]+))\}")
MAX_NAME_BYTES = 240  # file systems allow 255


def usable_template(template: str, commands: Iterable[Command]) -> str:
    """Return the template, or warn and return "" if it uses a parameter that no command has.

    This is not an error, because the template may be meant for the project's other sweeps.
    """
    if names := [name for _, name in _PLACEHOLDER.findall(template) if name]:
        parameters = {name for command in dict.fromkeys(commands) for name in parse_command(command)}
        try:
            for name in names:
                resolve_name(name, parameters)
        except HtsweepError as error:
            log.warning(f"merge_as is not used for this sweep: {error}; {error.hint}")
            return ""
    return template


def run_folder(template: str, run: Run) -> str:
    """Return a run's folder, relative to merged/.

    Runs with different identifying labels always get different folders. A slash in a value creates no subfolder.
    """
    labels = identifying_labels(run.command)
    label_folders = [value for name, value in labels.items() if f"{{param.{name}}}" not in template]
    if not template:
        return "/".join(label_folders)
    parameters = parse_command(run.command)

    def fill(match: re.Match[str]) -> str:
        if not match[2]:
            return str(run.given_seed if match[1] == "seed" else run.number).lower()
        try:
            words = parameters[resolve_name(match[2], parameters)]
        except HtsweepError:
            return "none"
        return ",".join(words).replace("/", "_") if words else "true"

    parts = [_PLACEHOLDER.sub(fill, part) for part in template.split("/") if part not in ("", ".")]
    names = [os.fsdecode(os.fsencode(part)[:MAX_NAME_BYTES]) if part.strip(".") else "_" + part for part in parts]
    return posixpath.join("", *label_folders, *names)
