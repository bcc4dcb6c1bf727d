"""The messages between the user's machine and a host. Both run the same htsweep, so none is a stored format."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional, TypeVar

import msgspec

NOT_INSTALLED, OUT_OF_DATE = 250, 251  # exit statuses of a request that has done nothing
DONE = 249  # success; 0 is not used, since a login that never ran our command returns 0 too
ANSWER_PREFIX = b"htsweep answers "  # starts the line that holds a HostAnswer. Files may follow it, as a tarball.
T = TypeVar("T")


class PathInfo(NamedTuple):
    """The metadata of a file, link or folder. A difference in any field counts as a change."""

    kind: str
    size: int = 0
    time: int = 0
    runnable: bool = False
    link: str = ""


@dataclass
class HostRequest:
    """One request to the agent on the host. It is passed on the command line, so it must hold no secret."""

    action: str  # "run" for a command line, or else a method of HostAgent
    host: str  # as the user calls it
    folder: str
    project_id: str
    origin: str  # the project's machine and path, for messages
    working_folder: str = "."  # relative to the project
    descriptions_hash: str = ""  # of the sweep and settings files that the host must have first
    secrets_file: str = ""  # the name of the file on the host that holds the uploaded secrets
    code_uploaded: bool = False
    argv: list[str] = field(default_factory=list)


@dataclass
class GitState:
    """The git state of the project on the user's machine."""

    commit: Optional[str]
    dirty: bool
    code: list[str]  # the snapshot's files
    revisions: dict[str, str]  # the commit behind each name that the command uses
    prefix: str  # of the project in its repository
    outputs: tuple[str, ...]  # the hashes of the figures and tables that htsweep has written


@dataclass
class UploadOffer:
    """The files that the user's machine can upload."""

    entries: dict[str, PathInfo]
    descriptions: list[str]  # the names of the sweep and settings files among them
    git_state: Optional[GitState] = None  # None if only descriptions are offered
    deleted: list[str] = field(default_factory=list)  # since an earlier upload


@dataclass
class NeededFiles:
    """The host's reply to an offer: what it needs to have uploaded."""

    folder: str
    files: list[str]
    commits: list[str]
    unlisted: list[str]  # uploaded earlier but not in this offer, so perhaps deleted since

    @property
    def is_up_to_date(self) -> bool:
        """Whether nothing is needed. The host has then applied the offer, and needs no further request."""
        return not (self.files or self.commits or self.unlisted)


@dataclass
class HostAnswer:
    """The agent's reply to a request."""

    value: Any = None
    notes: list[tuple[int, str]] = field(default_factory=list)  # log level and message
    error: Optional[tuple[str, str, int]] = None  # message, hint, exit status


def encode(message: object) -> bytes:
    """Encode a message with `json`, which keeps file names that are not UTF-8."""
    return json.dumps(message, default=vars).encode()


def convert(message_type: type[T], value: Any) -> T:
    """Convert decoded JSON to a message type."""
    return msgspec.convert(value, message_type, str_keys=True)


def encode_request(request: HostRequest) -> str:
    """Encode a request as one argument that no shell can misread."""
    return base64.b64encode(encode(request)).decode()


def decode_request(argument: str) -> HostRequest:
    return HostRequest(**json.loads(base64.b64decode(argument)))
