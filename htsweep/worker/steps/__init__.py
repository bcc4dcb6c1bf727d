"""Steps before, beside and after a run's command. Each kind is a module, imported only by jobs that use it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..context import Context, Launch
    from ..ending import Ending
    from ..spec import Outcome, StepSpec


class Step:
    """Each method is called on every step, in the job file's order. The first three end the run by `Interrupted`."""

    in_shell = False  # whether its `before` is part of preparing an interactive shell
    no_restart = ""  # why a run with this step cannot go on from a checkpoint

    def before(self, launch: Launch) -> Launch:
        return launch

    def beside(self) -> None:
        """Called now and then during any wait, from when its `before` begins."""

    def finish(self) -> None:
        """Called if the command has succeeded."""

    def after(self, launch: Launch, ending: Ending) -> Ending:
        """Called however the run has ended, even if its `before` was not."""
        return ending

    def deliver(self, outcome: Outcome, status: int) -> None:
        """Called once the outbox is complete."""


def create(context: Context, spec: StepSpec) -> Step:
    return importlib.import_module(f"{__name__}.{spec['kind']}").create(context, spec)
