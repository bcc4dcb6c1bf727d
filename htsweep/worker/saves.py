"""Detect whether a program saved its state after SIGTERM, so that a restart should keep its files."""

from __future__ import annotations

import re

from . import patterns
from .sandbox import Sandbox
from .stretches import checksum_before

_LOG = r"(?i)\.(csv|tsv|jsonl|ndjson|log|out|err)$|tfevents|/wandb/|(log|progress)[^/]*\.txt$"
WATCHED = 100  # how many of the newest files are checked for mere appending
CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock


class Saves:
    """Detects whether a program saved its state after SIGTERM, so that a restart should keep its files.

    Create it before the program gets SIGTERM, or pass the time at which the scheduler signalled the program.
    """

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
        """Return whether a file was created or rewritten since the signal. Appending to a file does not count."""
        files = self._files().items()
        return any(stamp != self.before.get(path) and not self._only_grew(path, stamp[0]) for path, stamp in files)

    def _only_grew(self, path: str, size: int) -> bool:
        if path not in self.ends or size <= self.before[path][0]:
            return False
        return checksum_before(path, self.before[path][0]) == self.ends[path]
