"""Handing a run's checkpoint to what comes after it: an evaluation, or follow-up steps in the same job."""

from __future__ import annotations

import fnmatch
import os
import re
import time

from . import folders
from .pack import walk
from .sandbox import Interrupted, Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .attempt import Attempt


def newest(times: dict[str, float], patterns: Sequence[str]) -> str | None:
    """Of the files or folders that the first fruitful pattern matches, the last written; then the highest numbered.

    `times` has files alone. A folder's own time is that of its unpacking, so its newest file speaks for it.
    `step-*` matches that file in step-9/ too, but the outer of the two is meant.
    """
    entries: dict[str, float] = {}
    for name in sorted(times, key=times.__getitem__):
        entries.update({name[:end]: times[name] for end, mark in enumerate(name + "/") if mark == "/"})
    for pattern in (pattern.rstrip("/") for pattern in patterns):
        found = [name for name in entries if fnmatch.fnmatch(f"/{name}", f"*/{pattern}")]
        if found:
            return max((entries[name], -name.count("/"), _numbers(name), name) for name in found)[-1]
    return None


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def within(name: str, checkpoint: str) -> bool:
    return f"{name}/".startswith(f"{checkpoint}/")


def _newest_here(names: dict[str, str], patterns: Sequence[str]) -> str | None:
    """The same for files on this disk, whose names are given by path. Returns a path."""
    linked = [path for path in names if os.path.islink(path) and os.path.isdir(path) and folders.readable(path)]
    names = {**names, **{inner: name for path in linked for inner, name in walk(path, names[path])}}
    files = sorted((os.path.getmtime(path), name, path) for path, name in names.items() if os.path.isfile(path))
    chosen = newest({name: written for written, name, _ in files}, patterns)
    if not chosen:
        return None
    _, name, path = next(file for file in reversed(files) if within(file[1], chosen))
    return os.path.abspath(os.path.join(path, os.path.relpath(chosen, name)))


def find_source(attempt: Attempt) -> None:
    source, sandbox, patterns = attempt.run["source"], attempt.job.sandbox, attempt.spec["checkpoint"]
    results = os.path.join(sandbox.root, folders.SOURCE)
    given = {path: name for path, name in walk(folders.SOURCE, "") if path in sandbox.pristine}  # not what it has added
    checkpoint = _newest_here(given, patterns)
    if not checkpoint and any("{checkpoint}" in word for word in attempt.run["argv"]):
        raise Unfit("setup", f"{source['name']} left no {' or '.join(patterns)}; set `checkpoint` to its file's name")
    attempt.tell(source=results, checkpoint=checkpoint or "", training_run=source["name"])


def follow_up(attempt: Attempt, failure: str | None) -> list[dict[str, Any]]:
    """Run the steps in order, and say what became of each. Nothing here can fail the run."""
    records, obstacle = [], "the command failed" if failure else ""
    everything = attempt.everything = attempt.made().all_wanted()  # a step that writes to results/ must not change this
    for name, argv in attempt.run["then"].items():
        made = attempt.made()
        checkpoint = _newest_here({**made.results, **made.sort(everything)[0]}, attempt.spec["checkpoint"])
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
