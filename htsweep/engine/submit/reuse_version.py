"""`submit --like`: giving new runs the code, environment and settings of an earlier submission."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.config.setting_scopes import iter_scopes
from htsweep.config.settings import CONFIG_KEY, Settings, read_settings
from htsweep.engine.resolve_sweep import find_batch, resolve
from htsweep.engine.submit import preflight, stage_payload
from htsweep.engine.versions.changes import FilesRead, VersionComparer, changed_names
from htsweep.engine.versions.version import CurrentVersion, StoredVersion
from htsweep.model import input_placeholders, parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.units import format_list, plural
from htsweep.model.values import Command, RunRequest, unique_commands
from htsweep.planners.base import Plan, map_commands
from htsweep.staging import git, payload
from htsweep.staging.staging_area import StagingArea
from htsweep.store.batch import VERSIONED_ROLES, Batch, Payload, StagedFile, last_request
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.sweep import Sweep
from htsweep.util.console import log
from htsweep.worker.environment import installed_packages

# The settings that decide which files jobs get
_PAYLOAD_SETTINGS = ("inputs", "environment", "secrets", "commit", "exclude", CONFIG_KEY)


def find_earlier_batch(store: Store, reference: str) -> Batch:
    """Return the batch named by SWEEP/N or by a version's ID. This sweep's batches are searched first."""
    if "/" in reference:
        return find_batch(store.project, reference)
    code = reference.partition("-")[0]  # tables may add a suffix
    for stores in ([store], Store.all_sweeps(store.project)):
        batches = (batch for sweep in stores for batch in sweep.batches())
        matches = {batch.version_hash: batch for batch in batches if batch.matches_version(code)}
        if len(matches) == 1:
            return matches.popitem()[1]
        if matches:
            options = ", ".join(f"{batch.sweep}/{batch.number}" for batch in matches.values())
            raise HtsweepError(f"{reference} fits {len(matches)} versions", f"name one submission: {options}")
    what = "version" if re.fullmatch(r"[0-9a-f]{4,}", reference) else "version or submission"
    raise HtsweepError(f"there is no {what} {reference!r}", "`htsweep list manifests` shows each SWEEP/N and its code")


def with_earlier_settings(sweep: Sweep, batch: Batch, overrides: Mapping[str, str]) -> Sweep:
    """Return the sweep with a batch's run settings. Scheduler and analysis settings stay current, and `-s` applies."""
    overridden = loader.overrides_to_document(overrides)
    if name := next((name for name in _PAYLOAD_SETTINGS if name in overridden), None):
        raise HtsweepError(f"with --like, `{name}` comes from the earlier submission", "leave out one of the two")
    current, stored = sweep.settings.raw, batch.settings.raw
    reused = {name for raw in (current, stored) for name, scope in iter_scopes(raw) if scope == "run"}
    reused.update(_PAYLOAD_SETTINGS)
    merged = {name: value for name, value in current.items() if name not in reused}
    merged |= {name: value for name, value in stored.items() if name in reused}
    reused_overrides = {name: value for name, value in overridden.items() if name in reused}
    return replace(sweep, settings=read_settings(yaml_document.merge(merged, reused_overrides)))


def load_without_file(project: Project, reference: str, overrides: Mapping[str, object]) -> tuple[Store, Sweep] | None:
    """Return a submitted sweep whose file is gone, with no commands yet. Return None for any other sweep."""
    store = resolve(project, reference).store
    request = last_request(store.batches())
    if not request or loader.find_sweep_file(project, request.file) or loader.find_sweep_file(project, reference):
        return None
    options = loader.normalize_overrides(project, None, {name: str(value) for name, value in overrides.items()})
    settings = project.settings.with_overrides(loader.overrides_to_document(options))
    return store, Sweep(store.name, (), settings, Path(request.file), options, seeds=request.named)


def with_earlier_commands(sweep: Sweep, batch: Batch, batches: Sequence[Batch]) -> Sweep:
    """Use the commands that the batch's version ran, if no command in the sweep's file was ever submitted."""

    def line(command: Command) -> object:
        return parameters.unordered_key(command.line, sweep.settings.defaults)

    submitted = unique_commands(run.command for other in batches for run in other.runs)
    if batch.sweep != sweep.name or not set(map(line, submitted)).isdisjoint(map(line, sweep.commands)):
        return sweep
    runs = (run for other in batches if other.version_hash == batch.version_hash for run in other.runs)
    commands = {run.command.key[0]: replace(run.command, labels=(), inputs=(), group=None) for run in runs}
    count = plural(len(commands), "command")
    log.info(f"no line of {sweep.name} has run before, so the {count} of that version are used")
    return replace(sweep, commands=list(commands.values()))


def with_earlier_arguments(plan: Plan, batch: Batch, batches: Sequence[Batch]) -> Plan:
    """Keep only the runs of the batch's A/B side, with the arguments that they had then and that its code accepts."""
    variant = batch.runs[0].command.identifying_labels if batch.runs else {}
    runs = [run for run in plan.runs if not plan.settings or run[0].identifying_labels == variant]
    if plan.runs and not runs:
        problem = f"{plan.sweep.name} has sides, and {batch.sweep}/{batch.number} was none of them"
        raise HtsweepError(problem, "name a submission of the side that is to get more runs")
    earlier_runs = (run for other in batches if other.version_hash == batch.version_hash for run in other.runs)
    earlier_commands = {run.command.key: run.command for run in earlier_runs}

    def restore_arguments(command: Command) -> Command:
        return command.written_as(earlier_commands.get(command.key, command))

    return replace(plan, runs=map_commands(runs, restore_arguments), settings={})


def reused_version(batch: Batch, settings: Settings, may_write: bool) -> StoredVersion:
    """Return the version that the new runs will get. Packages that were not staged are the current ones."""
    python = payload.default_python() if batch.payload.python else ""
    packages = installed_packages.python_packages(python) if batch.payload.packages else {}
    pinned = replace(batch.payload, python=python, packages=packages, pinned=True)
    return StoredVersion(replace(batch, payload=pinned, settings=settings), may_write)


def stage_reused_payload(
    version: StoredVersion, sweep: Sweep, runs: Sequence[RunRequest], backend: str, comparer: VersionComparer
) -> Payload:
    """Return the earlier payload. Deleted inputs and environments are staged again, if they are unchanged."""
    project, old = version.project, version.payload
    if (snapshot := old.file("code")) and (damage := snapshot.find_problem(project)):
        problem = f"{snapshot.path}, the code of {version.batch.sweep}/{version.batch.number}, {damage}"
        raise HtsweepError(problem, f"check out its commit, {old.commit}" if old.commit else "restore it from a backup")
    if version.files is not None and version.inputs is not None and not old.own:
        commands = unique_commands(command for command, _ in runs)
        checks = preflight.check_scripts(project.root, commands, {*version.files, *version.inputs}, sweep.settings)
        preflight.enforce(checks, sweep.settings)
    gone = {file.role for file in old.files if file.role in VERSIONED_ROLES and file.find_problem(project)}
    with stage_payload.open_staging_area(project, sweep.settings, backend, dry_run=not comparer.may_write) as area:
        files = [file for file in old.files if file.role in VERSIONED_ROLES and file.role not in gone]
        files += [*payload.stage_launchers(area), *payload.stage_secrets(area, sweep.settings)]
        own_inputs = {name: file for name, file in old.own.items() if not file.find_problem(project)}
        needed = payload.per_run_inputs(project, sweep.settings, runs)
        own_inputs |= payload.stage_inputs_separately(area, [name for name in needed if name not in own_inputs])
        if gone:
            files += _stage_again(area, version, sweep, gone, comparer)
        area.save_hashes()
    return replace(old, files=tuple(files), own=own_inputs)


def _stage_again(
    area: StagingArea, version: StoredVersion, sweep: Sweep, roles: set[str], comparer: VersionComparer
) -> list[StagedFile]:
    """Stage the current files for these roles. Raise if they differ from the deleted ones."""
    current = CurrentVersion(version.project, sweep, area.hashes, comparer.may_write, version.payload.python)
    changes = comparer.changes(version, current, FilesRead())
    needs_inputs, needs_environment = "inputs" in roles, bool(roles - {"inputs"})
    relevant = [change for change in changes if (needs_inputs if change.kind == "input" else needs_environment)]
    if changed := changed_names(relevant):
        problem = f"staging/ no longer has the {' and '.join(sorted(roles))} of that submission"
        problem += f", and the current ones differ in {format_list(changed)}"
        raise HtsweepError(problem, "restore those, or leave out --like")
    files = list(payload.stage_environment_only(area, sweep.settings, git.working_tree(version.project.root)).files)
    if needs_inputs:
        entries = payload.list_inputs(version.project.root, input_placeholders.shared_inputs(sweep.settings.inputs))
        files.append(area.stage_tarball("inputs", sorted(entries, key=lambda entry: entry[1])))
    return [file for file in files if file.role in roles]
