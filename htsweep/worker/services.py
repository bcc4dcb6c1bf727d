"""Companions that a run needs beside it, such as a policy server."""

from __future__ import annotations

import http.client
import os
import socket
import time

from .sandbox import Interrupted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .attempt import Attempt
    from .process import Tree

LOOPBACK = "127.0.0.1"


def listen_on(host: str) -> str:
    """Where to listen so as to be reached under a host name: on loopback if that will do."""
    return LOOPBACK if host == "localhost" else host if host.startswith("127.") else "0.0.0.0"


def start(attempt: Attempt) -> None:
    """Return once all of the run's services are ready."""
    if "serve" in attempt.run:
        _serve(attempt, attempt.run["serve"])
    for name, service in attempt.run["services"].items():
        Service(attempt, name, service)


def _serve(attempt: Attempt, place: dict[str, Any]) -> None:
    """Be a service on a machine of its own. The scheduler stops this job when the run ends, so any end is a failure."""
    host = os.environ[place["variable"]]
    attempt.tell(host=host, port=place["port"], bind=listen_on(host))
    log = attempt.outbox.log(f"{place['name']}.log")
    status = attempt.wait(attempt.start(attempt.run["argv"], (log, log)))
    attempt.outbox.quote(log, f"the service {place['name']}")
    raise Interrupted("crash", f"the service {place['name']} ended with status {status}")


def free_port(host: str = LOOPBACK) -> int:
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]


def _ready(host: str, port: int, path: str) -> bool:
    connection = http.client.HTTPConnection(host, port, timeout=5)
    try:
        connection.connect()
        if path:
            connection.request("GET", path)
        return not path or connection.getresponse().status < 400
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


class Service:
    def __init__(self, attempt: Attempt, name: str, service: dict[str, Any]) -> None:
        self.attempt, self.name, self.log = attempt, name, attempt.outbox.log(f"{name}.log")
        self.failure = "setup"  # until it has been ready
        apart = "variable" in service  # the scheduler runs it on another machine
        host, port = (os.environ[service["variable"]], service["port"]) if apart else (LOOPBACK, free_port())
        attempt.tell(host=host, port=port, bind=host, **{f"{name}.host": host, f"{name}.port": port})
        if not apart:
            self.tree: Tree = attempt.start(service["argv"], (self.log, self.log))
            attempt.watched.append(self.check)
        deadline = time.monotonic() + service["ready_timeout"]
        while not _ready(host, port, service["ready"]):
            attempt.check()
            if time.monotonic() > deadline:
                self.fail(f"was not ready on port {port} after {service['ready_timeout']:g} s")
            attempt.job.alarm.sleep(0.1)
        self.failure = "crash"

    def check(self) -> None:
        if self.tree.ended():
            self.fail(f"ended with status {self.tree.status}")

    def fail(self, how: str) -> None:
        self.attempt.outbox.quote(self.log, f"the service {self.name}")
        status = 1 if self.failure == "crash" else None  # a crash counts for `retries`
        raise Interrupted(self.failure, f"the service {self.name} {how}", status)
