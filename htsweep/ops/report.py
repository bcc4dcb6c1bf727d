"""Writing a report as one self-contained HTML file."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from htsweep import __version__
from htsweep.analysis import report_contents
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.figures.options import FigureOptions
from htsweep.analysis.tables import formats
from htsweep.analysis.tables.table import Table
from htsweep.config.project import Project
from htsweep.datasets.build import build_dataset, default_output_path, format_provenance
from htsweep.datasets.query import split_options
from htsweep.datasets.sources import open_sources
from htsweep.engine.diagnose import resource_usage
from htsweep.engine.diagnose.failures import group_by_cause, read_log_tail
from htsweep.engine.files import redact_secrets
from htsweep.engine.state.status import Status
from htsweep.model import parameters
from htsweep.staging import output_provenance
from htsweep.util.credentials import Masker
from htsweep.util.files import write_text


def write_report(sweeps: Sequence[str], options: Mapping[str, Any], output: str | None) -> Path:
    query, style = split_options(options, FigureOptions)
    project, sources = Project.find(query.project), open_sources(sweeps, query)
    data = build_dataset(sources, query)
    statuses = [_restrict_to_dataset(source.status, data) for source in sources if source.status]
    path = Path(output or default_output_path(sweeps, query, data, "report.html"))
    stores = [status.store for status in statuses]
    masker = redact_secrets.make_masker(stores)
    for run in data.runs:  # first, since figures show parameters too
        run.params = {name: masker.mask_value(name, value) for name, value in run.params.items()}
    context = _mask_secrets(_template_context(data, style, statuses), masker)
    page = project.render_template("report.html.j2", html=True, **context)
    if comment := format_provenance("report", sweeps, options, data):
        page += masker.mask_text(f"<!-- {comment} -->\n")
    write_text(path, page, redact_secrets.output_mode(path, stores))
    output_provenance.record_file(project, path)
    return path


def _mask_secrets(value: Any, masker: Masker) -> Any:
    """Return the template context with secrets masked, except in the figures, which are already drawn."""
    if isinstance(value, dict):
        return {name: item if name == "figures" else _mask_secrets(item, masker) for name, item in value.items()}
    if isinstance(value, list):
        return [_mask_secrets(item, masker) for item in value]
    return masker.mask_text(value) if isinstance(value, str) else value


def _restrict_to_dataset(status: Status, data: Dataset) -> Status:
    numbers = {run.number for run in data.runs if run.sweep == status.sweep}
    return replace(status, runs=[item for item in status.runs if item.run.number in numbers])


def _template_context(data: Dataset, style: FigureOptions, statuses: list[Status]) -> dict[str, Any]:
    """Return the template's variables.

    A project may have its own copy of an earlier template, so these names must keep their meaning.
    """
    contents = report_contents.build_contents(data, style)
    usages = []
    for status in statuses:
        if measured := resource_usage.measure(status):
            usages.append(_table_context(resource_usage.make_table(status, measured)))
    several = len(statuses) > 1
    return {
        "title": data.title,
        "counts": Counter(run.state for run in data.runs if not run.is_baseline),
        "fixed": _constant_parameters(data),
        "figures": contents.figures,
        "tables": list(map(_table_context, contents.tables)),
        "scores": contents.scores and _table_context(contents.scores),
        "problems": contents.problems,
        "recorded": bool(statuses),
        "failures": [failure for status in statuses for failure in _failure_entries(status, several)],
        "usage": usages[0] if usages else None,
        "usages": usages,
        "batches": [row for status in statuses for row in _batch_rows(status, several)],
        "made": f"htsweep {__version__}, {time.strftime('%Y-%m-%d %H:%M')}",
    }


def _table_context(table: Table) -> dict[str, Any]:
    (header, *rows), labels, (_, *best) = formats.to_text_rows(table)
    shape = {"labels": labels, "header": header, "rows": rows, "best": best}
    return {"caption": table.caption, "notes": table.footer, **shape}


def _constant_parameters(data: Dataset) -> dict[str, str]:
    if not data.runs:
        return {}
    fixed = {}
    for name, value in data.runs[0].params.items():
        if name not in data.varying and all(run.params.get(name) == value for run in data.runs):
            fixed[name] = parameters.format_value(value)
    return fixed


def _failure_entries(status: Status, with_sweep_name: bool) -> list[dict[str, Any]]:
    """Return an entry for each cause of failure. `with_sweep_name` is for a report of several sweeps."""
    failures = []
    for group in group_by_cause(status):
        first = group.runs[0]
        log = "\n".join(read_log_tail(group.log)[-15:]) if group.log else ""
        of_sweep = f" of {status.sweep}" if with_sweep_name else ""
        example = f"run {first.run.number}{of_sweep} ({status.label(first)})"
        failures.append(
            {"count": len(group.runs), "cause": group.cause, "shared": group.shared, "example": example, "log": log}
        )
    return failures


def _batch_rows(status: Status, with_sweep_name: bool) -> list[list[Any]]:
    rows = []
    for batch, count in Counter(item.batch for item in status.runs if item.batch).items():
        payload = batch.payload
        files = [file.name for file in payload.files if file.role not in ("job", "worker", "secrets")]
        commit = (payload.commit or "no git")[:12]
        if payload.dirty:
            commit += " with edits"
        created = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        rows.append([batch.number, created, batch.backend, count, commit, " ".join([*files, payload.image])])
    return [[f"{status.sweep}/{number}" if with_sweep_name else number, *rest] for number, *rest in sorted(rows)]
