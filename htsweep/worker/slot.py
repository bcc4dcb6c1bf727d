"""What HTCondor tells a job of its slot, and the line that a job may add to its event log (Chirp's `ulog`)."""

from __future__ import annotations

import os
from contextlib import suppress

from . import RUN_BEGAN


def _attribute(name: str) -> str:
    with suppress(OSError), open(os.environ.get("_CONDOR_MACHINE_AD", "")) as ad:
        for line in ad:
            if line.startswith(name + " = "):
                return line.partition(" = ")[2].strip().strip('"')
    return ""


def machine() -> str:
    """The scheduler's name for this machine, which is the one that requirements use."""
    return _attribute("Machine") or os.uname().nodename


def memory() -> float:
    """In bytes."""
    megabytes = _attribute("Memory")
    return int(megabytes) * 1024**2 if megabytes.isdigit() else float("inf")


def announce(run: int) -> None:
    """A job that is held returns no files, so only this says which of its runs was under way. A site may forbid it."""
    if "_CONDOR_CHIRP_CONFIG" not in os.environ:
        return
    import socket

    with suppress(OSError, ValueError), open(os.environ["_CONDOR_CHIRP_CONFIG"]) as config:
        host, port, cookie = config.read().split()
        with socket.create_connection((host, int(port)), timeout=5) as starter:
            for request in (f"cookie {cookie}\n", f"ulog {RUN_BEGAN}{run}\n"):
                starter.sendall(request.encode())
                starter.recv(64)
