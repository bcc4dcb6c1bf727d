"""One HTML file that needs no other."""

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
    """A folder from before htsweep has no record of failures, resources or code."""
    query, look = split(options, Look)
    project, data = Project.find(query.project), presented(sweeps, query)
    recorded = [] if query.commands and len(sweeps) == 1 else [one for one in sweeps if not datasets.is_plain(one)]
    statuses = [_chosen(datasets.status_of(sweep, query), data) for sweep in recorded]
    path = Path(output or destination(sweeps, query, data, "report.html"))
    stores = [status.store for status in statuses]
    masker = privacy.masker(stores)
    for record in data.records:  # first, since figures show parameters too
        record.params = {name: masker.value(name, value) for name, value in record.params.items()}
    context = _masked(_context(data, look, statuses), masker)
    page, made = project.render("report.html.j2", html=True, **context), provenance("report", sweeps, options, data)
    write_text(path, page + (masker.text(f"<!-- {made} -->\n") if made else ""), privacy.mode_for(path, stores))
    written.record(project, path)
    return path


def _masked(value: Any, masker: Masker) -> Any:
    if isinstance(value, dict):
        return {name: item if name == "figures" else _masked(item, masker) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, masker) for item in value]
    return masker.text(value) if isinstance(value, str) else value


def _chosen(status: Status, data: Dataset) -> Status:
    chosen = {record.run for record in data.records if record.sweep == status.sweep}
    return replace(status, runs=[item for item in status.runs if item.run.number in chosen])


def _context(data: Dataset, look: Look, statuses: list[Status]) -> dict[str, Any]:
    """A project may have its own copy of an earlier template, so no name here changes its meaning."""
    found = overview.of(data, look)
    usages = [_table(usage.table(status, measured)) for status in statuses if (measured := usage.measure(status))]
    several = len(statuses) > 1
    return {
        "title": data.title,
        "counts": Counter(record.state for record in data.records if not record.published),
        "fixed": _fixed(data),
        "figures": found.pictures,
        "tables": list(map(_table, found.tables)),
        "scores": found.scores and _table(found.scores),
        "problems": found.problems,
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
    """The parameters that are the same in every run."""
    if not data.records:
        return {}
    fixed = {}
    for name, value in data.records[0].params.items():
        if name not in data.varying and all(record.params.get(name) == value for record in data.records):
            fixed[name] = params.show(value)
    return fixed


def _failures(status: Status, named: bool) -> list[dict[str, Any]]:
    failures = []
    for group in diagnosis.groups(status):
        first = group.runs[0]
        log = "\n".join(diagnosis.tail(group.log)[-15:]) if group.log else ""
        example = f"run {first.run.number}{f' of {status.sweep}' if named else ''} ({status.label(first)})"
        failures.append(
            {"count": len(group.runs), "cause": group.cause, "shared": group.shared, "example": example, "log": log}
        )
    return failures


def _batches(status: Status, named: bool) -> list[list[Any]]:
    rows = []
    for batch, count in Counter(item.batch for item in status.runs if item.batch).items():
        payload = batch.payload
        files = [file.name for file in payload.files if file.role not in ("job", "worker", "secrets")]
        commit = (payload.commit or "no git")[:12]
        if payload.dirty:
            commit += " with edits"
        sent = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        rows.append([batch.number, sent, batch.backend, count, commit, " ".join([*files, payload.image])])
    return [[f"{status.sweep}/{number}" if named else number, *rest] for number, *rest in sorted(rows)]
