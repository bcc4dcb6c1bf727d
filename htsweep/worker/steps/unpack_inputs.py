"""Before the command: unpack the run's code and inputs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..runtime.attempt_state import BadMachineError
from ..runtime.context import AttemptContext, LaunchOptions
from . import Step

if TYPE_CHECKING:
    from ..spec import UnpackSpec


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
        return launch.with_values({name: os.path.join(sandbox.root, name, "results") for name in run["inputs"]})

    def beside(self) -> None:
        self.context.sandbox.reads.undo_scheduler_scan()
