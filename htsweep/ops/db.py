"""Filling the SQLite index of results."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from htsweep.analysis import database
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult
from htsweep.config.project import Project
from htsweep.engine.datasets import load_runs
from htsweep.engine.files import redact_secrets
from htsweep.engine.resolve_sweep import find_batch, resolve
from htsweep.metrics import load
from htsweep.model.errors import HtsweepError
from htsweep.store import records
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log
from htsweep.worker import filesystem


@dataclass
class IndexSources:
    """The record of the outside folders that have been indexed, from which the index can be rebuilt."""

    folders: list[str]


def index_path(project: Project) -> Path:
    return project.results / "index.sqlite"


def _sweep_entries(store: Store, batch: int | None = None) -> Iterator[database.DatabaseEntry]:
    """Yield an index entry for each run of a sweep, or of one batch."""
    data = load_runs.dataset_from_status(load_runs.read_stored_status(store))
    yield from (entry for entry in _dataset_entries(data) if batch in (None, entry.run.facts.get("batch")))


def _dataset_entries(data: Dataset) -> Iterator[database.DatabaseEntry]:
    scored, scores = ({*data.curves, *data.failed}, data.scores) if data.is_scored else (set(), {})
    for record, curves in data.iter_curves():
        metric = data.metric if record in scored else None
        task = record.params.get(data.task_param or "")
        yield database.DatabaseEntry(
            f"{record.sweep}/{record.number}", record, task, curves, metric, scores.get(record)
        )


def _folder_entries(folder: Path) -> Iterator[database.DatabaseEntry]:
    """Yield an index entry for each eval_info.json in a folder of evaluations that htsweep did not run.

    A task or training run that the file does not name is taken from its path.
    """
    for index, file in enumerate(sorted(folder.rglob("eval_info.json"))):
        try:
            info = dict(json.loads(file.read_bytes()))
        except load.READ_ERRORS as error:
            log.warning(f"skipped {file}: {error}")
            continue
        parts = file.parent.relative_to(folder).parts
        task = next((info[key] for key in ("task", "env_id", "env") if key in info), parts[-1] if parts else None)
        seed = info["seed"] if isinstance(info.get("seed"), int) else 0
        record = RunResult(
            folder.name, index, seed, "done", {}, files={file.name: str(file)}, facts={"ended": file.stat().st_mtime}
        )
        if training := str(info.get("training_run") or "/".join(parts[:-1])):
            record.labels = {"training_run": training}
        data = Dataset(str(file), [record])
        yield from (entry._replace(identity=str(file), task=task) for entry in _dataset_entries(data))


def _record_folders(project: Project, folders: Sequence[str]) -> tuple[list[str], list[str]]:
    """Record the folders as sources. Return their absolute paths, and those of all folders ever synced."""
    for folder in folders:
        if not any(Path(folder).rglob("eval_info.json")):
            raise HtsweepError(f"there is no eval_info.json under {folder}", "name the folder that holds them")
    file, paths = project.results / "index-sources.json", [str(Path(folder).resolve()) for folder in folders]
    stored = records.read(file, IndexSources) or IndexSources([])
    all_paths = sorted({*stored.folders, *paths})
    if all_paths != stored.folders:
        records.write(file, IndexSources(all_paths))
    return paths, all_paths


def sync(
    project: Project,
    sweeps: Sequence[str] = (),
    manifests: Sequence[str] = (),
    folders: Sequence[str] = (),
    rebuild: bool = False,
) -> Counter[str]:
    """Index the given sources, and return how many runs were added, updated and unchanged.

    With no sources, or with `rebuild`, index every sweep and every folder that was ever synced.
    """
    stores = [resolve(project, sweep).store for sweep in sweeps]
    batches = [find_batch(project, manifest) for manifest in manifests]
    folders, all_folders = _record_folders(project, folders)
    if rebuild or not (stores or batches or folders):
        stores, folders = Store.all_sweeps(project), all_folders
    sources = [*map(_sweep_entries, stores), *(_folder_entries(Path(folder)) for folder in folders)]
    sources += [_sweep_entries(Store(project, batch.results), batch.number) for batch in batches]
    if rebuild:
        index_path(project).unlink(missing_ok=True)
    with database.open_database(index_path(project)) as index:
        indexed = [*stores, *(Store(project, batch.results) for batch in batches)]
        filesystem.restrict_mode(str(index_path(project)), redact_secrets.output_mode(index_path(project), indexed))
        return Counter(index.put(entry) for entries in sources for entry in entries)
