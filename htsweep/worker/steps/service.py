"""Services that a run needs, such as a policy server. One runs beside the command, or in a job of its own."""

from __future__ import annotations

import http.client
import os
import time
from typing import TYPE_CHECKING

from ..runtime.attempt_state import AttemptInterrupted
from ..runtime.context import AttemptContext, LaunchOptions
from ..runtime.machine import LOOPBACK, bind_address, find_free_port
from ..runtime.process import ProcessTree
from . import Step

if TYPE_CHECKING:
    from ..spec import ServeSpec, ServiceSpec


def _is_ready(host: str, port: int, path: str) -> bool:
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


class ServiceStep(Step):
    """Starts a service beside the command, or waits for one on another machine."""

    def __init__(self, context: AttemptContext, spec: ServiceSpec) -> None:
        self.context, self.spec, self.name = context, spec, spec["name"]
        self.log = context.outbox.log_path(f"{self.name}.log")
        self.tree: ProcessTree | None = None
        self.was_ready = False

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        """Return when the service is ready."""
        elsewhere = self.spec["elsewhere"]
        if elsewhere:
            host, port = os.environ[elsewhere["host_variable"]], elsewhere["port"]
        else:
            host, port = LOOPBACK, find_free_port()
        launch = launch.with_values({"host": host, "port": port, "bind": host})
        launch = launch.with_values({f"{self.name}.host": host, f"{self.name}.port": port})
        if not elsewhere:
            self.tree = self.context.start(self.spec["argv"], launch, (self.log, self.log))
        deadline = time.monotonic() + self.spec["ready_timeout"]
        while not _is_ready(host, port, self.spec["ready"]):
            self.context.check()
            if time.monotonic() > deadline:
                self._fail(f"was not ready on port {port} after {self.spec['ready_timeout']:g} s")
            self.context.worker.signals.sleep(0.1)
        self.was_ready = True
        return launch

    def beside(self) -> None:
        if self.tree and self.tree.has_ended():
            self._fail(f"ended with status {self.tree.status}")

    def _fail(self, problem: str) -> None:
        self.context.outbox.quote_log(self.log, f"the service {self.name}")
        if self.was_ready:  # the status 1 counts for `retries`
            raise AttemptInterrupted("crash", f"the service {self.name} {problem}", status=1)
        raise AttemptInterrupted("setup", f"the service {self.name} {problem}")


class ServeStep(Step):
    """Runs another job's service on this machine, in place of a command."""

    def __init__(self, context: AttemptContext, spec: ServeSpec) -> None:
        self.context, self.name, self.address = context, spec["name"], spec["address"]

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        """Run the service. The scheduler stops this job when the run ends, so any exit is a failure."""
        context, host = self.context, os.environ[self.address["host_variable"]]
        launch = launch.with_values({"host": host, "port": self.address["port"], "bind": bind_address(host)})
        log = context.outbox.log_path(f"{self.name}.log")
        status = context.wait(context.start(context.run["argv"], launch, (log, log)))
        context.outbox.quote_log(log, f"the service {self.name}")
        raise AttemptInterrupted("crash", f"the service {self.name} ended with status {status}")
