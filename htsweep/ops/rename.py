"""Giving a sweep another name."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from htsweep.engine import dependents
from htsweep.engine.advance import catch_up
from htsweep.engine.hosting import only_here
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import submitted
from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError
from htsweep.files import write_text
from htsweep.progress import log
from htsweep.store import records
from htsweep.store.batch import Request, last_request
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import sweep_name
from htsweep.values import Command


@dataclass
class Renaming:
    """Recorded first, so that the same command finishes a renaming that was cut off."""

    old: str
    new: str
    file: str = ""  # that describes it, if that gives it its name
    new_file: str = ""


@only_here
def rename(old: str, new: str, *, project: Where = None) -> Renaming:
    """Its folder, its file, and what the records of other sweeps say of it, so that no run is ever done again."""
    store = resolve(project, old).submitted()
    intent = store.records / "renaming.json"
    renaming = records.read(intent, Renaming)
    if not renaming or renaming.old != store.name:
        renaming = _planned(store, _checked(new))
        records.write(intent, renaming)
    elif renaming.new != new:
        problem = f"{store.name} was being renamed to {renaming.new}"
        raise HtsweepError(problem, f"finish that first: htsweep rename {store.name} {renaming.new}")
    takers = dependents.sweeps(store)
    for other in Store.every(store.project):
        _rewrite_records(other, renaming)
    _rename_file(store.project.root, renaming)
    folder = store.folder.rename(store.folder.with_name(renaming.new))
    (folder / intent.relative_to(store.folder)).unlink()
    for other in takers:
        log.warning(f"{other.name} takes runs from it: write {renaming.new} under `sources` in its file")
    return renaming


def _checked(name: str) -> str:
    try:
        return sweep_name(name, "the new name")
    except HtsweepError as problem:
        raise HtsweepError(str(problem), "use letters, digits, - and _") from None


def _planned(store: Store, new: str) -> Renaming:
    project = store.project
    if os.path.lexists(project.results / new):
        raise HtsweepError(f"results/{new} is there already", "choose another name")
    if submitted(catch_up(Tracker([store]))[0]).live:
        raise HtsweepError(f"{store.name} has live runs, which write to its folder", "wait for them, or cancel them")
    dependents.refuse_while_needed(store)
    request = last_request(store.batches())
    path = catalog.locate(project, request.file) if request else None
    namesake = catalog.locate(project, new)
    if namesake and namesake != path:
        raise HtsweepError(f"{project.shown(namesake)} is the sweep {new} already", "choose another name")
    if not (request and path and catalog.name_in(project, path) == store.name):
        return Renaming(store.name, new)
    moves = path.stem == store.name and path.is_relative_to(project.root)
    new_file = str(Path(request.file).with_name(new + path.suffix)) if moves else request.file
    if moves and os.path.lexists(project.root / new_file):
        raise HtsweepError(f"{new_file} is there already", "choose another name")
    return Renaming(store.name, new, request.file, new_file)


def _rewrite_records(store: Store, renaming: Renaming) -> None:
    for batch in store.batches():
        before = batch.manifest()
        commands = [_command(command, renaming) for command in before.commands]
        request = before.request and _request(before.request, renaming, is_own=store.name == renaming.old)
        if (commands, request) == (before.commands, before.request):
            continue
        with Ledger.changing(store) as ledger:
            if ledger.entries:
                ledger.save()  # one of format 1 is understood only beside manifests of its own format
        path = batch.folder / "manifest.json"
        sent = path.stat()  # sweeps are put in order by this time
        records.write(path, replace(before, commands=commands, request=request))
        os.utime(path, ns=(sent.st_atime_ns, sent.st_mtime_ns))


def _command(command: Command, renaming: Renaming) -> Command:
    moved = {given: replace(given, sweep=renaming.new) for given in command.inputs if given.sweep == renaming.old}
    names = {old.name: new.name for old, new in moved.items()}
    labels = tuple(replace(label, value=names.get(label.value, label.value)) for label in command.labels)
    return replace(command, labels=labels, inputs=tuple(moved.get(given, given) for given in command.inputs))


def _request(request: Request, renaming: Renaming, is_own: bool) -> Request:
    if is_own and ("name" in request.overrides or not renaming.file):
        request = replace(request, overrides=request.overrides | {"name": renaming.new})
    return replace(request, file=renaming.new_file) if request.file == renaming.file else request


def _rename_file(root: Path, renaming: Renaming) -> None:
    path = root / renaming.file
    if not path.is_file():
        return
    if path.suffix.lower() in catalog.YAML:
        text = path.read_bytes().decode()
        line = rf"""(?m)^(\ufeff?name *: *)(["']?){re.escape(renaming.old)}\2(?= *(#.*)?\r?$)"""
        if (changed := re.sub(line, lambda match: f'{match[1]}"{renaming.new}"', text)) != text:
            write_text(path.resolve(), changed)
    path.rename(root / renaming.new_file)
