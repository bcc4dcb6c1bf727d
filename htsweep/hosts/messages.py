"""What the two ends say to each other. Both are the same version of htsweep, so nothing here is a stored format."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional, TypeVar

import msgspec

NOT_INSTALLED, OUT_OF_DATE = 250, 251  # exit statuses, before anything has been done
DONE = 249  # in place of 0, which a login that never came to our command gives too
ANSWER = b"htsweep answers "  # starts the line that holds an Answer. Files may follow it, as a tarball.
T = TypeVar("T")


class Entry(NamedTuple):
    """Of a file, a link or a folder. What differs in any of these has changed."""

    kind: str
    size: int = 0
    time: int = 0
    runnable: bool = False
    link: str = ""


@dataclass
class Request:
    """It travels on the command line, and so holds no secret."""

    verb: str
    host: str  # as the user calls it
    folder: str
    project: str  # its id
    origin: str  # where that is, for people
    inside: str = "."  # the working folder
    descriptions: str = ""  # a digest of those that the host must have first
    secrets: str = ""  # the name under which they wait on the host
    stages: bool = False  # whether the code came ahead
    words: list[str] = field(default_factory=list)


@dataclass
class Source:
    """What git says of the project on the user's own machine."""

    commit: Optional[str]
    dirty: bool
    code: list[str]  # the snapshot's files
    revisions: dict[str, str]  # the commit behind each name that the command uses
    prefix: str  # of the project in its repository
    written: tuple[str, ...]  # the hashes of the figures and tables that htsweep has written


@dataclass
class Offer:
    entries: dict[str, Entry]
    descriptions: list[str]  # those of them that describe sweeps and settings
    source: Optional[Source] = None  # unless they are all that is offered
    gone: list[str] = field(default_factory=list)


@dataclass
class Wants:
    folder: str
    files: list[str]
    commits: list[str]
    unlisted: list[str]  # it was sent these once; they may have been deleted since

    @property
    def is_content(self) -> bool:
        """Then the host has taken the offer as it is, and needs no further request."""
        return not (self.files or self.commits or self.unlisted)


@dataclass
class Answer:
    value: Any = None
    notes: list[tuple[int, str]] = field(default_factory=list)  # what was logged, with its level
    problem: Optional[tuple[str, str, int]] = None  # with its hint and its exit status


def text(message: object) -> bytes:
    """Through `json`, which keeps names that are not UTF-8."""
    return json.dumps(message, default=vars).encode()


def as_a(kind: type[T], value: Any) -> T:
    return msgspec.convert(value, kind, str_keys=True)


def as_a_word(request: Request) -> str:
    """That no shell can misread."""
    return base64.b64encode(text(request)).decode()


def of_a_word(word: str) -> Request:
    return Request(**json.loads(base64.b64decode(word)))
