"""Detect whether a program saved its state after SIGTERM, so that a restart should keep its files."""

from __future__ import annotations

import re

from . import patterns
from .sandbox import Sandbox
from .stretches import checksum_before

_LOG_FILE = r"(?i)\.(csv|tsv|jsonl|ndjson|log|out|err)$|tfevents|/wandb/|(log|progress)[^/]*\.txt$"
MAX_WATCHED_FILES = 100  # how many of the newest files are checked for mere appending
CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock


class SaveDetector:
    """Detects whether a program saved its state after SIGTERM, so that a restart should keep its files.

    Create it before the program gets SIGTERM, or pass the time at which the scheduler signalled the program.
    """

    def __init__(self, sandbox: Sandbox, signalled: float | None) -> None:
        self.sandbox = sandbox
        self.before = self._state_files()
        if signalled is not None:
            earlier = (signalled - CLOCK_SLACK) * 1e9
            self.before = {path: stamp for path, stamp in self.before.items() if stamp[1] < earlier}
        newest = sorted(self.before, key=lambda path: self.before[path][1])[-MAX_WATCHED_FILES:]
        self.checksums = {path: checksum_before(path, self.before[path][0]) for path in newest}

    def _state_files(self) -> dict[str, list[int]]:
        files = self.sandbox.written_files()
        return {
            path: stamp for path, stamp in files.items() if not (re.search(_LOG_FILE, path) or patterns.is_cache(path))
        }

    def has_saved(self) -> bool:
        """Return whether a file was created or rewritten since the signal. Appending to a file does not count."""
        files = self._state_files().items()
        return any(stamp != self.before.get(path) and not self._only_grew(path, stamp[0]) for path, stamp in files)

    def _only_grew(self, path: str, size: int) -> bool:
        if path not in self.checksums or size <= self.before[path][0]:
            return False
        return checksum_before(path, self.before[path][0]) == self.checksums[path]
