"""The one family of errors that users see. Only the command line prints them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Literal, NamedTuple


class HtsweepError(Exception):
    """Something the user can mend: the place and the problem, then the next step."""

    exit_status = 2

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class SchedulerError(HtsweepError):
    """The scheduler refused, and took nothing."""

    exit_status = 1


class NoAnswer(SchedulerError):
    """The scheduler did not answer, so what it did with the request is unknown."""


class PartlyRefused(SchedulerError):
    """The scheduler took some of a batch, and the runs that it refused have failed."""


class Finding(NamedTuple):
    """What a check found, for commands that report several faults and not just the first."""

    level: Literal["ok", "warning", "error"]
    text: str
    fix: str = ""


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    known = sorted(choices)
    near = [one for one in known if one.lower() == word.lower()] or difflib.get_close_matches(word, known, 1, likeness)
    return near[0] if near else None


def suggest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    known = sorted(choices)
    near = nearest(word, known, likeness)
    return f"did you mean {near!r}?" if near else f"choose from: {', '.join(known[:30]) or '(there are none)'}"
