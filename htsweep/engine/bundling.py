"""Filling a folder with what a bundle holds of a sweep."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from htsweep.backends import job_files
from htsweep.config.metric import Metric
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import keys
from htsweep.config.wording import SECTIONS
from htsweep.engine import bundles, contents, datasets, diagnosis
from htsweep.engine.mirror import Fetched, Question
from htsweep.engine.query import Query
from htsweep.engine.status import Status
from htsweep.files import write_text
from htsweep.progress import bar, log
from htsweep.results.metrics import holds_metrics, reader_for
from htsweep.states import RunStatus
from htsweep.store import digests, harvest, records
from htsweep.store.batch import SEARCH, SEARCH_END
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.unpacking import Unreadable
from htsweep.sweeps import catalog
from htsweep.worker.logs import has_a_secret

_FINAL = ("done", "failed", "cancelled")


def fill(root: Path, status: Status) -> None:
    _fill(root, status, spared=())
    for code in {item.payload.file("code") for item in status.runs if item.payload}:
        if code and not _copy(status.store.project.root / code.path, Project(root).staging / code.name):
            log.warning(f"the code snapshot {code.path} is gone, and so is not in the bundle")


def for_a_mirror(question: Question, root: Path) -> Fetched:
    """On a host: without the code, and without the files of the runs that the mirror has as they are."""
    status = datasets.status_of(question.sweep, Query(include=["running"] * question.running))
    store, wanted = status.store, datasets.metric_of(status.store)
    stamps = {item.run.number: _stamp(store, item, wanted) for item in status.runs if item.state in _FINAL}
    held = question.held.get(status.sweep, {})
    _fill(root, status, spared={run for run, stamp in stamps.items() if held.get(run) == stamp})
    return Fetched(status.sweep, stamps, [one.name for one in Store.every(store.project, by=min)])


def _stamp(store: Store, item: RunStatus, wanted: Metric) -> str:
    assert item.batch
    facts = [item.batch.token, item.state, wanted.file, wanted.pattern, item.only_merged]
    with suppress(FileNotFoundError):
        tarball = os.stat(store.tarball(item.run.number))
        facts += [tarball.st_size, tarball.st_mtime_ns]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _fill(root: Path, status: Status, spared: Container[int]) -> None:
    store, copy = status.store, Store.of(Project(root), status.sweep)
    wanted, ledger = datasets.metric_of(store), Ledger(store)
    records.write(
        root / bundles.INDEX,
        bundles.Bundle(store.name, list(map(bundles.frozen, status.runs)), status.raced.roles, status.raced.tuned),
    )
    _write_settings(root / SETTINGS_FILE, store.project, wanted)
    _copy(store.project.root / harvest.FILE, root / harvest.FILE)
    if described := catalog.locate(store.project, status.request.file):
        _copy(described, root / "described" / described.name)  # for people, and so not where it would be read
    kept = [batch.folder / name for batch in store.batches() for name in ("manifest.json", SEARCH, SEARCH_END)]
    for path in [*kept, *store.decisions()]:
        _copy(path, copy.records / path.relative_to(store.records))
    for item in bar(status.runs, what="bundling"):
        if item.run.number not in spared:
            _copy_metrics(ledger, item, wanted, copy.tarball(item.run.number))
        if item.run.number not in spared or item.state != "done":
            _copy_words(status, item, copy, whole_logs=bool(wanted.pattern))


def _write_settings(path: Path, project: Project, wanted: Metric) -> None:
    """Only what says how the results are read and shown. JSON is YAML too."""
    typed = {name: value for name, value in project.typed().items() if name in SECTIONS}
    typed["metric"] = {name: getattr(wanted, name) for name in keys(Metric) if getattr(wanted, name)}
    write_text(path, json.dumps(typed, indent=2, ensure_ascii=False) + "\n")


def _copy(source: Path, target: Path) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.copyfile(source, target)
        return True
    return False


def _copy_metrics(ledger: Ledger, item: RunStatus, wanted: Metric, target: str) -> None:
    number = item.run.number
    if item.only_merged:
        files = contents.of_merged(ledger, number, ledger.files(number, copies=False))
    elif item.state in _FINAL and os.path.exists(ledger.store.tarball(number)):
        files = contents.of_tarball(ledger.store.tarball(number))
    else:
        return
    if (secrets := item.payload.secrets() if item.payload else []) is None:
        log.warning("the runs' secrets cannot be read here, so no file was searched for them")
    try:
        with tarfile.open(target, "w:gz", compresslevel=6) as archive:
            for file in (file for file in files if reader_for(file.name, wanted)):
                _add_if_metrics(archive, file, wanted, secrets or [])
    except Unreadable as problem:
        log.warning(f"the metrics of run {number} are not in the bundle: {problem}")
        os.unlink(target)


def _add_if_metrics(archive: tarfile.TarFile, file: contents.File, wanted: Metric, secrets: list[str]) -> None:
    with tempfile.SpooledTemporaryFile(1024**2) as held:
        shutil.copyfileobj(file.content, held)
        held.seek(0)
        if not holds_metrics(file.name, file.size, held, wanted):
            return
        held.seek(0)
        if secrets and has_a_secret(held, secrets):
            log.warning(f"{file.name} holds a secret, and so is not in the bundle")
            return
        member = tarfile.TarInfo(f"results/{file.name}")
        member.size, member.mtime = file.size, int(file.written)
        held.seek(0)
        archive.addfile(member, held)


def _copy_words(status: Status, item: RunStatus, copy: Store, whole_logs: bool) -> None:
    """Logs hold the metric if that is what the program prints. Else only the ends of failed runs' are wanted."""
    assert item.batch
    store = status.store
    logs = [store.log(item.run.number, stream) for stream in ("out", "err")]
    reports = [Path(digests.path(item.batch, item.job) + ending) for ending in ("", digests.PEEKED)]
    is_final = item.state in _FINAL  # until then a log may hold secrets
    for path in [*(logs if whole_logs and is_final else ()), *(reports if item.state != "done" else ())]:
        _copy(path, copy.folder / path.relative_to(store.folder))
    for path in [*logs, job_files.job_log(item.batch, item.job, "err")] if item.state == "failed" else ():
        target = copy.folder / path.relative_to(store.folder)
        if not target.exists() and (lines := diagnosis.tail(path)):
            write_text(target, "\n".join(lines) + "\n")
