"""Listing a project's sweep files, templates and batches. Each function yields a header, and then the rows."""

from __future__ import annotations

import time
from collections.abc import Iterator

from htsweep.config import yaml_document
from htsweep.config.project import Project
from htsweep.model.errors import HtsweepError
from htsweep.store.sweep_folder import Store
from htsweep.sweeps import loader
from htsweep.sweeps.yaml_sweep import list_presets

Row = tuple[object, ...]


def list_experiments(project: Project) -> Iterator[Row]:
    yield "name", "file", "configurations", "tags"
    for name, path in loader.list_sweep_files(project).items():
        try:
            sweep = loader.load_sweep(project, str(path))
            copies = len(sweep.settings.sides) or 1
            yield name, project.display_path(path), copies * len(sweep.commands), ", ".join(sweep.tags)
        except HtsweepError as error:
            yield name, project.display_path(path), "-", f"error: {error}"


def list_templates(project: Project) -> Iterator[Row]:
    yield "name", "description"
    for name, path in list_presets(project).items():
        yield name, yaml_document.load(path, f"templates/{path.name}").get("description") or ""


def list_manifests(project: Project) -> Iterator[Row]:
    yield "manifest", "submitted", "backend", "runs", "code", "tags"
    batches = [batch for store in Store.all_sweeps(project) for batch in store.batches()]
    for batch in sorted(batches, key=lambda batch: batch.created):
        created = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        tags = ", ".join(batch.request.tags) if batch.request else ""
        runs = "search" if batch.is_search else len(batch.runs)
        yield f"{batch.sweep}/{batch.number}", created, batch.backend, runs, batch.version_id[:8], tags


LISTINGS = {"experiments": list_experiments, "templates": list_templates, "manifests": list_manifests}
