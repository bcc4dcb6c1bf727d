"""Collecting results: making merged/ hold the files of the done runs, and no others."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field

from htsweep.engine.state.status import Status
from htsweep.model.values import ACTIVE_STATES
from htsweep.run_status import RunStatus
from htsweep.store.batch import current_batch_by_run
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.merged_folder_names import run_folder, usable_template
from htsweep.store.merger import Merger
from htsweep.store.read_tarball import UnreadableTarball
from htsweep.store.sweep_folder import Store
from htsweep.store.tarballs import TarballCheckCache
from htsweep.util.console import progress_bar

SCRATCH_PREFIX = ".collect-"
ABANDONED_AFTER = 86400  # seconds
FOLDER_PER_RUN = "run_{run}"  # the layout once two runs have written different files to one path


@dataclass
class Collected:
    """The result of collecting a sweep.

    Attributes:
        new: The number of runs that were merged by this call.
        total: The number of done runs that are now in merged/.
        clashes: For each file whose path was taken: that path, the path used instead, and the run number.
        problems: For each run that could not be collected: its number and the reason.
        omissions: For each file that is missing from a collected run: the run number and a description.
    """

    status: Status
    new: int = 0
    total: int = 0
    clashes: list[tuple[str, str, int]] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)
    omissions: list[tuple[int, str]] = field(default_factory=list)
    put_back: int = 0  # deleted files that were restored from tarballs
    moved: int = 0  # runs whose folder `merge_as` changed


def merge_results(status: Status) -> Collected:
    """Merge the done runs of a sweep into merged/, and take out attempts that have been replaced."""
    with MergeLedger.locked(status.store) as ledger:
        merger, runs = Merger(ledger), _current_runs(status)
        result = Collected(status, clashes=merger.clashes, omissions=merger.omissions)
        result.problems = [(item.run.number, item.detail) for item in status.runs if item.failure == "bad_output"]
        merged = [item for item in runs if item.run.number in ledger.entries]
        if replaced := [item.run.number for item in merged if _is_replaced(ledger, item)]:
            merger.remove_old_attempts(replaced)
        if done := [item for item in runs if item.state == "done"]:
            _merge_done_runs(merger, done, result)
        usable = {item.run.number for item in done} - {run for run, _ in result.problems}
        result.total = len(usable & ledger.entries.keys())
    return result


def _current_runs(status: Status) -> list[RunStatus]:
    """Return the submitted runs, except any that another command resubmitted while this one awaited the lock."""
    current = current_batch_by_run(status.store.batches())
    return [item for item in status.runs if item.batch and current.get(item.run.number) is item.batch]


def _merge_done_runs(merger: Merger, done: list[RunStatus], result: Collected) -> None:
    ledger, status = merger.ledger, result.status
    template = usable_template(status.settings.merge_as, (item.run.command for item in status.runs))
    if template:
        result.moved = _move_to_layout(merger, done, template)
    elif ledger.record.apart:
        template = FOLDER_PER_RUN
    by_number = {item.run.number: item for item in done}
    if unmerged := [item for run, item in by_number.items() if run not in ledger.entries or ledger.missing_files(run)]:
        _merge_missing(merger, unmerged, template, result)


def _move_to_layout(merger: Merger, done: list[RunStatus], template: str) -> int:
    """Move merged runs to the folders that the template gives, and return how many moved."""
    entries = merger.ledger.entries
    folders = {item.run.number: run_folder(template, item.run) for item in done if item.run.number in entries}
    if changed := {run: folder for run, folder in folders.items() if entries[run].folder != folder}:
        merger.move(changed)
    return len(changed)


def _is_replaced(ledger: MergeLedger, run_status: RunStatus) -> bool:
    """Return whether a later attempt or another tarball has replaced the one that was merged."""
    assert run_status.batch
    entry = ledger.entries[run_status.run.number]
    if run_status.outdated:
        return True
    if run_status.batch.number > entry.batch:  # without a receipt, the batch may never have been submitted
        return run_status.state not in ACTIVE_STATES or run_status.batch.read_receipt() is not None
    packed = run_status.state == "done" and not run_status.only_merged
    return packed and os.path.getsize(ledger.store.tarball(run_status.run.number)) != entry.size


def _merge_missing(merger: Merger, unmerged: list[RunStatus], template: str, result: Collected) -> None:
    """Merge the runs that are missing from merged/, wholly or in part."""
    store, tarball_checks = merger.ledger.store, TarballCheckCache(merger.ledger.store)
    already_merged = set(merger.ledger.entries) if store.merged.is_dir() else set()
    store.merged.mkdir(exist_ok=True)
    _clear_scratch(store)
    try:
        with tempfile.TemporaryDirectory(dir=store.records, prefix=SCRATCH_PREFIX) as scratch:
            for run_status in progress_bar(unmerged, description="collecting"):
                assert run_status.batch
                try:
                    _merge_run(merger, run_status, template, scratch, result)
                    if merger.clashes and not template and _may_separate(result.status):
                        template = FOLDER_PER_RUN
                        _separate_runs(merger, result.status)
                    if run_status.run.number not in already_merged:
                        result.new += 1
                except UnreadableTarball as error:
                    tarball_checks.mark_bad(run_status.run.number, run_status.batch, str(error))
                    result.problems.append((run_status.run.number, str(error)))
    finally:
        tarball_checks.save()
        merger.ledger.save()


def _may_separate(status: Status) -> bool:
    """Return whether runs may get separate folders: not if an earlier release or `merge_as` set the layout."""
    return all(batch.first_format >= 4 and not batch.settings.merge_as for batch in status.store.batches())


def _separate_runs(merger: Merger, status: Status) -> None:
    merger.ledger.record.apart = True
    _move_to_layout(merger, status.runs, FOLDER_PER_RUN)
    merger.clashes.clear()


def _clear_scratch(store: Store) -> None:
    """Delete old scratch folders of killed commands. Without file locks, a recent one may still be in use."""
    for folder in store.records.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > ABANDONED_AFTER:
                shutil.rmtree(folder)


def _merge_run(merger: Merger, run_status: RunStatus, template: str, scratch: str, result: Collected) -> None:
    assert run_status.batch
    run, entry = run_status.run.number, merger.ledger.entries.get(run_status.run.number)
    missing = merger.ledger.missing_files(run) if entry else []
    if run_status.only_merged:
        names = ", ".join(file.path for file in missing[:3])
        if missing[3:]:
            names += ", ..."
        merger.omissions.append((run, f"its tarball is gone, and so is {names}"))
    elif entry:
        result.put_back += merger.restore_missing(run, missing, scratch)
    else:
        batch_template = run_status.batch.settings.merge_as  # may have been given with -s
        if not template and batch_template != result.status.settings.merge_as:
            template = batch_template
        merger.add(run, run_status.batch.number, run_folder(template, run_status.run), scratch)
