"""Making merged/ hold the files of the runs that are done, and no others."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field

from htsweep.engine.status import Status
from htsweep.progress import bar
from htsweep.states import RunStatus
from htsweep.store.batch import holders
from htsweep.store.folder import Store
from htsweep.store.merged import Entry, Ledger
from htsweep.store.merger import Merger
from htsweep.store.tarballs import Verdicts
from htsweep.store.unpacking import Unreadable
from htsweep.sweeps import layout
from htsweep.values import LIVE

SCRATCH = ".collect-"
ABANDONED = 86400  # seconds
OWN_FOLDERS = "run_{run}"  # the layout once two runs have written different files to one path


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


def merge(status: Status) -> Collected:
    with Ledger.changing(status.store) as ledger:
        merger, runs = Merger(ledger), _not_sent_since(status)
        result = Collected(status, clashes=merger.clashes, omissions=merger.omissions)
        result.problems = [(item.run.number, item.detail) for item in status.runs if item.failure == "bad_output"]
        _retire(merger, status, runs)
        if done := [item for item in runs if item.state == "done"]:
            _update(merger, done, result)
        usable = {item.run.number for item in done} - {run for run, _ in result.problems}
        result.total = len(usable & ledger.entries.keys())
    return result


def _not_sent_since(status: Status) -> list[RunStatus]:
    """While this command waited for its turn, another may have sent some runs again."""
    current = holders(status.store.batches())
    return [item for item in status.runs if item.batch and current.get(item.run.number) is item.batch]


def _retire(merger: Merger, status: Status, runs: list[RunStatus]) -> None:
    entries = merger.ledger.entries
    known = [item for item in runs if item.run.number in entries]
    if stale := [item.run.number for item in known if _superseded(status, item, entries[item.run.number])]:
        merger.retire(stale)


def _update(merger: Merger, done: list[RunStatus], result: Collected) -> None:
    ledger = merger.ledger
    template = layout.usable(result.status.settings.merge_as, (item.run.command for item in result.status.runs))
    if template:
        result.moved = _move(merger, done, template)
    elif ledger.record.apart:
        template = OWN_FOLDERS
    if lacking := [item for item in done if item.run.number not in ledger.entries or ledger.missing(item.run.number)]:
        _fill(merger, lacking, template, result)


def _move(merger: Merger, done: list[RunStatus], template: str) -> int:
    entries = merger.ledger.entries
    folders = {item.run.number: layout.folder(template, item.run) for item in done if item.run.number in entries}
    if changed := {run: folder for run, folder in folders.items() if entries[run].folder != folder}:
        merger.move(changed)
    return len(changed)


def _superseded(status: Status, item: RunStatus, entry: Entry) -> bool:
    """Whether a later attempt, or another tarball, has taken the place of what was merged."""
    assert item.batch
    if item.outdated:
        return True
    if item.batch.number > entry.batch:  # a batch with no receipt may yet turn out never to have arrived
        return item.state not in LIVE or item.batch.receipt() is not None
    packed = item.state == "done" and not item.only_merged
    return packed and os.path.getsize(status.store.tarball(item.run.number)) != entry.size


def _fill(merger: Merger, lacking: list[RunStatus], template: str, result: Collected) -> None:
    store, verdicts = merger.ledger.store, Verdicts(merger.ledger.store)
    held = set(merger.ledger.entries) if store.merged.is_dir() else set()
    store.merged.mkdir(exist_ok=True)
    _clear_scratch(store)
    try:
        with tempfile.TemporaryDirectory(dir=store.records, prefix=SCRATCH) as scratch:
            for item in bar(lacking, what="collecting"):
                assert item.batch
                try:
                    _fill_one(merger, item, template, scratch, result)
                    if merger.clashes and not template and _may_separate(result.status):
                        template = OWN_FOLDERS
                        _separate(merger, result.status)
                    if item.run.number not in held:
                        result.new += 1
                except Unreadable as problem:
                    verdicts.condemn(item.run.number, item.batch, str(problem))
                    result.problems.append((item.run.number, str(problem)))
    finally:
        verdicts.save()
        merger.ledger.save()


def _may_separate(status: Status) -> bool:
    """A sweep that an earlier release began keeps its layout, and so does one that was given `merge_as` with -s."""
    return all(batch.first_format >= 4 and not batch.settings.merge_as for batch in status.store.batches())


def _separate(merger: Merger, status: Status) -> None:
    """Move each merged run to a folder of its own."""
    merger.ledger.record.apart = True
    _move(merger, status.runs, OWN_FOLDERS)
    merger.clashes.clear()


def _clear_scratch(store: Store) -> None:
    """Of collects that were killed. Where the file system has no locks, a young one may be in use."""
    for folder in store.records.glob(f"{SCRATCH}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > ABANDONED:
                shutil.rmtree(folder)


def _fill_one(merger: Merger, item: RunStatus, template: str, scratch: str, result: Collected) -> None:
    assert item.batch
    run, entry = item.run.number, merger.ledger.entries.get(item.run.number)
    missing = merger.ledger.missing(run) if entry else []
    if item.only_merged:
        names = ", ".join(file.path for file in missing[:3])
        if missing[3:]:
            names += ", ..."
        merger.omissions.append((run, f"its tarball is gone, and so is {names}"))
    elif entry:
        result.put_back += merger.put_back(run, missing, scratch)
    else:
        own = item.batch.settings.merge_as  # it may have been given with -s
        if not template and own != result.status.settings.merge_as:
            template = own
        merger.add(run, item.batch.number, layout.folder(template, item.run), scratch)
