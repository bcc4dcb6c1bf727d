"""Chirp, by which an HTCondor job reaches its event log and its folder on the access point. A site may forbid it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket

CHIRP_TIMEOUT = 10  # seconds
CHIRP_BLOCK_BYTES = 1024**2


class ChirpRefused(OSError):
    """The access point refused a request. Any other OSError comes from the connection or a local file."""


class ChirpClient:
    """A connection to HTCondor's Chirp service. File names are not quoted, so they must hold no space."""

    def __init__(self, starter: socket.socket) -> None:
        self.starter, self.answers = starter, starter.makefile("rb")

    def request(self, line: str, data: bytes = b"") -> int:
        """Send a request, and return the number in the reply."""
        self.starter.sendall(line.encode() + b"\n" + data)
        reply = self.answers.readline().strip()
        if not reply:
            raise ConnectionError("Chirp hung up")
        if not reply.isdigit():
            raise ChirpRefused(f"Chirp refused {line.partition(' ')[0]}")
        return int(reply)

    def get(self, name: str) -> bytes:
        return self.answers.read(self.request(f"getfile {name}"))

    def put(self, name: str, path: str) -> None:
        """Upload the file at `path` as `name`. It appears complete or not at all."""
        handle = self.request(f"open {name}.part wct {os.stat(path).st_mode & 0o777}")
        self.answers.readline()  # the file's status
        try:
            with open(path, "rb") as source:
                for block in iter(lambda: source.read(CHIRP_BLOCK_BYTES), b""):
                    if self.request(f"write {handle} {len(block)}", block) != len(block):
                        raise ChirpRefused(f"{name} was cut short")
        finally:
            self.request(f"close {handle}")
        self.request(f"rename {name}.part {name}")

    def make_folder(self, name: str) -> None:
        with suppress(OSError):  # either the folder exists, or `put` will fail
            self.request(f"mkdir {name} {0o755}")


@contextmanager
def connect_chirp() -> Iterator[ChirpClient]:
    """Connect to Chirp. Raise OSError or ValueError if it is not available."""
    with open(os.environ.get("_CONDOR_CHIRP_CONFIG", "")) as config:
        host, port, cookie = config.read().split()
    import socket

    with socket.create_connection((host, int(port)), timeout=CHIRP_TIMEOUT) as starter:
        client = ChirpClient(starter)
        with client.answers:
            client.request(f"cookie {cookie}")
            yield client
