"""Whether a program answered SIGTERM by saving its state, so that a restart should find its files in place."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from . import patterns
from .stretches import checksum_before

if TYPE_CHECKING:
    from .sandbox import Sandbox

_LOG = r"(?i)\.(csv|tsv|jsonl|ndjson|log|out|err)$|tfevents|/wandb/|(log|progress)[^/]*\.txt$"
WATCHED = 100  # how many of the newest files are checked for having only been appended to
CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock


class Saves:
    """Create this before the program is sent SIGTERM; or else give the time at which the scheduler signalled it."""

    def __init__(self, sandbox: Sandbox, signalled: float | None) -> None:
        self.sandbox = sandbox
        self.before = self._files()
        if signalled is not None:
            earlier = (signalled - CLOCK_SLACK) * 1e9
            self.before = {path: stamp for path, stamp in self.before.items() if stamp[1] < earlier}
        newest = sorted(self.before, key=lambda path: self.before[path][1])[-WATCHED:]
        self.ends = {path: checksum_before(path, self.before[path][0]) for path in newest}

    def _files(self) -> dict[str, list[int]]:
        files = self.sandbox.written()
        return {path: stamp for path, stamp in files.items() if not (re.search(_LOG, path) or patterns.is_cache(path))}

    def happened(self) -> bool:
        """Return whether a file was created or rewritten since. Adding to a log is not saving."""
        files = self._files().items()
        return any(stamp != self.before.get(path) and not self._only_grew(path, stamp[0]) for path, stamp in files)

    def _only_grew(self, path: str, size: int) -> bool:
        if path not in self.ends or size <= self.before[path][0]:
            return False
        return checksum_before(path, self.before[path][0]) == self.ends[path]
