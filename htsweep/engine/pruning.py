"""What of a sweep can go with no run or metric lost, and deleting that so that a kill at any instant is harmless."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from htsweep.config.metric import Metric
from htsweep.engine import contents, resuming
from htsweep.progress import bar, log
from htsweep.results.metrics import holds_metrics
from htsweep.states import RunStatus
from htsweep.store import sizes, tarballs, unpacking
from htsweep.store.folder import Store
from htsweep.store.merged import Gone, Ledger
from htsweep.store.unpacking import Unreadable
from htsweep.worker import patterns


class Item(NamedTuple):
    run: RunStatus
    name: str  # a path below the sweep's folder, or for `files` a name among the run's own
    size: int
    written: float = 0


@dataclass
class Pruning:
    store: Store
    attempts: list[Item] = field(default_factory=list)
    copies: list[Item] = field(default_factory=list)  # tarballs whose files are all in merged/
    files: list[Item] = field(default_factory=list)
    metrics: list[Item] = field(default_factory=list)  # files that match, and stay

    @property
    def size(self) -> int:
        return sum(item.size for item in (*self.attempts, *self.copies, *self.files))


def plan(ledger: Ledger, runs: Sequence[RunStatus], files: Sequence[str], wanted: Metric) -> Pruning:
    """`runs` have ended, and no live run needs their files."""
    found = Pruning(ledger.store)
    for item in bar(runs, what="looking"):
        found.attempts += _attempts(ledger.store, item)
        found.copies += _copies(ledger, item)
        try:
            prunable, metrics = _matching(ledger, item, files, wanted) if files else ([], [])
        except Unreadable as problem:
            log.warning(f"run {item.run.number} is left as it is: {problem}")
            continue
        found.files += prunable
        found.metrics += metrics
    return found


def _matching(ledger: Ledger, item: RunStatus, files: Sequence[str], wanted: Metric) -> tuple[list[Item], list[Item]]:
    """Return a run's matching files that can go, and those that hold metrics."""
    prunable: list[Item] = []
    metrics: list[Item] = []
    tarball, is_collected = ledger.store.tarball(item.run.number), contents.is_collected(ledger, item)
    if not is_collected and ledger.store.staged_elsewhere(tarball):
        raise Unreadable("its tarball in the staging area belongs to another copy of the project")
    for file in _files(ledger, item):
        if patterns.verdict(files, file.name) or patterns.verdict(files, f"results/{file.name}"):
            is_needed = holds_metrics(file.name, file.size, file.content, wanted)
            (metrics if is_needed else prunable).append(Item(item, file.name, file.size, file.written))
    if prunable and not is_collected:  # merged/ has a copy in place of each link
        names = {one.name for one in prunable}
        kept = unpacking.linked_to(tarball, lambda name: name in names or bool(patterns.verdict(files, name)))
        prunable = [one for one in prunable if one.name not in kept]
    return prunable, metrics


def _files(ledger: Ledger, item: RunStatus) -> Iterable[contents.File]:
    """With any that an earlier prune was cut off from deleting."""
    number = item.run.number
    if contents.is_collected(ledger, item):
        return contents.of_merged(ledger, number, {one.name: ledger.where(one) for one in ledger.entries[number].files})
    return contents.of_tarball(ledger.store.tarball(number)) if os.path.exists(ledger.store.tarball(number)) else ()


def _attempts(store: Store, item: RunStatus) -> Iterator[Item]:
    """A run that is not done keeps an earlier success, and the files that it would be resumed from."""
    number = item.run.number
    for folder in filter(Path.is_dir, sorted(store.folder.glob(f"attempts/run_{number}/*"))):
        name = folder.relative_to(store.folder).as_posix()
        is_last = (resuming.fallback(store, item) or "").startswith(f"{name}/")
        if item.state == "done" or not (is_last or _may_be_a_success(store, folder, number)):
            yield Item(item, name, sizes.total(folder))


def _may_be_a_success(store: Store, folder: Path, run: int) -> bool:
    made_by = [batch for batch in store.batches() if re.match(rf"batch_{batch.number}\b", folder.name)]
    return not made_by or bool((outcome := store.outcome(made_by[0], run)) and not outcome["failure"])


def _copies(ledger: Ledger, item: RunStatus) -> Iterator[Item]:
    store, number = ledger.store, item.run.number
    second = [store.repacked(number)]
    if contents.is_collected(ledger, item):
        second.append(Path(store.tarball(number)))
    yield from (
        Item(item, str(path.relative_to(store.folder)), path.stat().st_size) for path in second if path.exists()
    )


def carry_out(ledger: Ledger, found: Pruning) -> None:
    """What frees room without needing any comes first, for the sake of a full quota."""
    store = found.store
    for item in found.attempts:
        sizes.delete(store, store.folder / item.name, spared=store.tarball(item.run.run.number))
        with suppress(OSError):
            (store.folder / item.name).parent.rmdir()
            (store.folder / "attempts").rmdir()
    for item in bar(list(found.copies), what="comparing"):
        path = store.folder / item.name
        if path == store.repacked(item.run.run.number) or _is_all_in_merged(ledger, item.run):
            tarballs.delete(store, path)
        else:
            log.warning(f"{item.name} stays, as merged/ does not hold the same files")
            found.copies.remove(item)
    if found.files:
        _delete_files(ledger, found.files)


def _is_all_in_merged(ledger: Ledger, item: RunStatus) -> bool:
    """Byte for byte, since a file there may have been edited."""
    assert item.batch
    number = item.run.number
    merged, pruned = ledger.files(number), ledger.pruned(number, item.batch.number)
    try:
        files = (file for file in contents.of_tarball(ledger.store.tarball(number)) if file.name not in pruned)
        return all(file.name in merged and _is_the_same(file, merged[file.name]) for file in files)
    except Unreadable:
        return False


def _is_the_same(file: contents.File, path: str) -> bool:
    with open(path, "rb") as other:
        blocks = iter(lambda: file.content.read(1024**2), b"")
        return os.path.getsize(path) == file.size and all(other.read(len(block)) == block for block in blocks)


def _delete_files(ledger: Ledger, files: list[Item]) -> None:
    """The intent is recorded first, so that no run is ever seen to lack a file for another reason."""
    runs, gone = {item.run.run.number: item.run for item in files}, dict[int, Gone]()
    for item in files:
        assert item.run.batch
        gone.setdefault(item.run.run.number, Gone(item.run.batch.number, {})).files[item.name] = item.written
    ledger.mark_pruned(gone)
    try:
        for number, run in bar(runs.items(), what="pruning"):
            assert run.batch
            entry, tarball = ledger.entry(number, run.batch.number), ledger.store.tarball(number)
            if os.path.exists(tarball) and not ledger.store.staged_elsewhere(tarball):
                names = gone[number].files
                tarballs.rewrite_without(tarball, names.keys() - unpacking.linked_to(tarball, names.__contains__))
                if entry:
                    entry.size = os.path.getsize(tarball)
        _delete_from_merged(ledger, [run for run in gone if ledger.entry(run, gone[run].batch)])
    finally:
        if ledger.entries:
            ledger.save()


def _delete_from_merged(ledger: Ledger, runs: list[int]) -> None:
    """Runs that wrote the same bytes share one file, which stays until none of them wants it."""
    wanted = {file.path for run in ledger.entries for file in ledger.kept(run)}
    for path in {file.path for run in runs for file in ledger.entries[run].files} - wanted:
        (ledger.store.merged / path).unlink(missing_ok=True)
