"""Before the command: find {checkpoint} among another run's files."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .. import checkpoints
from ..context import Context, Launch
from ..ending import Interrupted
from ..pack import note_of, walk
from ..sandbox import at_hand
from . import Step

if TYPE_CHECKING:
    from ..spec import PickSpec


class Pick(Step):
    in_shell = True

    def __init__(self, context: Context, spec: PickSpec) -> None:
        self.context, self.spec = context, spec

    def before(self, launch: Launch) -> Launch:
        patterns, unpacked = self.spec["patterns"], self.context.sandbox.pristine
        present = walk(f"{self.spec['input']}/results", "")
        input_files = {
            path: name for path, name in present if path in unpacked
        }  # without the files that this run has added
        elsewhere = note_of(at_hand(self.context.run["inputs"][self.spec["input"]])).get("places", {})
        in_results = [name for path, name in input_files.items() if name not in elsewhere and os.path.isfile(path)]
        checkpoint = checkpoints.newest_here(input_files, checkpoints.preferring(in_results, patterns))
        candidates = checkpoints.unrelated(checkpoint or "", input_files.values(), in_results, patterns)
        problem = "; ".join(checkpoints.which_of(candidates)) if candidates else ""
        if not checkpoint:
            problem = f"{self.spec['origin']} left no {' or '.join(patterns)}; set `checkpoint` to its file's name"
        if problem and checkpoints.is_named(self.context.run["argv"]):
            raise Interrupted("setup", problem)
        return launch.telling({"checkpoint": checkpoint if checkpoint and not problem else ""})
