"""`submit --like`: new runs with the code, environment and settings of an earlier submission."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from htsweep import params
from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.scopes import scopes
from htsweep.config.settings import Settings, read_settings
from htsweep.engine import preflight, prepare
from htsweep.engine.resolve import find_batch, resolve
from htsweep.engine.versions.changes import Comparer, Reads, names
from htsweep.engine.versions.version import Current, Stored
from htsweep.errors import HtsweepError
from htsweep.planners.base import Plan, changed
from htsweep.progress import log
from htsweep.staging import git, payload
from htsweep.staging.area import Area
from htsweep.store import run_inputs
from htsweep.store.batch import VERSIONED, Batch, Payload, Staged, last_request
from htsweep.store.folder import Store
from htsweep.sweeps import catalog
from htsweep.sweeps.sweep import Sweep
from htsweep.units import listed, plural
from htsweep.values import Command, Wanted, distinct
from htsweep.worker import installed

_STAGED = ("inputs", "environment", "secrets", "commit", "exclude")  # the settings that made the payload


def find(store: Store, typed: str) -> Batch:
    """Return the submission that is given as SWEEP/N, or by its version's ID. The sweep's own come first."""
    if "/" in typed:
        return find_batch(store.project, typed)
    code = typed.partition("-")[0]  # tables may add a suffix
    for stores in ([store], Store.every(store.project)):
        found = {batch.version: batch for one in stores for batch in one.batches() if batch.is_named_by(code)}
        if len(found) == 1:
            return found.popitem()[1]
        if found:
            named = ", ".join(f"{batch.sweep}/{batch.number}" for batch in found.values())
            raise HtsweepError(f"{typed} fits {len(found)} versions", f"name one submission: {named}")
    what = "version" if re.fullmatch(r"[0-9a-f]{4,}", typed) else "version or submission"
    raise HtsweepError(f"there is no {what} {typed!r}", "`htsweep list manifests` shows each SWEEP/N and its code")


def with_its_settings(sweep: Sweep, batch: Batch, overrides: Mapping[str, str]) -> Sweep:
    """Return the sweep with a submission's run settings. Scheduler and analysis settings, and `-s`, stay today's."""
    typed = catalog.as_document(overrides)
    if name := next((name for name in _STAGED if name in typed), None):
        raise HtsweepError(f"with --like, `{name}` is that of the earlier submission", "leave out one of the two")
    today, stored = sweep.settings.typed, batch.settings.typed
    earlier = {*_STAGED, *(name for one in (today, stored) for name, scope in scopes(one) if scope == "run")}
    merged = {name: value for name, value in today.items() if name not in earlier}
    merged |= {name: value for name, value in stored.items() if name in earlier}
    given = {name: value for name, value in typed.items() if name in earlier}
    return replace(sweep, settings=read_settings(document.merge(merged, given)))


def without_a_file(project: Project, typed: str, overrides: Mapping[str, object]) -> tuple[Store, Sweep] | None:
    """Return a sweep that has been submitted and whose file is gone, with no commands yet; None for any other."""
    store = resolve(project, typed).store
    request = last_request(store.batches())
    if not request or catalog.locate(project, request.file) or catalog.locate(project, typed):
        return None
    given = catalog.options(project, None, {name: str(value) for name, value in overrides.items()})
    settings = project.settings.but(catalog.as_document(given))
    return store, Sweep(store.name, (), settings, Path(request.file), given, seeds=request.named)


def with_its_commands(sweep: Sweep, batch: Batch, batches: Sequence[Batch]) -> Sweep:
    """If the sweep's file has none of the configurations that were ever submitted, take those that the version ran."""

    def line(command: Command) -> object:
        return params.unordered(command.argv, sweep.settings.defaults)

    sent = distinct(run.command for one in batches for run in one.runs)
    if batch.sweep != sweep.name or not set(map(line, sent)).isdisjoint(map(line, sweep.commands)):
        return sweep
    runs = (run for one in batches if one.version == batch.version for run in one.runs)
    commands = {run.command.key[0]: replace(run.command, labels=(), inputs=()) for run in runs}
    log.info(
        f"no line of {sweep.name} has run before, so the {plural(len(commands), 'command')} of that version are used"
    )
    return replace(sweep, commands=list(commands.values()))


def with_its_arguments(made: Plan, batch: Batch, batches: Sequence[Batch]) -> Plan:
    """Keep the runs of the submission's side. Each gets the arguments that it had then, which that code knows."""
    variant = batch.runs[0].command.variant if batch.runs else {}
    runs = [run for run in made.runs if not made.settings or run[0].variant == variant]
    if made.runs and not runs:
        problem = f"{made.sweep.name} has sides, and {batch.sweep}/{batch.number} was none of them"
        raise HtsweepError(problem, "name a submission of the side that is to get more runs")
    earlier = {run.command.key: run.command for one in batches if one.version == batch.version for run in one.runs}

    def as_then(command: Command) -> Command:
        then = earlier.get(command.key, command)
        return replace(command, argv=then.argv, known_as=then.known_as)

    return replace(made, runs=changed(runs, as_then), settings={})


def version(batch: Batch, settings: Settings, may_write: bool) -> Stored:
    """Return what the new runs will get. Packages that were not staged are those of today."""
    python = payload.python() if batch.payload.python else ""
    packages = installed.of_python(python) if batch.payload.packages else {}
    now = replace(batch.payload, python=python, packages=packages, pinned=True)
    return Stored(replace(batch, payload=now, settings=settings), may_write)


def staged(like: Stored, sweep: Sweep, runs: Sequence[Wanted], backend: str, comparer: Comparer) -> Payload:
    """Return the payload. Inputs and environments that are no longer staged are taken from today's, if they agree."""
    project, old = like.project, like.payload
    if (snapshot := old.file("code")) and (fault := snapshot.fault(project)):
        problem = f"{snapshot.path}, the code of {like.batch.sweep}/{like.batch.number}, {fault}"
        raise HtsweepError(problem, f"check out its commit, {old.commit}" if old.commit else "restore it from a backup")
    if like.files is not None and like.inputs is not None and not old.own:
        commands = distinct(command for command, _ in runs)
        preflight.enforce(
            preflight.scripts(project.root, commands, {*like.files, *like.inputs}, sweep.settings), sweep.settings
        )
    gone = {file.role for file in old.files if file.role in VERSIONED and file.fault(project)}
    with prepare.staging(project, sweep.settings, backend, dry_run=not comparer.may_write) as area:
        files = [file for file in old.files if file.role in VERSIONED and file.role not in gone]
        files += [*payload.launchers(area), *payload.secrets(area, sweep.settings)]
        own = {name: file for name, file in old.own.items() if not file.fault(project)}
        needed = payload.own_inputs(project, sweep.settings, runs)
        own |= payload.one_by_one(area, [name for name in needed if name not in own])
        files += _from_today(area, like, sweep, gone, comparer) if gone else []
        area.save_hashes()
    return replace(old, files=tuple(files), own=own)


def _from_today(area: Area, like: Stored, sweep: Sweep, roles: set[str], comparer: Comparer) -> list[Staged]:
    today = Current(like.project, sweep, area.hashes, comparer.may_write, like.payload.python)
    changes = comparer.changes(like, today, Reads())
    if lost := names(one for one in changes if ("inputs" in roles if one.kind == "input" else roles - {"inputs"})):
        problem = f"staging/ no longer has the {' and '.join(sorted(roles))} of that submission"
        raise HtsweepError(f"{problem}, and today's differ in {listed(lost)}", "restore those, or leave out --like")
    files = list(payload.with_environment(area, sweep.settings, git.as_it_is(like.project.root)).files)
    if "inputs" in roles:
        entries = payload.inputs(like.project.root, run_inputs.shared(sweep.settings.inputs))
        files.append(area.pack("inputs", sorted(entries, key=lambda entry: entry[1])))
    return [file for file in files if file.role in roles]
