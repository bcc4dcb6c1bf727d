"""Before the command: find {checkpoint} among another run's files."""

from __future__ import annotations

from .. import checkpoints
from ..ending import Interrupted
from ..pack import walk
from . import Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..context import Context, Launch
    from ..spec import PickSpec


class Pick(Step):
    in_shell = True

    def __init__(self, context: Context, spec: PickSpec) -> None:
        self.context, self.spec = context, spec

    def before(self, launch: Launch) -> Launch:
        patterns, unpacked = self.spec["patterns"], self.context.sandbox.pristine
        present = walk(f"{self.spec['input']}/results", "")
        given = {path: name for path, name in present if path in unpacked}  # not what this run has added
        checkpoint = checkpoints.newest_here(given, patterns)
        if not checkpoint and checkpoints.is_named(self.context.run["argv"]):
            problem = f"{self.spec['origin']} left no {' or '.join(patterns)}; set `checkpoint` to its file's name"
            raise Interrupted("setup", problem)
        return launch.telling({"checkpoint": checkpoint or ""})


create = Pick
