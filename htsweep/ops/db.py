"""Filling the SQLite index of results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from htsweep.analysis import database
from htsweep.analysis.dataset import Dataset
from htsweep.config.project import Project
from htsweep.datasets import sweep_runs
from htsweep.datasets.build import build_plain_dataset
from htsweep.datasets.query import Query
from htsweep.datasets.sources import find_eval_info_files
from htsweep.engine.files import redact_secrets
from htsweep.engine.poll import catch_up
from htsweep.engine.resolve_sweep import canonical_name, find_batch, resolve
from htsweep.engine.state.status import Status, submitted_status
from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.store import records
from htsweep.store.sweep_folder import Store
from htsweep.util.console import progress_bar
from htsweep.worker import filesystem


@dataclass
class IndexSources:
    """The record of the outside folders that have been indexed, from which the index can be rebuilt."""

    folders: list[str]


def _index_path(project: Project) -> Path:
    return project.results / "index.sqlite"


def create_index() -> None:
    with database.open_database(_index_path(Project.find())):
        pass


def _existing_index(project: Project) -> Path:
    if not _index_path(project).exists():
        raise HtsweepError("there is no index yet", "run `htsweep db sync`")
    return _index_path(project)


def select_runs(task: str | None, training_run: str | None, limit: int | None) -> list[dict[str, Any]]:
    """Return the indexed runs that pass the filters, the newest first."""
    project = Project.find()
    training_run = training_run and canonical_name(project, training_run)
    with database.open_database(_existing_index(project)) as index:
        return index.runs(task, training_run, limit)


def summarize() -> list[dict[str, Any]]:
    """Return the scores of each indexed configuration."""
    project = Project.find()
    with database.open_database(_existing_index(project)) as index:
        return index.summary(project.settings.repeats)


def _sweep_entries(stores: Sequence[Store], batch: int | None = None) -> Iterator[database.DatabaseEntry]:
    datasets = sweep_runs.datasets_from_statuses(map(_read_status, stores))
    for _, data in zip(progress_bar(stores, description="indexing", unit="sweep"), datasets):
        yield from (entry for entry in _dataset_entries(data) if batch in (None, entry.run.facts.get("batch")))


def _read_status(store: Store) -> Status:
    """Return a sweep's status without looking for stale runs, which the index does not record."""
    (state,) = catch_up(Tracker([store]), query_queue=False)
    return submitted_status(state)


def _dataset_entries(data: Dataset) -> Iterator[database.DatabaseEntry]:
    scored, scores = ({*data.curves, *data.failed}, data.scores) if data.is_scored else (set(), {})
    for run, curves in data.iter_curves():
        metric = data.metric if run in scored else None
        task = run.params.get(data.task_param or "")
        yield database.DatabaseEntry(f"{run.sweep}/{run.number}", run, task, curves, metric, scores.get(run))


def _folder_entries(folder: Path) -> Iterator[database.DatabaseEntry]:
    """Yield an index entry for each evaluation in a folder that htsweep did not write."""
    for source in find_eval_info_files(folder):
        for entry in _dataset_entries(build_plain_dataset([source], Query())):
            yield entry._replace(identity=source.name, task=source.task)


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


def sync(sweeps: Sequence[str], manifests: Sequence[str], folders: Sequence[str], rebuild: bool) -> Counter[str]:
    """Index the given sources, and return how many runs were added, updated and unchanged.

    With no sources, or with `rebuild`, index every sweep and every folder that was ever synced.
    """
    project = Project.find()
    stores = [resolve(project, sweep).store for sweep in sweeps]
    batches = [find_batch(project, manifest) for manifest in manifests]
    folders, all_folders = _record_folders(project, folders)
    if rebuild or not (stores or batches or folders):
        stores, folders = Store.all_sweeps(project), all_folders
    sources = [_sweep_entries(stores), *(_folder_entries(Path(folder)) for folder in folders)]
    sources += [_sweep_entries([Store(project, batch.results)], batch.number) for batch in batches]
    path = _index_path(project)
    if rebuild:
        path.unlink(missing_ok=True)
    with database.open_database(path) as index:
        indexed = [*stores, *(Store(project, batch.results) for batch in batches)]
        filesystem.restrict_mode(str(path), redact_secrets.output_mode(path, indexed))
        return Counter(index.put(entry) for entries in sources for entry in entries)
