"""Deleting the files of a sweep that can go without losing a run or a metric. It is safe to kill at any moment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from htsweep.config.analysis_settings import Metric
from htsweep.engine.files import resume_files, run_files
from htsweep.metrics.load import choose_reader, find_used_files
from htsweep.run_status import RunStatus
from htsweep.store import disk_usage, read_tarball, tarballs
from htsweep.store.merge_ledger import MergeLedger, PrunedFiles
from htsweep.store.read_tarball import UnreadableTarball
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log, progress_bar
from htsweep.worker.file_patterns import match_patterns


class PruneTarget(NamedTuple):
    """A file or folder that can be pruned."""

    run_status: RunStatus
    name: str  # relative to the sweep's folder; in `files` and `metrics`, the name in the run's tarball
    size: int
    written: float = 0


@dataclass
class PrunePlan:
    """Everything that `prune` would delete from a sweep."""

    store: Store
    attempts: list[PruneTarget] = field(default_factory=list)
    copies: list[PruneTarget] = field(default_factory=list)  # tarballs whose files are all in merged/
    files: list[PruneTarget] = field(default_factory=list)
    metrics: list[PruneTarget] = field(default_factory=list)  # files that match, but are kept because they hold metrics

    @property
    def size(self) -> int:
        return sum(target.size for target in (*self.attempts, *self.copies, *self.files))


def make_plan(ledger: MergeLedger, runs: Sequence[RunStatus], files: Sequence[str], metric: Metric) -> PrunePlan:
    """Return what can be pruned from `runs`, which must have ended and must not be needed by an active run."""
    plan = PrunePlan(ledger.store)
    for run_status in progress_bar(runs, description="checking"):
        plan.attempts += _prunable_attempts(ledger.store, run_status)
        plan.copies += _redundant_tarballs(ledger, run_status)
        try:
            prunable, metrics = _find_matching_files(ledger, run_status, files, metric) if files else ([], [])
        except UnreadableTarball as error:
            log.warning(f"run {run_status.run.number} is not pruned: {error}")
            continue
        plan.files += prunable
        plan.metrics += metrics
    return plan


def _find_matching_files(
    ledger: MergeLedger, run_status: RunStatus, files: Sequence[str], metric: Metric
) -> tuple[list[PruneTarget], list[PruneTarget]]:
    """Return a run's matching files in two lists: those that can be deleted, and those that hold metrics."""
    prunable: list[PruneTarget] = []
    metrics: list[PruneTarget] = []
    tarball, is_collected = ledger.store.tarball(run_status.run.number), run_files.is_collected(ledger, run_status)
    if not is_collected and ledger.store.is_foreign_staged_result(tarball):
        raise UnreadableTarball("its tarball in the staging area belongs to another copy of the project")
    for file in _read_run_files(ledger, run_status.run.number, is_collected):
        if match_patterns(files, file.name) or match_patterns(files, f"results/{file.name}"):
            prunable.append(PruneTarget(run_status, file.name, file.size, file.written))
    if any(choose_reader(target.name, metric.entry_for_file(target.name)) for target in prunable):
        read = partial(_read_run_files, ledger, run_status.run.number, is_collected)
        used = find_used_files(lambda: (file[:3] for file in read()), metric, {})
        metrics = [target for target in prunable if target.name in used]
        prunable = [target for target in prunable if target.name not in used]
    if prunable and not is_collected:  # merged/ has a copy in place of each link
        names = {target.name for target in prunable}
        kept = read_tarball.find_link_targets(tarball, lambda name: name in names or bool(match_patterns(files, name)))
        prunable = [target for target in prunable if target.name not in kept]
    return prunable, metrics


def _read_run_files(ledger: MergeLedger, run: int, is_collected: bool) -> Iterable[run_files.RunFile]:
    """Return a run's files, including any that an interrupted `prune` did not get to delete."""
    if is_collected:
        paths = {file.name: ledger.full_path(file) for file in ledger.entries[run].files}
        return run_files.read_from_merged(ledger, run, paths)
    tarball = ledger.store.tarball(run)
    return run_files.read_from_tarball(tarball) if os.path.exists(tarball) else ()


def _prunable_attempts(store: Store, run_status: RunStatus) -> Iterator[PruneTarget]:
    """Yield a run's earlier attempts. A run that is not done keeps any success, and the attempt to resume from."""
    number = run_status.run.number
    for folder in filter(Path.is_dir, sorted(store.folder.glob(f"attempts/run_{number}/*"))):
        name = folder.relative_to(store.folder).as_posix()
        is_last = (resume_files.fallback_tarball(store, run_status) or "").startswith(f"{name}/")
        if run_status.state == "done" or not (is_last or _may_be_success(store, folder, number)):
            yield PruneTarget(run_status, name, disk_usage.total_bytes(folder))


def _may_be_success(store: Store, folder: Path, run: int) -> bool:
    made_by = [batch for batch in store.batches() if re.match(rf"batch_{batch.number}\b", folder.name)]
    return not made_by or bool((outcome := store.read_outcome(made_by[0], run)) and not outcome["failure"])


def _redundant_tarballs(ledger: MergeLedger, run_status: RunStatus) -> Iterator[PruneTarget]:
    store, number = ledger.store, run_status.run.number
    candidates = [store.repacked_tarball(number)]
    if run_files.is_collected(ledger, run_status):
        candidates.append(Path(store.tarball(number)))
    for path in filter(Path.exists, candidates):
        yield PruneTarget(run_status, str(path.relative_to(store.folder)), path.stat().st_size)


def execute_plan(ledger: MergeLedger, plan: PrunePlan) -> None:
    """Delete the planned files. Steps that need no free disk space come first, in case the quota is full."""
    store = plan.store
    for target in plan.attempts:
        path = store.folder / target.name
        disk_usage.delete_folder(store, path, keep_link=store.tarball(target.run_status.run.number))
        with suppress(OSError):
            path.parent.rmdir()
            (store.folder / "attempts").rmdir()
    for target in progress_bar(list(plan.copies), description="comparing"):
        path = store.folder / target.name
        if path == store.repacked_tarball(target.run_status.run.number) or _is_all_in_merged(ledger, target.run_status):
            tarballs.delete_tarball(store, path)
        else:
            log.warning(f"{target.name} is kept, because its files differ from those in merged/")
            plan.copies.remove(target)
    if plan.files:
        _delete_files(ledger, plan.files)


def _is_all_in_merged(ledger: MergeLedger, run_status: RunStatus) -> bool:
    """Compare a run's tarball with merged/ byte by byte, since a merged file may have been edited."""
    assert run_status.batch
    number = run_status.run.number
    merged, pruned = ledger.existing_files(number), ledger.pruned(number, run_status.batch.number)
    try:
        files = (file for file in run_files.read_from_tarball(ledger.store.tarball(number)) if file.name not in pruned)
        return all(file.name in merged and _has_same_bytes(file, merged[file.name]) for file in files)
    except UnreadableTarball:
        return False


def _has_same_bytes(file: run_files.RunFile, path: str) -> bool:
    with open(path, "rb") as stream:
        blocks = iter(lambda: file.content.read(1024**2), b"")
        return os.path.getsize(path) == file.size and all(stream.read(len(block)) == block for block in blocks)


def _delete_files(ledger: MergeLedger, files: list[PruneTarget]) -> None:
    """Delete files from tarballs and merged/. They are recorded as pruned first, so they never look lost."""
    pruned: dict[int, PrunedFiles] = {}
    for run_status, name, _, written in files:
        assert run_status.batch
        pruned.setdefault(run_status.run.number, PrunedFiles(run_status.batch.number, {})).files[name] = written
    ledger.mark_pruned(pruned)
    try:
        for run, record in progress_bar(pruned.items(), description="pruning"):
            entry, tarball = ledger.entry(run, record.batch), ledger.store.tarball(run)
            if os.path.exists(tarball) and not ledger.store.is_foreign_staged_result(tarball):
                linked = read_tarball.find_link_targets(tarball, record.files.__contains__)
                tarballs.rewrite_without(tarball, record.files.keys() - linked)
                if entry:
                    entry.size = os.path.getsize(tarball)
        _delete_from_merged(ledger, [run for run in pruned if ledger.entry(run, pruned[run].batch)])
    finally:
        if ledger.entries:
            ledger.save()


def _delete_from_merged(ledger: MergeLedger, runs: list[int]) -> None:
    """Delete pruned files from merged/. A file that runs share stays until all of them have pruned it."""
    kept = {file.path for run in ledger.entries for file in ledger.unpruned_files(run)}
    for path in {file.path for run in runs for file in ledger.entries[run].files} - kept:
        (ledger.store.merged / path).unlink(missing_ok=True)
