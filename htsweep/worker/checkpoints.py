"""Handing a run's checkpoint to what comes after it: an evaluation, or follow-up steps in the same job."""

from __future__ import annotations

import fnmatch
import os
import re
import time

from . import folders
from .pack import walk
from .sandbox import Interrupted, Unfit, untar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .attempt import Attempt


def newest(files: dict[str, str], patterns: list[str]) -> str | None:
    """Of the files or folders that the first fruitful pattern matches, the last written; then the highest numbered."""
    entries = sorted((os.path.abspath(path), name) for path, name in {**files, **folders.above(files)}.items())
    for pattern in patterns:
        found = [path for path, name in entries if fnmatch.fnmatch(f"/{name}", f"*/{pattern}") and os.path.exists(path)]
        if found:
            return max(found, key=lambda path: (os.path.getmtime(path), [int(n) for n in re.findall(r"\d+", path)]))
    return None


def fetch_source(attempt: Attempt) -> None:
    source, folder = attempt.run["source"], os.path.join(attempt.job.sandbox.root, "source")
    folders.remove(folder)
    sent = os.path.basename(source["path"])
    untar(sent if os.path.exists(sent) else source["path"], folder)
    results, patterns = os.path.join(folder, "results"), attempt.spec["checkpoint"]
    checkpoint = newest(dict(walk(results, "")), patterns)
    if not checkpoint and any("{checkpoint}" in word for word in attempt.run["argv"]):
        raise Unfit("setup", f"{source['name']} left no {' or '.join(patterns)}; set `checkpoint` to its file's name")
    attempt.tell(source=results, checkpoint=checkpoint or "", training_run=source["name"])


def follow_up(attempt: Attempt, failure: str | None) -> list[dict[str, Any]]:
    """Run the steps in order, and say what became of each. Nothing here can fail the run."""
    records, obstacle = [], "the command failed" if failure else ""
    everything = attempt.everything = attempt.made().all_wanted()  # a step that writes to results/ must not change this
    for name, argv in attempt.run["then"].items():
        made = attempt.made()
        checkpoint = newest({**made.results, **made.sort(everything)[0]}, attempt.spec["checkpoint"])
        lacking = not checkpoint and any("{checkpoint}" in word for word in argv)
        if obstacle or lacking:
            records.append({"name": name, "state": "skipped", "reason": obstacle or "no checkpoint was found"})
            continue
        attempt.tell(checkpoint=checkpoint or "")
        began, log = time.monotonic(), attempt.outbox.log(f"{name}.log")
        try:
            status = attempt.wait(attempt.start(argv, (log, log)))
            reason = f"exit code {status}" if status else ""
        except Interrupted as ending:
            reason = ending.detail
        state = "failed" if reason else "done"
        records.append({"name": name, "state": state, "reason": reason, "seconds": time.monotonic() - began})
        obstacle = f"the step {name} failed" if reason else ""
    return records
