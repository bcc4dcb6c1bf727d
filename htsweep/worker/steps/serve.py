"""In place of the command: run another job's service on this machine."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..context import Context, Launch
from ..ending import Interrupted
from ..ports import listen_on
from . import Step

if TYPE_CHECKING:
    from ..spec import ServeSpec


class Serve(Step):
    """Runs another job's service on this machine, in place of a command."""

    def __init__(self, context: Context, spec: ServeSpec) -> None:
        self.context, self.name, self.address = context, spec["name"], spec["address"]

    def before(self, launch: Launch) -> Launch:
        """Run the service. The scheduler stops this job when the run ends, so any exit is a failure."""
        context, host = self.context, os.environ[self.address["host_variable"]]
        launch = launch.telling({"host": host, "port": self.address["port"], "bind": listen_on(host)})
        log = context.outbox.log(f"{self.name}.log")
        status = context.wait(context.start(context.run["argv"], launch, (log, log)))
        context.outbox.quote(log, f"the service {self.name}")
        raise Interrupted("crash", f"the service {self.name} ended with status {status}")
