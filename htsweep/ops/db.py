"""Filling the results database."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from htsweep.config.project import Project
from htsweep.errors import HtsweepError
from htsweep.files import read_record, write_record
from htsweep.ops import analysis
from htsweep.ops.lookup import find_manifest
from htsweep.progress import bar, log
from htsweep.results import database, metrics, readers
from htsweep.results.dataset import Dataset, Record
from htsweep.store.folder import Store

Entry = tuple[str, Record, object, metrics.Metrics]


def path(project: Project) -> Path:
    return project.results / "index.sqlite"


def _of_sweep(project: Project, sweep: str, batch: int | None = None) -> Iterator[Entry]:
    data = Dataset(sweep, analysis.records_of(analysis.finished(project, sweep)))
    for record in bar(data.records, what=f"indexing {sweep}"):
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
        facts = {
            "training_run": str(info.get("training_run") or "/".join(parts[:-1])) or None,
            "ended": file.stat().st_mtime,
        }
        seed = info["seed"] if isinstance(info.get("seed"), int) else 0
        yield (
            str(file),
            Record(folder.name, index, seed, "done", {}, facts=facts),
            task,
            metrics.of_files({"": curves}, []),
        )


def sync(
    project: Project,
    sweeps: Sequence[str] = (),
    manifests: Sequence[str] = (),
    folders: Sequence[str] = (),
    rebuild: bool = False,
) -> Counter[str]:
    """Index these sources; with none, or to rebuild, every sweep and every folder that was ever synced."""
    sources = project.results / "index-sources.json"
    remembered = (read_record(sources) or {"folders": []})["folders"]
    for folder in folders:
        if not any(Path(folder).rglob("eval_info.json")):
            raise HtsweepError(f"there is no eval_info.json under {folder}", "name the folder that holds them")
    folders = [str(Path(folder).resolve()) for folder in folders]
    if not set(folders) <= set(remembered):
        write_record(sources, {"folders": sorted({*remembered, *folders})})
    if rebuild or not (sweeps or manifests or folders):
        sweeps, folders = [store.name for store in Store.every(project)], sorted({*remembered, *folders})
    found = [_of_sweep(project, sweep) for sweep in sweeps] + [_of_folder(Path(folder)) for folder in folders]
    found += [_of_sweep(project, batch.sweep, batch.number) for batch in (find_manifest(project, m) for m in manifests)]
    if rebuild:
        path(project).unlink(missing_ok=True)
    with database.opened(path(project)) as index:
        return Counter(index.put(*entry) for entries in found for entry in entries)
