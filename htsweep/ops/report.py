"""Writing a report as one self-contained HTML file."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep import __version__, params
from htsweep.config.project import Project
from htsweep.credentials import Masker
from htsweep.engine import datasets, diagnosis, privacy, usage
from htsweep.engine.query import split
from htsweep.engine.selection import destination, presented, provenance
from htsweep.engine.status import Status
from htsweep.files import write_text
from htsweep.results import formats, overview
from htsweep.results.dataset import Dataset
from htsweep.results.figures.look import Look
from htsweep.results.table import Table
from htsweep.staging import written


def write(sweeps: Sequence[str], options: Mapping[str, Any], output: str | None) -> Path:
    """Write the report, and return its path."""
    query, style = split(options, Look)
    project, data = Project.find(query.project), presented(sweeps, query)
    # A folder of tarballs that htsweep did not write has no record of failures, resources or code.
    recorded = [] if query.commands and len(sweeps) == 1 else [name for name in sweeps if not datasets.is_plain(name)]
    statuses = [_chosen(datasets.status_of(sweep, query), data) for sweep in recorded]
    path = Path(output or destination(sweeps, query, data, "report.html"))
    stores = [status.store for status in statuses]
    masker = privacy.masker(stores)
    for record in data.records:  # first, since figures show parameters too
        record.params = {name: masker.value(name, value) for name, value in record.params.items()}
    context = _masked(_context(data, style, statuses), masker)
    page = project.render("report.html.j2", html=True, **context)
    if comment := provenance("report", sweeps, options, data):
        page += masker.text(f"<!-- {comment} -->\n")
    write_text(path, page, privacy.mode_for(path, stores))
    written.record(project, path)
    return path


def _masked(value: Any, masker: Masker) -> Any:
    """Return the template context with secrets masked, except in the figures, which are already drawn."""
    if isinstance(value, dict):
        return {name: item if name == "figures" else _masked(item, masker) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, masker) for item in value]
    return masker.text(value) if isinstance(value, str) else value


def _chosen(status: Status, data: Dataset) -> Status:
    """Return the status of only those runs that are in the dataset."""
    numbers = {record.run for record in data.records if record.sweep == status.sweep}
    return replace(status, runs=[run_status for run_status in status.runs if run_status.run.number in numbers])


def _context(data: Dataset, style: Look, statuses: list[Status]) -> dict[str, Any]:
    """Return the template's variables.

    A project may have its own copy of an earlier template, so these names must keep their meaning.
    """
    contents = overview.of(data, style)
    usages = [_table(usage.table(status, measured)) for status in statuses if (measured := usage.measure(status))]
    several = len(statuses) > 1
    return {
        "title": data.title,
        "counts": Counter(record.state for record in data.records if not record.published),
        "fixed": _fixed(data),
        "figures": contents.pictures,
        "tables": list(map(_table, contents.tables)),
        "scores": contents.scores and _table(contents.scores),
        "problems": contents.problems,
        "recorded": bool(statuses),
        "failures": [failure for status in statuses for failure in _failures(status, several)],
        "usage": usages[0] if usages else None,
        "usages": usages,
        "batches": [row for status in statuses for row in _batches(status, several)],
        "made": f"htsweep {__version__}, {time.strftime('%Y-%m-%d %H:%M')}",
    }


def _table(table: Table) -> dict[str, Any]:
    header, *rows = formats.worded(table)
    best = [list(map(formats.is_best, row)) for row in table.rows]
    shape = {"labels": len(table.labels), "header": header, "rows": rows, "best": best}
    return {"caption": table.caption, "notes": table.remarks, **shape}


def _fixed(data: Dataset) -> dict[str, str]:
    """Return the parameters that have the same value in every run."""
    if not data.records:
        return {}
    fixed = {}
    for name, value in data.records[0].params.items():
        if name not in data.varying and all(record.params.get(name) == value for record in data.records):
            fixed[name] = params.show(value)
    return fixed


def _failures(status: Status, with_sweep_name: bool) -> list[dict[str, Any]]:
    """Return an entry for each cause of failure. `with_sweep_name` is for a report of several sweeps."""
    failures = []
    for group in diagnosis.groups(status):
        first = group.runs[0]
        log = "\n".join(diagnosis.tail(group.log)[-15:]) if group.log else ""
        of_sweep = f" of {status.sweep}" if with_sweep_name else ""
        example = f"run {first.run.number}{of_sweep} ({status.label(first)})"
        failures.append(
            {"count": len(group.runs), "cause": group.cause, "shared": group.shared, "example": example, "log": log}
        )
    return failures


def _batches(status: Status, with_sweep_name: bool) -> list[list[Any]]:
    """Return a table row for each batch."""
    rows = []
    for batch, count in Counter(run_status.batch for run_status in status.runs if run_status.batch).items():
        payload = batch.payload
        files = [file.name for file in payload.files if file.role not in ("job", "worker", "secrets")]
        commit = (payload.commit or "no git")[:12]
        if payload.dirty:
            commit += " with edits"
        created = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        rows.append([batch.number, created, batch.backend, count, commit, " ".join([*files, payload.image])])
    return [[f"{status.sweep}/{number}" if with_sweep_name else number, *rest] for number, *rest in sorted(rows)]
