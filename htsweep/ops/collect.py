"""Merging the results of finished runs."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from htsweep.config.project import Project
from htsweep.files import read_cache, write_record
from htsweep.ops.lookup import find_store
from htsweep.ops.status import Status, submitted
from htsweep.ops.tracker import Tracker
from htsweep.progress import bar
from htsweep.store.tarballs import Verdicts


@dataclass
class Collected:
    status: Status
    new: int = 0
    total: int = 0
    clashes: list[tuple[str, str, int]] = field(default_factory=list)  # the path, where this run's went, the run
    problems: list[tuple[int, str]] = field(default_factory=list)


def collect(sweep: str, *, project: Project | str | Path | None = None) -> Collected:
    """Unpack into merged/ the tarballs of done runs that are not there yet."""
    return merge(submitted(Tracker([find_store(Project.find(project), sweep)]), ask=False))


def merge(status: Status) -> Collected:
    from htsweep.results.merge import Merger, Unreadable

    store, result = status.store, Collected(status)
    verdicts = Verdicts(store)
    ledger = store.records / "merged.json"
    merged = read_cache(ledger).get("runs", {}) if store.merged.is_dir() else {}
    result.problems = [(item.run.number, item.detail) for item in status.runs if item.failure == "bad_output"]
    stamps = {item.run.number: verdicts.stamp(item.run.number) for item in status.runs if item.state == "done"}
    fresh = [run for run, stamp in stamps.items() if merged.get(str(run), {}).get("stamp") != stamp]
    if fresh:
        merger = Merger(store.merged, merged)
        sides = {item.run.number: item.run.command.side for item in status.runs}
        store.merged.mkdir(exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(dir=store.records, prefix=".collect-") as scratch:
                for run in bar(fresh, what="collecting"):
                    try:
                        merger.add(run, store.tarball(run), stamps[run], scratch, sides[run])
                        result.new += 1
                    except Unreadable as problem:
                        verdicts.condemn(run, str(problem))
                        result.problems.append((run, str(problem)))
        finally:
            verdicts.save()
            write_record(ledger, {"runs": merged})
        result.clashes = merger.clashes
    result.total = len(merged)
    return result
