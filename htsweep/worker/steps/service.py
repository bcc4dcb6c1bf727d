"""Beside the command: start a service that the run needs, such as a policy server."""

from __future__ import annotations

import http.client
import os
import time
from typing import TYPE_CHECKING

from ..context import Context, Launch
from ..ending import Interrupted
from ..ports import LOOPBACK, free_port
from ..process import Tree
from . import Step

if TYPE_CHECKING:
    from ..spec import ServiceSpec


def _answers(host: str, port: int, path: str) -> bool:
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


class Service(Step):
    """Starts a service beside the command, or waits for one on another machine."""

    def __init__(self, context: Context, spec: ServiceSpec) -> None:
        self.context, self.spec, self.name = context, spec, spec["name"]
        self.log = context.outbox.log(f"{self.name}.log")
        self.tree: Tree | None = None
        self.was_ready = False

    def before(self, launch: Launch) -> Launch:
        """Return when the service is ready."""
        elsewhere = self.spec["elsewhere"]
        if elsewhere:
            host, port = os.environ[elsewhere["host_variable"]], elsewhere["port"]
        else:
            host, port = LOOPBACK, free_port()
        launch = launch.telling({"host": host, "port": port, "bind": host})
        launch = launch.telling({f"{self.name}.host": host, f"{self.name}.port": port})
        if not elsewhere:
            self.tree = self.context.start(self.spec["argv"], launch, (self.log, self.log))
        deadline = time.monotonic() + self.spec["ready_timeout"]
        while not _answers(host, port, self.spec["ready"]):
            self.context.check()
            if time.monotonic() > deadline:
                self._fail(f"was not ready on port {port} after {self.spec['ready_timeout']:g} s")
            self.context.worker.alarm.sleep(0.1)
        self.was_ready = True
        return launch

    def beside(self) -> None:
        if self.tree and self.tree.ended():
            self._fail(f"ended with status {self.tree.status}")

    def _fail(self, problem: str) -> None:
        self.context.outbox.quote(self.log, f"the service {self.name}")
        if self.was_ready:
            # this status counts for `retries`
            raise Interrupted("crash", f"the service {self.name} {problem}", status=1)
        raise Interrupted("setup", f"the service {self.name} {problem}")
