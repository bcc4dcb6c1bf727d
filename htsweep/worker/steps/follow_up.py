"""After the command: run the `then` commands, one after the other. Nothing here can fail the run."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .. import EXIT_CHECKPOINT
from ..outputs import checkpoints
from ..outputs.select_files import ChangedFiles
from ..runtime.attempt_state import AttemptEnding, AttemptInterrupted
from ..runtime.context import AttemptContext, LaunchOptions
from . import Step

if TYPE_CHECKING:
    from ..spec import FollowUpSpec, StepRecord


class FollowUpStep(Step):
    def __init__(self, context: AttemptContext, spec: FollowUpSpec) -> None:
        self.context, self.spec = context, spec

    def after(self, launch: LaunchOptions, ending: AttemptEnding) -> AttemptEnding:
        if ending.status == EXIT_CHECKPOINT or self.context.worker.rank:
            return ending
        skip_reason = "the command failed" if ending.failure else ""
        records = []
        for name, argv in self.spec["commands"].items():
            record = _skipped_record(name, skip_reason) if skip_reason else self._run(name, argv, launch)
            if record["state"] == "failed":
                skip_reason = f"the step {name} failed"
            records.append(record)
        return ending._replace(steps=(*ending.steps, *records))

    def _run(self, name: str, argv: list[str], launch: LaunchOptions) -> StepRecord:
        changes = ChangedFiles(self.context.sandbox, launch.cwd)
        results, patterns = changes.results.values(), self.spec["patterns"]
        files = {**changes.results, **changes.split_others()[0]}
        checkpoint = checkpoints.find_newest_on_disk(files, checkpoints.narrow_patterns(results, patterns)) or ""
        candidates = checkpoints.ambiguous_candidates(checkpoint, files.values(), results, patterns)
        if checkpoints.uses_checkpoint(argv) and (candidates or not checkpoint):
            reason = "; ".join(checkpoints.ambiguity_message(candidates)) if candidates else "no checkpoint was found"
            return _skipped_record(name, reason)
        launch = launch.with_values({"checkpoint": "" if candidates else checkpoint})
        began, log = time.monotonic(), self.context.outbox.log_path(f"{name}.log")
        try:
            status = self.context.wait(self.context.start(argv, launch, (log, log)))
            reason = f"exit code {status}" if status else ""
        except AttemptInterrupted as interruption:
            reason = interruption.ending.detail
        seconds = time.monotonic() - began
        return {"name": name, "state": "failed" if reason else "done", "reason": reason, "seconds": seconds}


def _skipped_record(name: str, reason: str) -> StepRecord:
    return {"name": name, "state": "skipped", "reason": reason}
