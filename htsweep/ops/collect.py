"""Making merged/ hold the files of the runs that are done, and no others."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from htsweep.config.project import Project
from htsweep.ops.lookup import find_store
from htsweep.ops.status import Status, from_survey
from htsweep.ops.tracker import RunStatus, Tracker
from htsweep.progress import bar, log
from htsweep.results.merge import Merger
from htsweep.results.tarball import Unreadable
from htsweep.store.merged import Entry, Ledger
from htsweep.store.tarballs import Verdicts
from htsweep.sweeps import layout
from htsweep.values import LIVE


@dataclass
class Collected:
    status: Status
    new: int = 0
    total: int = 0
    clashes: list[tuple[str, str, int]] = field(default_factory=list)  # the path, where this run's went, the run
    problems: list[tuple[int, str]] = field(default_factory=list)  # runs that are not collected, and why
    omissions: list[tuple[int, str]] = field(default_factory=list)  # what is missing of runs that are
    put_back: int = 0  # files that had been deleted
    moved: int = 0  # runs whose folder `merge_as` changed


def collect(sweep: str, *, project: Project | str | Path | None = None) -> Collected:
    """Unpack into merged/ what is not there yet of the runs that are done."""
    found = from_survey(Tracker([find_store(Project.find(project), sweep)]).survey(ask=False))
    if found.unread:
        log.warning(f"the sweep's own `merge_as`, if it has one, is not used: {found.unread}")
    return merge(replace(found, runs=[item for item in found.runs if item.batch]))


def merge(status: Status) -> Collected:
    with Ledger.changing(status.store) as ledger:
        merger = Merger(ledger)
        result = Collected(status, clashes=merger.clashes, omissions=merger.omissions)
        result.problems = [(item.run.number, item.detail) for item in status.runs if item.failure == "bad_output"]
        runs, entries = _not_sent_since(status), ledger.entries
        known = [item for item in runs if item.run.number in entries]
        if stale := [item.run.number for item in known if _superseded(status, item, entries[item.run.number])]:
            merger.retire(stale)
        done = [item for item in runs if item.state == "done"]
        template = layout.usable(status.settings.merge_as, status.params) if done and status.settings.merge_as else ""
        if template:
            result.moved = _move(merger, done, template)
        if lacking := [item for item in done if item.run.number not in entries or ledger.missing(item.run.number)]:
            _fill(merger, lacking, template, result)
        unusable = {run for run, _ in result.problems}
        result.total = sum(item.run.number in entries and item.run.number not in unusable for item in done)
    return result


def _not_sent_since(status: Status) -> list[RunStatus]:
    """While this command waited for its turn, another may have sent some runs again."""
    latest = {run.number: batch.number for batch in status.store.batches() for run in batch.runs}
    return [item for item in status.runs if item.batch and latest.get(item.run.number) == item.batch.number]


def _move(merger: Merger, done: list[RunStatus], template: str) -> int:
    entries = merger.ledger.entries
    folders = {item.run.number: layout.folder(template, item.run) for item in done if item.run.number in entries}
    if changed := {run: folder for run, folder in folders.items() if entries[run].folder != folder}:
        merger.move(changed)
    return len(changed)


def _superseded(status: Status, item: RunStatus, entry: Entry) -> bool:
    """Whether a later attempt, or another tarball, has taken the place of what was merged."""
    assert item.batch
    if item.batch.number > entry.batch:  # a batch with no receipt may yet turn out never to have arrived
        return item.state not in LIVE or item.batch.receipt() is not None
    packed = item.state == "done" and not item.only_merged
    return packed and os.path.getsize(status.store.tarball(item.run.number)) != entry.size


def _fill(merger: Merger, lacking: list[RunStatus], template: str, result: Collected) -> None:
    store, verdicts = merger.ledger.store, Verdicts(merger.ledger.store)
    held = set(merger.ledger.entries) if store.merged.is_dir() else set()
    store.merged.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=store.records, prefix=".collect-") as scratch:
            for item in bar(lacking, what="collecting"):
                try:
                    _fill_one(merger, item, template, scratch, result)
                    if item.run.number not in held:
                        result.new += 1
                except Unreadable as problem:
                    verdicts.condemn(item.run.number, str(problem))
                    result.problems.append((item.run.number, str(problem)))
    finally:
        verdicts.save()
        merger.ledger.save()


def _fill_one(merger: Merger, item: RunStatus, template: str, scratch: str, result: Collected) -> None:
    assert item.batch
    run, entry = item.run.number, merger.ledger.entries.get(item.run.number)
    missing = merger.ledger.missing(run) if entry else []
    if item.only_merged:
        names = ", ".join(file.path for file in missing[:3]) + (", ..." if missing[3:] else "")
        merger.omissions.append((run, f"its tarball is gone, and so is {names}"))
    elif entry:
        result.put_back += merger.put_back(run, missing, scratch)
    else:
        own = item.batch.settings.merge_as  # it may have been given with -s
        if not template and own != result.status.settings.merge_as:
            template = own
        merger.add(run, item.batch.number, layout.folder(template, item.run), scratch)
