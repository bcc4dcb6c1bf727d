"""Before the command: unpack the run's code and inputs."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from ..runtime.attempt_state import BadMachineError
from ..runtime.context import AttemptContext, LaunchOptions
from ..runtime.machine import LOOPBACK, find_free_port
from . import Step

if TYPE_CHECKING:
    from ..spec import UnpackSpec

_NODE_PLACEHOLDER = re.compile(r"\{(nodes|node_rank|master_addr|master_port)\}")


class UnpackStep(Step):
    runs_in_shell = True

    def __init__(self, context: AttemptContext, spec: UnpackSpec) -> None:
        self.context = context

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        sandbox, run = self.context.sandbox, self.context.run
        try:
            sandbox.prepare(run)
        except OSError as error:
            raise BadMachineError("infrastructure", f"cannot unpack the job: {error}") from None
        paths = {name: os.path.join(sandbox.root, name, "results") for name in sandbox.inputs}
        if sandbox.header["config"]:
            paths["config"] = os.path.join(sandbox.work, sandbox.header["config"]["path"])
        if "{nodes}" not in launch.placeholders and _NODE_PLACEHOLDER.search(repr([run, sandbox.header["env"]])):
            port = find_free_port(LOOPBACK)
            launch = launch.with_values({"nodes": 1, "node_rank": 0, "master_addr": LOOPBACK, "master_port": port})
        return launch.with_values(paths)

    def beside(self) -> None:
        self.context.sandbox.reads.undo_scheduler_scan()
