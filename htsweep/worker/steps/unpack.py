"""Before the command: unpack the run's code and inputs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..context import Context, Launch
from ..ending import BadMachine
from . import Step

if TYPE_CHECKING:
    from ..spec import UnpackSpec


class Unpack(Step):
    in_shell = True

    def __init__(self, context: Context, spec: UnpackSpec) -> None:
        self.context = context

    def before(self, launch: Launch) -> Launch:
        sandbox, run = self.context.sandbox, self.context.run
        try:
            sandbox.occupy(run)
        except OSError as error:
            raise BadMachine("infrastructure", f"cannot unpack the job: {error}") from None
        return launch.telling({name: os.path.join(sandbox.root, name, "results") for name in run["inputs"]})

    def beside(self) -> None:
        self.context.sandbox.reads.undo_outside_scan()
