"""Entries of `inputs` that have placeholders, and so name another file for each run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.values import Command
from htsweep.worker.patterns import verdict

PLACEHOLDER = re.compile(r"\{(seed|param\.[^{}]+)\}")


def shared(inputs: Iterable[str]) -> list[str]:
    return [given for given in inputs if not PLACEHOLDER.search(given)]


def patterns(inputs: Iterable[str]) -> list[str]:
    return list(filter(PLACEHOLDER.search, inputs))


def of(inputs: Iterable[str], command: Command, seed: int) -> tuple[str, ...]:
    """A run's own. An entry with a parameter that the run lacks may be meant for other commands, and is left out."""
    found = []
    for pattern in patterns(inputs):
        with suppress(HtsweepError):
            found.append(params.filled(pattern, command).replace("{seed}", str(seed)))
    return tuple(dict.fromkeys(found))


def fitting(inputs: Iterable[str], name: str) -> str | None:
    """The entry that could stand for this file of the project's, or for a folder above it."""
    return next((one for one in patterns(inputs) if verdict(["./" + PLACEHOLDER.sub("*", one)], name)), None)
