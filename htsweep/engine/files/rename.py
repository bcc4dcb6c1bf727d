"""Renaming a sweep so that a later command can finish an interrupted rename, and recording its former names."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.model.values import Command, RunRequest
from htsweep.store import records
from htsweep.store.batch import Batch, SubmitRequest
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.util.console import log
from htsweep.util.files import write_text

FORMER_NAMES_FILE = "former_names.json"


@dataclass
class RenameRecord:
    """A rename in progress. It is recorded first, so that it can be finished after an interruption."""

    old: str
    new: str
    file: str = ""  # the sweep file, if the sweep is named after it
    new_file: str = ""


@dataclass
class FormerNames:
    names: list[str]


def read_former_names(store: Store) -> list[str]:
    return (records.read(store.records / FORMER_NAMES_FILE, FormerNames) or FormerNames([])).names


def finish_rename(store: Store, renaming: RenameRecord) -> None:
    """Do the remaining steps of a recorded rename. The caller must hold the sweep's lock."""
    for other in Store.all_sweeps(store.project):
        _rewrite_records(other, renaming)
    records.write(store.records / FORMER_NAMES_FILE, FormerNames(sorted({*read_former_names(store), renaming.old})))
    _rename_file(store.project.root, renaming)
    store.folder.rename(store.folder.with_name(renaming.new))
    Store.for_sweep(store.project, renaming.new).renaming_file.unlink(missing_ok=True)


def finish_interrupted(project: Project) -> list[RenameRecord]:
    """Finish the renames that were interrupted, and return them. Wait for any that is in progress."""
    finished = []
    for store in Store.being_renamed(project):
        with store.locked():
            renaming = records.read(store.renaming_file, RenameRecord)
            if renaming and renaming.old != store.name:  # the folder has moved already
                store.renaming_file.unlink(missing_ok=True)
                finished.append(renaming)
            elif renaming and _can_finish(store, renaming):
                finish_rename(store, renaming)
                log.info(f"finished renaming {renaming.old} to {renaming.new}, which had been interrupted")
                finished.append(renaming)
    return finished


def _can_finish(store: Store, renaming: RenameRecord) -> bool:
    """Return whether the sweep is idle and the new name is free. Older releases allowed submitting meanwhile."""
    (sweep_state,) = Tracker([store], may_write=False).poll(query_queue=False)
    return not (sweep_state.has_active_jobs or os.path.lexists(store.folder.with_name(renaming.new)))


def refuse_former_name(store: Store, requested: Sequence[RunRequest]) -> None:
    """Raise an error if a new sweep would repeat the runs of a sweep that used to have its name.

    This happens when the old sweep file comes back, for example from git.
    """
    for path in store.project.results.glob(f"*/records/{FORMER_NAMES_FILE}"):
        other = Store(store.project, path.parents[1])
        if store.name not in read_former_names(other):
            continue
        known = {run.key for batch in other.batches() for run in batch.runs}
        if repeated := sum((command.key, seed) in known for command, seed in requested):
            problem = f"{store.name} was renamed to {other.name}, which already has {repeated:,} of these runs"
            hint = f"rename the sweep's file too, and submit {other.name}; --rerun runs them again as {store.name}"
            raise HtsweepError(problem, hint)


def _rewrite_records(store: Store, renaming: RenameRecord) -> None:
    """Update the manifests of the renamed sweep, or of a sweep that takes inputs from it."""
    is_own = store.name == renaming.old
    for batch in store.batches():
        before = batch.to_manifest()
        commands = [_renamed_command(command, renaming) for command in before.commands]
        request = before.request and _renamed_request(before.request, renaming, is_own)
        origin = _renamed_origin(batch, renaming) if is_own else before.origin
        if (commands, request, origin) == (before.commands, before.request, before.origin):
            continue
        with nullcontext() if is_own else store.locked():
            if (ledger := MergeLedger(store)).entries:
                ledger.save()  # a format 1 ledger can be read only beside format 1 manifests
        after = replace(before, commands=commands, request=request, origin=origin)
        records.write(batch.folder / "manifest.json", after)


def _renamed_origin(batch: Batch, renaming: RenameRecord) -> str:
    moves_along = batch.origin == os.path.realpath(batch.results) and not batch.results.is_symlink()
    return str(Path(batch.origin).with_name(renaming.new)) if moves_along else batch.origin


def _renamed_command(command: Command, renaming: RenameRecord) -> Command:
    moved = {source: replace(source, sweep=renaming.new) for source in command.inputs if source.sweep == renaming.old}
    names = {old.name: new.name for old, new in moved.items()}
    labels = tuple(replace(label, value=names.get(label.value, label.value)) for label in command.labels)
    return replace(command, labels=labels, inputs=tuple(moved.get(source, source) for source in command.inputs))


def _renamed_request(request: SubmitRequest, renaming: RenameRecord, is_own: bool) -> SubmitRequest:
    if is_own and ("name" in request.overrides or not renaming.file):
        request = replace(request, overrides=request.overrides | {"name": renaming.new})
    return replace(request, file=renaming.new_file) if request.file == renaming.file else request


def _rename_file(root: Path, renaming: RenameRecord) -> None:
    """Rename the sweep file, and update the `name` in it."""
    path = root / renaming.file
    if not path.is_file():
        return
    if path.suffix.lower() in loader.YAML_SUFFIXES:
        text = path.read_bytes().decode()
        line = rf"""(?m)^(\ufeff?name *: *)(["']?){re.escape(renaming.old)}\2(?= *(#.*)?\r?$)"""
        if (changed := re.sub(line, lambda match: f'{match[1]}"{renaming.new}"', text)) != text:
            write_text(path.resolve(), changed)
    path.rename(root / renaming.new_file)
