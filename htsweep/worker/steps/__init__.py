"""Steps that run before, beside and after a run's command. A job imports only the steps that it uses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..runtime.attempt_state import AttemptEnding
from ..runtime.context import LaunchOptions

if TYPE_CHECKING:
    from ..spec import Outcome


class Step:
    """The base class of steps. Each method is called on every step, in the job file's order.

    `before`, `beside` and `finish` can end the run by raising `AttemptInterrupted`.
    """

    runs_in_shell = False  # whether `before` also runs for an interactive shell
    no_restart_reason = ""  # why a run with this step cannot restart from a checkpoint; empty if it can

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        """Prepare for the command, and return how it is to be started."""
        return launch

    def beside(self) -> None:
        """Do periodic work. This is called during every wait, even before this step's `before`."""

    def finish(self) -> None:
        """Complete the step's work after the command has succeeded."""

    def after(self, launch: LaunchOptions, ending: AttemptEnding) -> AttemptEnding:
        """Clean up, and return the ending. This is called however the run ended, even if `before` was not."""
        return ending

    def deliver(self, outcome: Outcome, status: int) -> None:
        """Pass on the run's files once the outbox is complete."""
