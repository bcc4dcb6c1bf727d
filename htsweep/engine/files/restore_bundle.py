"""Restoring a working project from a bundle: its code, settings and sweep file, and the runs that had ended."""

from __future__ import annotations

import json
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.search_settings import SEARCH_KEYS
from htsweep.config.setting_scopes import iter_scopes
from htsweep.engine.files import read_bundle
from htsweep.engine.state.status import Status
from htsweep.engine.versions import changes, external_packages
from htsweep.engine.versions.stale_runs import SHORT_ID_LENGTH
from htsweep.model.errors import HtsweepError
from htsweep.model.units import format_list
from htsweep.model.values import NO_SEED, unique_commands
from htsweep.run_status import RunStatus
from htsweep.staging import payload
from htsweep.staging.file_hashes import ENVIRONMENT_ROLES
from htsweep.staging.staging_area import StagingArea
from htsweep.store import records, tarballs
from htsweep.store.batch import VERSIONED_ROLES, Batch, Receipt, SearchEnd
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import command_file, loader
from htsweep.util.console import log
from htsweep.util.files import write_text
from htsweep.worker.outbox import outcome_name


def restore(bundle: str, root: Path) -> tuple[str, int]:
    """Restore a bundle into a new or empty folder. Return the sweep's name, and the number of a run to try."""
    if not read_bundle.is_bundle(bundle):
        raise HtsweepError(f"{bundle} is not a bundle made by htsweep", "`htsweep bundle SWEEP` makes one")
    if existing := sorted(path.name for path in root.glob("[!.]*") if not path.samefile(bundle)):
        raise HtsweepError(f"{root} is not empty: it has {format_list(existing)}", "name a new folder")
    status, project = read_bundle.open_bundle(bundle), Project(root.resolve())
    source, runs = status.store.project, _main_runs(status)
    batches = [item.batch for item in runs if item.batch]
    batch = status.versions.representative_batch([status.dependencies[item.run.number] for item in runs], batches)
    snapshot = batch.payload.file("code")
    if not (snapshot and (source.staging / snapshot.name).exists()):
        raise HtsweepError(f"{bundle} lacks the code of its runs", "its snapshot was gone when the bundle was made")
    _unpack_code(source.staging / snapshot.name, project.root, bundle)
    for name in ("staging", changes.ACCEPTED_FOLDER, f"results/{status.sweep}"):
        if (source.root / name).exists():
            shutil.copytree(source.root / name, project.root / name, dirs_exist_ok=True)
    _write_settings(status, batch, project)
    file = _write_sweep(status, runs, batch, project)
    store = Store.for_sweep(project, status.sweep)
    for stored in status.store.batches():
        _record_as_local(stored, store, [item for item in status.runs if item.batch is stored], file)
    _log_missing_parts(status, batch)
    return status.sweep, runs[0].run.number


def _main_runs(status: Status) -> list[RunStatus]:
    """Return the runs that the project is based on: the done runs that tables show, if there are any."""
    done = [item for item in status.runs if item.state == "done"]
    if not status.runs:
        raise HtsweepError(f"{status.sweep} has no runs in this bundle", "make it again once some are done")
    return [item for item in done if not item.superseded] or done or status.runs


def _unpack_code(snapshot: Path, root: Path, bundle: str) -> None:
    """Unpack the code snapshot. Links are created last, so that nothing is written through one."""
    links = []
    try:
        with open_tarball(str(snapshot)) as archive:
            for member in archive:
                target = Path(os.path.normpath(root / member.name))
                if root not in target.parents or ".git" in target.relative_to(root).parts:
                    raise UnreadableTarball(f"{member.name} points outside the project")
                (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links.append((target, member.linkname))
                elif member.isfile() and (content := archive.extractfile(member)) and not target.is_symlink():
                    with target.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
                    target.chmod(target.stat().st_mode | member.mode & 0o111)
    except UnreadableTarball as error:
        raise HtsweepError(f"the code in {bundle} cannot be unpacked: {error}", "make the bundle again") from None
    for link, name in links:
        if root in (link.parent / name).resolve().parents and not os.path.lexists(link):
            link.symlink_to(name)


def _write_settings(status: Status, batch: Batch, project: Project) -> None:
    """Write htsweep.yaml, without the author's cluster settings and without `commit`, whose files are unpacked."""
    raw_settings = batch.settings.raw
    kept = {name.partition(".")[0] for name, scope in iter_scopes(raw_settings) if scope != "batch"}
    kept -= {"commit", *SEARCH_KEYS}
    settings = {name: value for name, value in raw_settings.items() if name in kept}
    settings |= status.store.project.raw_settings()
    settings["seed_args"] = list(batch.settings.seed_args)
    plain = json.loads(json.dumps({name: value for name, value in settings.items() if value not in (None, {}, "")}))
    write_text(project.root / SETTINGS_FILE, yaml.safe_dump(plain, allow_unicode=True, sort_keys=False))


def _write_sweep(status: Status, runs: list[RunStatus], batch: Batch, project: Project) -> str:
    """Write the sweep file, and return its name.

    The file in the bundle may have been edited after the runs, so the commands that ran are written instead, unless a
    command file cannot express them.
    """
    shown = (item for item in status.runs if not item.superseded)
    same_version = (item for item in shown if item.batch and item.batch.version_hash == batch.version_hash)
    commands = unique_commands(item.run.command for item in (*runs, *same_version))
    bundled = next(status.store.project.root.glob("described/*"), None)
    is_unseeded = any(item.run.seed == NO_SEED for item in runs)
    needs_yaml = (
        status.request.searches
        or is_unseeded
        or batch.settings.config
        or any(command.needs_yaml for command in commands)
    )
    if bundled and bundled.suffix.lower() in loader.YAML_SUFFIXES and needs_yaml:
        file = f"experiments/{bundled.name}"
        write_text(project.root / file, bundled.read_text("utf-8-sig"))
    else:
        file = f"commands/{status.sweep}.txt"
        lines = {line.key[0]: replace(line, labels=(), inputs=(), known_as=()) for line in commands}
        first_seed = 0 if status.request.named else max(min(item.run.seed for item in status.runs), 0)
        command_file.write_commands(project.root / file, lines.values(), first_seed=first_seed)
    return file


def _record_as_local(batch: Batch, store: Store, runs: list[RunStatus], file: str) -> None:
    """Record a batch as if it had run on this machine and ended. Unfinished runs count as never submitted."""
    versioned = [staged for staged in batch.payload.files if staged.role in VERSIONED_ROLES]
    files = [replace(staged, path=f"staging/{staged.name}") for staged in versioned]
    per_run = {name: replace(staged, path=f"staging/{staged.name}") for name, staged in batch.payload.own.items()}
    python = payload.default_python() if batch.payload.python else ""
    files += payload.stage_launchers(StagingArea(store.project))
    new_payload = replace(batch.payload, files=tuple(files), own=per_run, python=python)
    request = batch.request and replace(batch.request, file=file)  # a retry has none
    if request and not file.endswith(loader.YAML_SUFFIXES):  # its options are in htsweep.yaml now
        request = replace(request, overrides={})
    paths: dict[str, Any] = {"origin": str(store.folder), "root": str(store.project.root), "results": store.folder}
    batch = replace(batch, backend="local", payload=new_payload, project=store.project, **paths)
    batch = replace(batch, request=request, waits=batch.is_search)
    records.write(batch.folder / "manifest.json", batch.to_manifest())
    batch.token_folder.mkdir(exist_ok=True)
    batch.write_receipt(Receipt())
    write_text(batch.folder / "journal.txt", "".join(f"{job} ended 0\n" for job in range(len(batch.jobs))))
    if batch.is_search:
        batch.mark_search_ended(SearchEnd("interrupted"))
    ended = [item for item in runs if item.outcome and item.state in ("done", "failed")]
    batch.mark_removed({run.number for run in batch.runs} - {item.run.number for item in ended})
    for run_status in ended:
        _write_outcome(store, batch, run_status)


def _write_outcome(store: Store, batch: Batch, run_status: RunStatus) -> None:
    tarball = store.tarball(run_status.run.number)
    if not os.path.exists(tarball) or tarballs.find_damage(tarball, batch.stamp, trusted=False):  # it had no metrics
        with tarfile.open(tarball, "w:gz") as archive:
            archive.add(store.folder, "results", recursive=False)
    outcome = {name: value for name, value in (run_status.outcome or {}).items() if name != "stored_at"}
    outcome |= {"failure": run_status.failure, "detail": run_status.detail, "tarball_bytes": os.path.getsize(tarball)}
    write_text(store.folder / outcome_name(batch.number, run_status.run.number), json.dumps(outcome), durable=False)


def _log_missing_parts(status: Status, batch: Batch) -> None:
    settings, version = batch.settings, batch.version_id[:SHORT_ID_LENGTH]
    log.info(f"the code is version {version}; a bundle has only the metric files of its runs")
    if inputs := [name for name in settings.inputs if "://" not in name]:
        log.info(f"a bundle has no inputs, so copy these into the project: {format_list(inputs)}")
    if sources := sorted({item.sweep for run in batch.runs for item in run.command.inputs}):
        log.info(f"a bundle has one stage, so to run this one again, add the sweep files of {format_list(sources)}")
    if settings.secrets:
        log.info(f"set these secrets in your shell: {format_list(settings.secrets)}")
    runs = [item for item in status.runs if item.batch is batch]
    listing = f"`htsweep provenance {status.sweep} {min(item.run.number for item in runs)}` lists"
    if any(file.role in ("container", *ENVIRONMENT_ROLES) for file in batch.payload.files):
        log.info(f"build the environment with `htsweep env build`; {listing} it")
    elif any(map(external_packages.external_key, runs)):
        log.info(f"install the packages that the runs had; {listing} them")
