"""Filling a folder with what a bundle holds of a sweep, which is never a credential."""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from htsweep import credentials
from htsweep.backends import job_files
from htsweep.config.metric import Metric
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import keys
from htsweep.config.settings import Settings
from htsweep.config.wording import SECTIONS
from htsweep.credentials import Masker
from htsweep.engine import bundles, contents, datasets, diagnosis, leftovers, privacy
from htsweep.engine.mirror import Fetched, Question
from htsweep.engine.query import Query
from htsweep.engine.status import Status
from htsweep.engine.versions import accepted
from htsweep.engine.versions.changes import NORMALIZED
from htsweep.files import write_text
from htsweep.progress import bar, log
from htsweep.results.metrics import holds_metrics, reader_for
from htsweep.staging import indexes
from htsweep.states import RunStatus
from htsweep.store import digests, harvest, records
from htsweep.store.batch import SEARCH, SEARCH_END
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.unpacking import Unreadable, reading
from htsweep.sweeps import catalog

_FINAL = ("done", "failed", "cancelled")
# Files in which a secret is always in quotes, and anything else is an expression
_QUOTING = (".py", ".ipynb", ".js", ".ts", ".jl", ".r", ".R", ".c", ".cc", ".cpp", ".h", ".rs", ".go", ".java")


def fill(root: Path, status: Status) -> list[Path]:
    """Fill the folder, and return the code snapshots that were copied into it."""
    masker, taken = privacy.masker([status.store]), []
    _fill(root, status, masker, spared=())
    for code in filter(None, {item.payload.file("code") for item in status.runs if item.payload}):
        if (source := status.store.project.root / code.path).exists():
            _copy_code(source, Project(root).staging / code.name, masker)
            taken.append(source)
        else:
            log.warning(f"the code snapshot {code.path} is gone, and so is not in the bundle")
    return taken


def _copy_code(source: Path, target: Path, masker: Masker) -> None:
    """Copy a snapshot without its credential files and private files, and with secrets in the others masked."""
    target.parent.mkdir(exist_ok=True)
    left_out: list[str] = []
    with reading(str(source)) as old, tarfile.open(target, "w:gz", compresslevel=6) as new:
        for member in old:
            if any(member.name.startswith(f"{name}/") for name in left_out):
                continue
            content = old.extractfile(member) if member.isfile() else None
            is_private = not member.mode & 0o044 or (content and credentials.is_credential_file(member.name))
            data = None if is_private else _masked(member.name, content.read() if content else b"", masker)
            if data is None:
                left_out.append(member.name)
            else:
                member.size = len(data)
                new.addfile(member, io.BytesIO(data))
    if left_out:
        log.info(f"left out of the bundle's code, as private: {leftovers.listed(left_out)}")


def _masked(name: str, data: bytes, masker: Masker) -> bytes | None:
    """Return a file's content without secrets; or None if it has one, and is of a format that masking would break."""
    if b"\0" in data:
        return None if masker.is_in_binary(data) else data
    return masker.data(data, quoted_only=name.endswith(_QUOTING))


def for_a_mirror(question: Question, root: Path) -> Fetched:
    """On a host: without the code, and without the files of the runs that the mirror has as they are."""
    status = datasets.status_of(question.sweep, Query(include=["running"] * question.running))
    store, wanted = status.store, datasets.metric_of(status.store)
    stamps = {item.run.number: _stamp(store, item, wanted) for item in status.runs if item.state in _FINAL}
    held = question.held.get(status.sweep, {})
    spared = {run for run, stamp in stamps.items() if held.get(run) == stamp}
    _fill(root, status, privacy.masker([status.store]), spared)
    return Fetched(status.sweep, stamps, [one.name for one in Store.every(store.project, by=min)])


def _stamp(store: Store, item: RunStatus, wanted: Metric) -> str:
    assert item.batch
    facts = [item.batch.token, item.state, wanted.file, wanted.pattern, item.only_merged]
    with suppress(FileNotFoundError):
        tarball = os.stat(store.tarball(item.run.number))
        facts += [tarball.st_size, tarball.st_mtime_ns]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _fill(root: Path, status: Status, masker: Masker, spared: Container[int]) -> None:
    store, copy = status.store, Store.of(Project(root), status.sweep)
    settings, ledger = datasets.settings_of(store), Ledger(store)
    wanted, runs = settings.metric, list(map(bundles.frozen, status.runs))
    index = bundles.Bundle(store.name, runs, status.raced.roles, status.raced.tuned, status.failed_sources)
    index.source_versions = status.source_versions
    write_text(root / bundles.INDEX, masker.text(records.text(index)))
    _write_settings(root / SETTINGS_FILE, store.project, settings)
    _copy(store.project.root / harvest.FILE, root / harvest.FILE, masker)
    if described := catalog.locate(store.project, status.request.file):
        _copy(described, root / "described" / described.name, masker)  # for people, and so not where it would be read
    kept = [batch.folder / name for batch in store.batches() for name in ("manifest.json", SEARCH, SEARCH_END)]
    for path in [*kept, *store.decisions()]:
        _copy(path, copy.records / path.relative_to(store.records), masker)
    _copy_versions(status, copy)
    for item in bar(status.runs, what="bundling"):
        if item.run.number not in spared:
            _copy_metrics(ledger, item, wanted, copy.tarball(item.run.number), masker)
        if item.run.number not in spared or item.state != "done":
            _copy_words(status, item, copy, masker, whole_logs=bool(wanted.pattern))


def _copy_versions(status: Status, copy: Store) -> None:
    """Copy what it takes to tell the same versions apart elsewhere, without their snapshots and environments."""
    project, runs = status.store.project, {(one.version, one.read) for one in status.dependencies.values()}
    for version in {version for version, _ in runs}:
        if version.external:
            version.external.save(copy)
        for file in (*version.payload.files, *version.payload.own.values()):
            if (
                file.role in indexes.ROLES
                and (index := indexes.load(project, status.store.records, file, True)) is not None
            ):
                indexes.write(copy.records, file.name, index)
    records.write_cache(copy.cache(NORMALIZED), status.versions.comparer.normalized_for_a_bundle(runs))
    for path in accepted.files(project):
        write_text(copy.project.root / accepted.FOLDER / path.name, path.read_text())


def _write_settings(path: Path, project: Project, settings: Settings) -> None:
    """Only what says how the results are read and shown. JSON is YAML too."""
    typed = {name: value for name, value in project.typed().items() if name in SECTIONS}
    for setting, metric in (("metric", settings.metric), ("select_by", settings.select_by)):
        typed[setting] = {name: getattr(metric, name) for name in keys(Metric) if getattr(metric, name)}
    typed |= {"repeats": settings.repeats, "false_flag": settings.false_flag}
    typed |= {"defaults": settings.defaults, "version_ignore": settings.version_ignore}
    write_text(path, json.dumps(typed, indent=2, ensure_ascii=False) + "\n")


def _copy(source: Path, target: Path, masker: Masker) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        target.write_bytes(masker.data(source.read_bytes()))


def _copy_metrics(ledger: Ledger, item: RunStatus, wanted: Metric, target: str, masker: Masker) -> None:
    number = item.run.number
    if item.only_merged:
        files = contents.of_merged(ledger, number, ledger.files(number, copies=False))
    elif item.state in _FINAL and os.path.exists(ledger.store.tarball(number)):
        files = contents.of_tarball(ledger.store.tarball(number))
    else:
        return
    try:
        with tarfile.open(target, "w:gz", compresslevel=6) as archive:
            for file in files:
                if reader_for(file.name, wanted) and not credentials.is_credential_file(file.name):
                    _add_if_metrics(archive, file, wanted, masker)
    except Unreadable as problem:
        log.warning(f"the metrics of run {number} are not in the bundle: {problem}")
        os.unlink(target)


def _add_if_metrics(archive: tarfile.TarFile, file: contents.File, wanted: Metric, masker: Masker) -> None:
    with tempfile.SpooledTemporaryFile(1024**2) as held:
        shutil.copyfileobj(file.content, held)
        held.seek(0)
        if not holds_metrics(file.name, file.size, held, wanted):
            return
        held.seek(0)
        with tempfile.SpooledTemporaryFile(1024**2) as masked:
            for lines in iter(lambda: held.readlines(1024**2), []):
                if (data := _masked(file.name, b"".join(lines), masker)) is None:
                    log.warning(f"{file.name} holds a secret, and so is not in the bundle")
                    return
                masked.write(data)
            member = tarfile.TarInfo(f"results/{file.name}")
            member.size, member.mtime = masked.tell(), int(file.written)
            masked.seek(0)
            archive.addfile(member, masked)


def _copy_words(status: Status, item: RunStatus, copy: Store, masker: Masker, whole_logs: bool) -> None:
    """Logs hold the metric if that is what the program prints. Else only the ends of failed runs' are wanted."""
    assert item.batch
    store = status.store
    logs = [store.log(item.run.number, stream) for stream in ("out", "err")]
    reports = [Path(digests.path(item.batch, item.job) + ending) for ending in ("", digests.PEEKED)]
    is_final = item.state in _FINAL  # until then a log may hold secrets
    for path in [*(logs if whole_logs and is_final else ()), *(reports if item.state != "done" else ())]:
        _copy(path, copy.folder / path.relative_to(store.folder), masker)
    for path in [*logs, job_files.job_log(item.batch, item.job, "err")] if item.state == "failed" else ():
        target = copy.folder / path.relative_to(store.folder)
        if not target.exists() and (lines := diagnosis.tail(path)):
            write_text(target, masker.text("\n".join(lines) + "\n"))
