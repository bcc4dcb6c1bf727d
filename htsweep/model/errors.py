"""The errors that users see, and hints for misspelt names. Only the command line prints errors."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple


class HtsweepError(Exception):
    """A problem that the user can fix, such as a bad setting or an unknown sweep.

    Args:
        message: Where the problem is and what it is. `str(error)` returns it.
        hint: What to do next, or an empty string. It is kept as the attribute `hint`.
    """

    exit_status = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class VersionConflict(HtsweepError):
    """A submission would mix versions. Each of `choices` is a keyword of `submit`, its value, and its effect."""

    def __init__(self, message: str, choices: Sequence[tuple[str, object, str]], extra_hint: str = "") -> None:
        flags = [f"--{key.replace('_', '-')}{'' if value is True else f' {value}'}" for key, value, _ in choices]
        lines = [f"  {flag:{max(map(len, flags))}}  {effect}" for flag, (_, _, effect) in zip(flags, choices)]
        lines += [extra_hint] if extra_hint else []
        super().__init__(message, "\n".join(["nothing was submitted; add one of these:", *lines]))
        self.choices, self.flags, self.extra_hint = choices, flags, extra_hint


class SchedulerError(HtsweepError):
    """The scheduler refused the request and queued nothing."""

    exit_status = 1


class SchedulerNoAnswer(SchedulerError):
    """The scheduler did not answer, so the request may or may not have taken effect."""


class BatchPartlyRefused(SchedulerError):
    """The scheduler accepted only part of a batch. The refused runs count as failed."""


class CheckResult(NamedTuple):
    """The result of one check, for commands that report all problems instead of stopping at the first.

    `settings` are the values that fix the problem, by dotted name, such as `{"slurm.scratch": "/work"}`.
    """

    level: Literal["ok", "warning", "error"]
    text: str
    fix: str = ""
    settings: Mapping[str, object] = MappingProxyType({})

    def __hash__(self) -> int:
        return hash((self.level, self.text, self.fix))  # a mapping has no hash


def closest_match(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice most similar to `word`, or None if none is close. `cutoff` is as in difflib."""
    names = sorted(choices)
    matches = [name for name in names if name.lower() == word.lower()]
    matches = matches or difflib.get_close_matches(word, names, 1, cutoff)
    return matches[0] if matches else None


def suggest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a hint for a misspelt word: the closest choice, or else a list of the choices."""
    names = sorted(choices)
    match = closest_match(word, names, cutoff)
    listed = ", ".join(names[:30]) + (", ..." if names[30:] else "")
    return f"did you mean {match!r}?" if match else f"choose from: {listed or '(there are none)'}"
