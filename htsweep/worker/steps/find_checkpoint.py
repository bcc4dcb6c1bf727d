"""Before the command: find {checkpoint} among another run's files."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..outputs import checkpoints
from ..runtime.attempt_state import AttemptInterrupted
from ..runtime.context import AttemptContext, LaunchOptions
from ..runtime.sandbox import locate_input
from ..tarball import read_note, walk
from . import Step

if TYPE_CHECKING:
    from ..spec import FindCheckpointSpec


class FindCheckpointStep(Step):
    runs_in_shell = True

    def __init__(self, context: AttemptContext, spec: FindCheckpointSpec) -> None:
        self.context, self.spec = context, spec

    def before(self, launch: LaunchOptions) -> LaunchOptions:
        patterns, unpacked = self.spec["patterns"], self.context.sandbox.initial_stamps
        present = walk(f"{self.spec['input']}/results", "")
        input_files = {path: name for path, name in present if path in unpacked}  # not the files that this run added
        elsewhere = read_note(locate_input(self.context.run["inputs"][self.spec["input"]])).get("places", {})
        in_results = [name for path, name in input_files.items() if name not in elsewhere and os.path.isfile(path)]
        checkpoint = checkpoints.find_newest_on_disk(input_files, checkpoints.narrow_patterns(in_results, patterns))
        candidates = checkpoints.ambiguous_candidates(checkpoint or "", input_files.values(), in_results, patterns)
        problem = "; ".join(checkpoints.ambiguity_message(candidates)) if candidates else ""
        if not checkpoint:
            problem = f"{self.spec['origin']} left no {' or '.join(patterns)}; set `checkpoint` to its file's name"
        is_in_config = self.context.sandbox.config_has("{checkpoint}")
        if problem and (is_in_config or checkpoints.uses_checkpoint(self.context.run["argv"])):
            raise AttemptInterrupted("setup", problem)
        if checkpoint and is_in_config:
            self.context.sandbox.fill_config("{checkpoint}", checkpoint)
        return launch.with_values({"checkpoint": checkpoint if checkpoint and not problem else ""})
