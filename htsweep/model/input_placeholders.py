"""Entries of `inputs` with placeholders such as {seed}, which name a different file for each run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command
from htsweep.worker.file_patterns import match_patterns

PLACEHOLDER = re.compile(r"\{(seed|param\.[^{}]+)\}")


def shared_inputs(inputs: Iterable[str]) -> list[str]:
    """Return the entries without placeholders, which every run gets."""
    return [entry for entry in inputs if not PLACEHOLDER.search(entry)]


def per_run_patterns(inputs: Iterable[str]) -> list[str]:
    return list(filter(PLACEHOLDER.search, inputs))


def fill_for_run(inputs: Iterable[str], command: Command, seed: int) -> tuple[str, ...]:
    """Return one run's own inputs: the files that globs matched for it, and the entries with placeholders, filled in.

    An entry that names a parameter which the run lacks is skipped, since it may be meant for other commands.
    """
    names = [path for path, _ in command.files]
    for pattern in per_run_patterns(inputs):
        with suppress(HtsweepError):
            names.append(parameters.fill_placeholders(pattern, command).replace("{seed}", str(seed)))
    return tuple(dict.fromkeys(names))


def find_matching(inputs: Iterable[str], name: str) -> str | None:
    """Return the entry with placeholders that could match a project file or a folder above it, if there is one."""
    for pattern in per_run_patterns(inputs):
        if match_patterns(["./" + PLACEHOLDER.sub("*", pattern)], name):
            return pattern
    return None
