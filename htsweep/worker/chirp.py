"""Chirp, by which an HTCondor job reaches its event log and its folder on the access point. A site may forbid it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket

PATIENCE = 10  # seconds
BLOCK = 1024**2


class Refused(OSError):
    """The access point refused a request. Any other OSError comes from the connection or a local file."""


class Chirp:
    """A connection to HTCondor's Chirp service. File names are not quoted, so they must hold no space."""

    def __init__(self, starter: socket.socket) -> None:
        self.starter, self.answers = starter, starter.makefile("rb")

    def ask(self, request: str, data: bytes = b"") -> int:
        """Send a request, and return the number in the reply."""
        self.starter.sendall(request.encode() + b"\n" + data)
        reply = self.answers.readline().strip()
        if not reply:
            raise ConnectionError("Chirp hung up")
        if not reply.isdigit():
            raise Refused(f"Chirp refused {request.partition(' ')[0]}")
        return int(reply)

    def get(self, name: str) -> bytes:
        return self.answers.read(self.ask(f"getfile {name}"))

    def put(self, name: str, path: str) -> None:
        """Upload the file at `path` as `name`. It appears complete or not at all."""
        handle = self.ask(f"open {name}.part wct {os.stat(path).st_mode & 0o777}")
        self.answers.readline()  # the file's status
        try:
            with open(path, "rb") as source:
                for block in iter(lambda: source.read(BLOCK), b""):
                    if self.ask(f"write {handle} {len(block)}", block) != len(block):
                        raise Refused(f"{name} was cut short")
        finally:
            self.ask(f"close {handle}")
        self.ask(f"rename {name}.part {name}")

    def make_folder(self, name: str) -> None:
        with suppress(OSError):  # either the folder exists, or `put` will fail
            self.ask(f"mkdir {name} {0o755}")


@contextmanager
def connected() -> Iterator[Chirp]:
    """Connect to Chirp. Raise OSError or ValueError if it is not available."""
    with open(os.environ.get("_CONDOR_CHIRP_CONFIG", "")) as config:
        host, port, cookie = config.read().split()
    import socket

    with socket.create_connection((host, int(port)), timeout=PATIENCE) as starter:
        client = Chirp(starter)
        with client.answers:
            client.ask(f"cookie {cookie}")
            yield client
