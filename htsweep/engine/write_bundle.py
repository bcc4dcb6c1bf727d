"""Writing a sweep's bundle into a folder, with all credentials masked or left out."""

from __future__ import annotations

import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from htsweep.backends import job_files
from htsweep.config.analysis_settings import DISPLAY_KEYS, Metric
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import key_readers
from htsweep.config.settings import Settings
from htsweep.engine.diagnose import failures
from htsweep.engine.files import read_bundle, redact_secrets, run_files, strip_wandb
from htsweep.engine.read_status import load_analysis_settings
from htsweep.engine.state import unsaved_outputs
from htsweep.engine.state.snapshot import take_snapshot
from htsweep.engine.state.status import Status
from htsweep.engine.versions import changes
from htsweep.metrics.load import find_used_files
from htsweep.run_status import RunStatus
from htsweep.staging import file_hashes
from htsweep.store import harvest, progress_reports, records
from htsweep.store.batch import SEARCH_END_FILE, SEARCH_FILE
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.read_tarball import UnreadableTarball, open_tarball
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.util import credentials
from htsweep.util.console import log, progress_bar
from htsweep.util.credentials import Masker
from htsweep.util.files import write_text
from htsweep.worker.metrics.file_formats import STREAMS

FINAL_STATES = ("done", "failed", "cancelled")
# In source files, only quoted text can be a secret. Anything else is an expression.
_SOURCE_SUFFIXES = (".py", ".ipynb", ".js", ".ts", ".jl", ".r", ".R", ".c", ".cc", ".cpp", ".h", ".rs", ".go", ".java")


def write_contents(root: Path, status: Status) -> list[Path]:
    """Write a bundle's files into `root`, and return the paths of the code snapshots that were included."""
    masker, included = redact_secrets.make_masker([status.store]), []
    write_records_and_results(root, status, masker, skipped=())
    for code in filter(None, {item.payload.file("code") for item in status.runs if item.payload}):
        if (source := status.store.project.root / code.path).exists():
            _copy_code(source, Project(root).staging / code.name, masker)
            included.append(source)
        else:
            log.warning(f"the code snapshot {code.path} is gone, and so is not in the bundle")
    return included


def _copy_code(source: Path, target: Path, masker: Masker) -> None:
    """Copy a snapshot without its credential files and private files, and with secrets in the others masked."""
    target.parent.mkdir(exist_ok=True)
    left_out: list[str] = []
    with open_tarball(str(source)) as old, tarfile.open(target, "w:gz", compresslevel=6) as new:
        for member in old:
            if any(member.name.startswith(f"{name}/") for name in left_out):
                continue
            content = old.extractfile(member) if member.isfile() else None
            is_private = not member.mode & 0o044 or (content and credentials.is_credential_file(member.name))
            data = None if is_private else _mask_secrets(member.name, content.read() if content else b"", masker)
            if data is None:
                left_out.append(member.name)
            else:
                member.size = len(data)
                new.addfile(member, io.BytesIO(data))
    if left_out:
        log.info(f"left out of the bundle's code, as private: {unsaved_outputs.format_names(left_out)}")


def _mask_secrets(name: str, data: bytes, masker: Masker) -> bytes | None:
    """Return a file's content with secrets masked, or None if it is binary and contains a secret."""
    if b"\0" in data:
        return None if masker.is_in_binary(data) else data
    return masker.mask_bytes(data, quoted_only=name.endswith(_SOURCE_SUFFIXES))


def write_records_and_results(root: Path, status: Status, masker: Masker, skipped: Container[int]) -> None:
    """Write everything but the code. The results of the `skipped` runs are left out."""
    store, copy = status.store, Store.for_sweep(Project(root), status.sweep)
    settings, ledger = load_analysis_settings(store), MergeLedger(store)
    metric = settings.metric
    snapshot = replace(take_snapshot(status), notes=[], searching=False)  # nothing goes on in a bundle
    write_text(root / read_bundle.INDEX_FILE, masker.mask_text(records.to_json(snapshot)))
    _write_settings(root / SETTINGS_FILE, store.project, settings)
    _copy_masked(store.project.root / harvest.FILE, root / harvest.FILE, masker)
    if sweep_file := loader.find_sweep_file(store.project, status.request.file):
        _copy_masked(sweep_file, root / "described" / sweep_file.name, masker)  # only for people to read
    names = ("manifest.json", SEARCH_FILE, SEARCH_END_FILE)
    batch_records = [batch.folder / name for batch in store.batches() for name in names]
    for path in [*batch_records, *store.decision_paths()]:
        _copy_masked(path, copy.records / path.relative_to(store.records), masker)
    _copy_versions(status, copy)
    has_pattern = any(item.pattern for item in metric.listed)
    for run_status in progress_bar(status.runs, description="bundling"):
        number = run_status.run.number
        used = set() if number in skipped else _copy_metrics(ledger, run_status, metric, copy.tarball(number), masker)
        if number not in skipped or run_status.state != "done":
            _copy_logs(status, run_status, copy, masker, whole_logs=not used.isdisjoint(STREAMS) or has_pattern)


def _copy_versions(status: Status, copy: Store) -> None:
    """Copy the records that tell versions apart, without the snapshots and environments themselves."""
    project = status.store.project
    runs = {(dependencies.version, dependencies.read) for dependencies in status.dependencies.values()}
    for version in {version for version, _ in runs}:
        if version.external:
            version.external.save(copy)
        for file in (*version.payload.files, *version.payload.own.values()):
            if file.role not in file_hashes.INDEXED_ROLES:
                continue
            index = file_hashes.load_index(project, status.store.records, file, True)
            if index is not None:
                file_hashes.write_index(copy.records, file.name, index)
    normalized = status.versions.comparer.normalized_for_bundle(runs)
    records.write_cache(copy.cache_path(changes.NORMALIZED_CACHE), normalized)
    for path in changes.acceptance_files(project):
        write_text(copy.project.root / changes.ACCEPTED_FOLDER / path.name, path.read_text())


def _write_settings(path: Path, project: Project, settings: Settings) -> None:
    """Write only the settings that say how results are read and shown, as JSON, which is valid YAML."""
    values = {name: value for name, value in project.raw_settings().items() if name in DISPLAY_KEYS}
    for setting, choice in (("metric", settings.metric), ("select_by", settings.select_by)):
        keys = key_readers(Metric)
        listed = [{name: getattr(item, name) for name in keys if getattr(item, name)} for item in choice.listed]
        values[setting] = listed if listed[1:] else listed[0]
    values |= {"repeats": settings.repeats, "false_flag": settings.false_flag}
    values |= {"defaults": settings.defaults, "version_ignore": settings.version_ignore}
    write_text(path, json.dumps(values, indent=2, ensure_ascii=False) + "\n")


def _copy_masked(source: Path, target: Path, masker: Masker) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        target.write_bytes(masker.mask_bytes(source.read_bytes()))


def _copy_metrics(ledger: MergeLedger, run_status: RunStatus, metric: Metric, target: str, masker: Masker) -> set[str]:
    """Write a tarball with only the metric files of a run. Return the names of the files and streams that are read."""
    number = run_status.run.number
    if run_status.only_merged:
        read = partial(run_files.read_from_merged, ledger, number, ledger.existing_files(number, copies=False))
    elif run_status.state in FINAL_STATES and os.path.exists(ledger.store.tarball(number)):
        read = partial(run_files.read_from_tarball, ledger.store.tarball(number))
    else:
        return set()
    try:
        used = find_used_files(lambda: (file[:3] for file in read()), metric, ledger.store.log_files(number))
        with tarfile.open(target, "w:gz", compresslevel=6) as archive:
            for file in read():
                if file.name in used and not credentials.is_credential_file(file.name):
                    _add_masked(archive, file, masker)
        return used
    except UnreadableTarball as error:
        log.warning(f"the metrics of run {number} are not in the bundle: {error}")
        Path(target).unlink(missing_ok=True)
        return set()


def _add_masked(archive: tarfile.TarFile, file: run_files.RunFile, masker: Masker) -> None:
    with tempfile.SpooledTemporaryFile(1024**2) as original:
        copy = strip_wandb.copy_numbers if file.name.endswith(".wandb") else shutil.copyfileobj
        copy(file.content, original)
        original.seek(0)
        with tempfile.SpooledTemporaryFile(1024**2) as masked:
            for lines in iter(lambda: original.readlines(1024**2), []):
                if (data := _mask_secrets(file.name, b"".join(lines), masker)) is None:
                    log.warning(f"{file.name} holds a secret, and so is not in the bundle")
                    return
                masked.write(data)
            member = tarfile.TarInfo(f"results/{file.name}")
            member.size, member.mtime = masked.tell(), int(file.written)
            masked.seek(0)
            archive.addfile(member, masked)


def _copy_logs(status: Status, run_status: RunStatus, copy: Store, masker: Masker, whole_logs: bool) -> None:
    """Copy a run's progress reports, and the ends of its logs if it failed.

    With `whole_logs`, logs are copied in full, because the metric is read from what the program prints.
    """
    assert run_status.batch
    store = status.store
    logs = [store.log_path(run_status.run.number, stream) for stream in ("out", "err")]
    report = progress_reports.report_path(run_status.batch, run_status.job)
    is_final = run_status.state in FINAL_STATES  # until the run ends, its logs may hold secrets
    in_full = list(logs) if whole_logs and is_final else []
    if run_status.state != "done":
        in_full += [Path(report), Path(report + progress_reports.POLLED_SUFFIX)]
    for path in in_full:
        _copy_masked(path, copy.folder / path.relative_to(store.folder), masker)
    if run_status.state != "failed":
        return
    for path in [*logs, job_files.job_log_path(run_status.batch, run_status.job, "err")]:
        target = copy.folder / path.relative_to(store.folder)
        if not target.exists() and (lines := failures.read_log_tail(path)):
            write_text(target, masker.mask_text("\n".join(lines) + "\n"))
