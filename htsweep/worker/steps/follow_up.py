"""After the command: run the `then` commands, one after the other. Nothing here can fail the run."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .. import EXIT_CHECKPOINT, checkpoints
from ..context import Context, Launch
from ..ending import Ending, Interrupted
from ..made import Made
from . import Step

if TYPE_CHECKING:
    from ..spec import FollowUpSpec, StepRecord


class FollowUp(Step):
    def __init__(self, context: Context, spec: FollowUpSpec) -> None:
        self.context, self.spec = context, spec

    def after(self, launch: Launch, ending: Ending) -> Ending:
        if ending.status == EXIT_CHECKPOINT or self.context.worker.rank:
            return ending
        skip_reason = "the command failed" if ending.failure else ""
        records = []
        for name, argv in self.spec["commands"].items():
            record = _skipped(name, skip_reason) if skip_reason else self._run(name, argv, launch)
            if record["state"] == "failed":
                skip_reason = f"the step {name} failed"
            records.append(record)
        return ending._replace(steps=(*ending.steps, *records))

    def _run(self, name: str, argv: list[str], launch: Launch) -> StepRecord:
        changes = Made(self.context.sandbox, launch.cwd)
        patterns = checkpoints.preferring(changes.results.values(), self.spec["patterns"])
        files = {**changes.results, **changes.sort()[0]}
        checkpoint = checkpoints.newest_here(files, patterns) or ""
        candidates = checkpoints.unrelated(checkpoint, files.values(), changes.results.values(), self.spec["patterns"])
        if checkpoints.is_named(argv) and (candidates or not checkpoint):
            return _skipped(
                name, "; ".join(checkpoints.which_of(candidates)) if candidates else "no checkpoint was found"
            )
        began, log = time.monotonic(), self.context.outbox.log(f"{name}.log")
        try:
            tree = self.context.start(
                argv, launch.telling({"checkpoint": "" if candidates else checkpoint}), (log, log)
            )
            status = self.context.wait(tree)
            reason = f"exit code {status}" if status else ""
        except Interrupted as interruption:
            reason = interruption.ending.detail
        seconds = time.monotonic() - began
        return {"name": name, "state": "failed" if reason else "done", "reason": reason, "seconds": seconds}


def _skipped(name: str, reason: str) -> StepRecord:
    return {"name": name, "state": "skipped", "reason": reason}
