"""Writing a sweep to one small file, which analysis takes in its place."""

from __future__ import annotations

import json
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from htsweep.backends import job_files
from htsweep.config.metric import Metric
from htsweep.config.project import SETTINGS_FILE, Project
from htsweep.config.schema import keys
from htsweep.config.wording import SECTIONS
from htsweep.engine import bundles, contents, datasets, diagnosis
from htsweep.engine.query import Name
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import Status
from htsweep.errors import HtsweepError
from htsweep.files import drafting, write_text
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


def bundle(sweep: str, output: Name | None = None, *, project: Where = None) -> Path:
    """Its records, metrics and code, and no checkpoint. The file is a zip if its name says so, and else a .tar.gz."""
    status = datasets.finished(resolve(project, sweep).submitted())
    path = Path(output or f"{status.sweep}.bundle.tar.gz")
    if path.exists() and not bundles.has_an_index(str(path)):
        raise HtsweepError(f"{path} is there already, and is no bundle", "choose another name with -o")
    with tempfile.TemporaryDirectory(prefix="htsweep-bundle-") as scratch, drafting(path) as draft:
        root = Path(scratch, "project")
        _fill(Store.of(Project(root), status.sweep), status)
        kind = "zip" if path.suffix.lower() == ".zip" else "gztar"
        shutil.move(shutil.make_archive(f"{scratch}/packed", kind, root), draft)
        draft.replace(path)
    return path


def _fill(copy: Store, status: Status) -> None:
    store, root = status.store, copy.project.root
    wanted, ledger = datasets.metric_of(store), Ledger(store)
    records.write(
        root / bundles.INDEX, bundles.Bundle(store.name, list(map(bundles.frozen, status.runs)), status.roles)
    )
    _write_settings(root / SETTINGS_FILE, store.project, wanted)
    _copy(store.project.root / harvest.FILE, root / harvest.FILE)
    if described := catalog.locate(store.project, status.request.file):
        _copy(described, root / "described" / described.name)  # for people, and so not where it would be read
    kept = [batch.folder / name for batch in store.batches() for name in ("manifest.json", SEARCH, SEARCH_END)]
    for path in [*kept, *store.decisions()]:
        _copy(path, copy.records / path.relative_to(store.records))
    for code in {item.payload.file("code") for item in status.runs if item.payload}:
        if code and not _copy(store.project.root / code.path, copy.project.staging / code.name):
            log.warning(f"the code snapshot {code.path} is gone, and so is not in the bundle")
    for item in bar(status.runs, what="bundling"):
        _copy_metrics(ledger, item, wanted, copy.tarball(item.run.number))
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
    elif item.state in ("done", "failed", "cancelled") and os.path.exists(ledger.store.tarball(number)):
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
    is_final = item.state in ("done", "failed", "cancelled")  # until then a log may hold secrets
    for path in [*(logs if whole_logs and is_final else ()), *(reports if item.state != "done" else ())]:
        _copy(path, copy.folder / path.relative_to(store.folder))
    for path in [*logs, job_files.job_log(item.batch, item.job, "err")] if item.state == "failed" else ():
        target = copy.folder / path.relative_to(store.folder)
        if not target.exists() and (lines := diagnosis.tail(path)):
            write_text(target, "\n".join(lines) + "\n")
