"""What was last said of a large sweep in which nothing is going on. It holds until a file that it came from changes.

Asking loads none of the engine, which would take longer than all the rest of the answer.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import htsweep
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.files import write_text
from htsweep.names import CACHE, WRITTEN

if TYPE_CHECKING:
    from htsweep.engine.status import Status

CALM = 2  # seconds. A file system's clock may tick so rarely that a later change would leave the same stamp.


class Answer:
    """To be made before the sweep is looked at. `question` is all else that the answer depends on."""

    def __init__(self, project: Project, sweep: str, kind: str, question: str = "") -> None:
        self.root, self.path = project.root, project.results / sweep / CACHE / f"{kind}.json"
        self.question = [sweep, question, htsweep.__file__]
        self.asked = time.time()

    def recall(self) -> Any:
        """None, unless it still holds."""
        with suppress(OSError, ValueError, TypeError):
            question, stamps, answer = json.loads(self.path.read_bytes())
            if question == self.question and all(self._stamp(name) == stamp for name, stamp in stamps):
                return answer
        return None

    def keep(self, status: Status, answer: Any) -> None:
        if not _is_at_rest(status):
            return
        stamps = [(name, self._stamp(name)) for name in _sources(status)]
        if all(stamp is None or stamp[0] < (self.asked - CALM) * 1e9 for _, stamp in stamps):
            with suppress(OSError):
                write_text(self.path, json.dumps([self.question, stamps, answer]), lasting=False)

    def _stamp(self, name: str) -> list[int] | None:
        try:
            found = os.stat(self.root / name)
        except FileNotFoundError:
            return None
        return [found.st_ctime_ns, found.st_ino, found.st_size]


def _is_at_rest(status: Status) -> bool:
    """And known from its own folder alone. A small sweep never is, since each of its tarballs is looked at."""
    from htsweep.store.tarballs import MANY
    from htsweep.values import LIVE

    if status.counts["done"] <= MANY or "new" in status.counts or status.search or status.unread:
        return False
    return not any(
        item.seen.state in LIVE
        or item.failure == "bad_output"
        or item.only_merged
        or item.run.command.inputs
        or (item.outcome and "stored_at" in item.outcome)
        for item in status.runs
    )


def _sources(status: Status) -> list[str]:
    """Those in the project are named from its root, so that a copy of it goes by its own."""
    from htsweep.engine.versions import accepted
    from htsweep.store import harvest

    store, root = status.store, status.store.project.root
    ours = [store.folder, store.records, store.cache("tarballs"), *(batch.folder for batch in store.batches())]
    theirs = [root / name for name in (SETTINGS_FILE, harvest.FILE, status.request.file, "templates")]
    theirs += [root / accepted.FOLDER, root / WRITTEN, *map(Path, status.consulted)]
    theirs += {root / batch.request.file for batch in store.batches() if batch.request}
    return [*_our_code(), *(str(_from(root, path)) for path in (*ours, *theirs, *root.glob("templates/*.yaml")))]


def _our_code() -> list[str]:
    ours = [module for name, module in sys.modules.items() if name.partition(".")[0] == htsweep.__name__]
    return [module.__file__ for module in ours if module.__file__]


def _from(root: Path, path: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path
