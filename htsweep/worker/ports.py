"""Where a run's processes listen."""

from __future__ import annotations

import socket

LOOPBACK = "127.0.0.1"


def listen_on(host: str) -> str:
    """Where to listen so as to be reached under a host name: on loopback if that will do."""
    if host == "localhost":
        return LOOPBACK
    return host if host.startswith("127.") else "0.0.0.0"


def free_port(host: str = LOOPBACK) -> int:
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]
