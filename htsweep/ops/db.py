"""Filling the results database."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep.config.project import Project
from htsweep.engine import datasets
from htsweep.engine.resolve import find_batch, resolve
from htsweep.errors import HtsweepError
from htsweep.progress import bar, log
from htsweep.results import database, metrics, readers
from htsweep.results.dataset import Dataset, Record
from htsweep.store import records
from htsweep.store.folder import Store

Entry = tuple[str, Record, object, metrics.Metrics]


@dataclass
class Sources:
    folders: list[str]  # outside the project, which the index is rebuilt from


def path(project: Project) -> Path:
    return project.results / "index.sqlite"


def _of_sweep(store: Store, batch: int | None = None) -> Iterator[Entry]:
    data = Dataset(store.name, datasets.records_of(datasets.finished(store)))
    for record in bar(data.records, what=f"indexing {store.name}"):
        if batch in (None, record.facts.get("batch")):
            yield f"{record.sweep}/{record.run}", record, record.params.get(data.task or ""), record.metrics()


def _of_folder(folder: Path) -> Iterator[Entry]:
    """Evaluations that htsweep did not run. What a file does not say of itself is taken from its path."""
    for index, file in enumerate(sorted(folder.rglob("eval_info.json"))):
        try:
            data = file.read_bytes()
            info, curves = dict(json.loads(data)), readers.READERS["json"](data)
        except metrics.FAULTS as problem:
            log.warning(f"skipped {file}: {problem}")
            continue
        parts = file.parent.relative_to(folder).parts
        task = next((info[key] for key in ("task", "env_id", "env") if key in info), parts[-1] if parts else None)
        seed = info["seed"] if isinstance(info.get("seed"), int) else 0
        record = Record(folder.name, index, seed, "done", {}, facts={"ended": file.stat().st_mtime})
        if training := str(info.get("training_run") or "/".join(parts[:-1])):
            record.labels = {"training_run": training}
        yield str(file), record, task, metrics.of_files({"": curves}, [])


def _remember(project: Project, folders: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns these folders' whole paths, and those of all that were ever synced."""
    for folder in folders:
        if not any(Path(folder).rglob("eval_info.json")):
            raise HtsweepError(f"there is no eval_info.json under {folder}", "name the folder that holds them")
    file, named = project.results / "index-sources.json", [str(Path(folder).resolve()) for folder in folders]
    before = records.read(file, Sources) or Sources([])
    every = sorted({*before.folders, *named})
    if every != before.folders:
        records.write(file, Sources(every))
    return named, every


def sync(
    project: Project,
    sweeps: Sequence[str] = (),
    manifests: Sequence[str] = (),
    folders: Sequence[str] = (),
    rebuild: bool = False,
) -> Counter[str]:
    """Index these sources; with none, or to rebuild, every sweep and every folder that was ever synced."""
    stores = [resolve(project, sweep).store for sweep in sweeps]
    batches = [find_batch(project, manifest) for manifest in manifests]
    folders, every_folder = _remember(project, folders)
    if rebuild or not (stores or batches or folders):
        stores, folders = Store.every(project), every_folder
    found = [*map(_of_sweep, stores), *(_of_folder(Path(folder)) for folder in folders)]
    found += [_of_sweep(Store(project, batch.results), batch.number) for batch in batches]
    if rebuild:
        path(project).unlink(missing_ok=True)
    with database.opened(path(project)) as index:
        return Counter(index.put(*entry) for entries in found for entry in entries)
