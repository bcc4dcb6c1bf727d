"""In place of the command: run another job's service on this machine."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..context import AttemptContext, LaunchOptions
from ..ending import AttemptInterrupted
from ..ports import bind_address
from . import Step

if TYPE_CHECKING:
    from ..spec import ServeSpec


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
