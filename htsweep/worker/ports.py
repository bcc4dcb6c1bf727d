"""Addresses and ports for a run's processes to listen on."""

from __future__ import annotations

LOOPBACK = "127.0.0.1"


def bind_address(host: str) -> str:
    """Return the address to bind in order to be reached as `host`: loopback, if that is enough."""
    if host == "localhost":
        return LOOPBACK
    return host if host.startswith("127.") else "0.0.0.0"


def find_free_port(host: str = LOOPBACK) -> int:
    import socket

    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]
