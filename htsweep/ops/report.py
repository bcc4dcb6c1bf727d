"""One HTML file that needs no other."""

from __future__ import annotations

import base64
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep import __version__, params
from htsweep.engine import diagnosis, usage
from htsweep.engine.status import Status
from htsweep.errors import HtsweepError
from htsweep.results import drawing, formats, plots, tables
from htsweep.results.dataset import Dataset


@dataclass
class _Results:
    scores: dict[str, Any] | None = None
    figures: list[dict[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _table(table: tables.Table) -> dict[str, Any]:
    header, *rows = formats.worded(table)
    notes = table.remarks
    return {"caption": table.caption, "labels": len(table.labels), "header": header, "rows": rows, "notes": notes}


def html(data: Dataset, status: Status | None, render: Any) -> str:
    """`status` is None for a folder from before htsweep, which has no record of failures, resources or code."""
    results = _results(data)
    problems = results.problems
    if status:
        chosen = {record.run for record in data.records}
        status = replace(status, runs=[item for item in status.runs if item.run.number in chosen])
        said = results.scores["notes"] if results.scores else []
        problems += [sentence for sentence in diagnosis.versions(status) if sentence not in said]
    return render(
        "report.html.j2",
        html=True,
        title=data.title,
        counts=Counter(record.state for record in data.records),
        fixed=_fixed(data),
        figures=results.figures,
        scores=results.scores,
        problems=problems,
        recorded=status is not None,
        failures=_failures(status) if status else [],
        usage=_usage(status) if status else None,
        batches=_batches(status) if status else [],
        made=f"htsweep {__version__}, {time.strftime('%Y-%m-%d %H:%M')}",
    )


def _results(data: Dataset) -> _Results:
    """As much as can be made: a report on a sweep that failed is still of use."""
    results = _Results()
    try:
        results.scores = _table(tables.by_configuration(data))
        kinds = ["curves", "sensitivity", "profile"] if plots.swept(data) else ["curves"]
        for kind in kinds:
            image = drawing.render(plots.figure(data, kind), "png", dpi=160)
            results.figures.append({"kind": kind, "png": base64.b64encode(image).decode()})
    except HtsweepError as problem:
        results.problems.append(f"{problem}: {problem.hint}")
    return results


def _fixed(data: Dataset) -> dict[str, str]:
    """The parameters that are the same in every run."""
    if not data.records:
        return {}
    fixed = {}
    for name, value in data.records[0].params.items():
        if name not in data.varying and all(record.params.get(name) == value for record in data.records):
            fixed[name] = params.show(value)
    return fixed


def _failures(status: Status) -> list[dict[str, Any]]:
    failures = []
    for group in diagnosis.groups(status):
        first = group.runs[0]
        log = "\n".join(diagnosis.tail(group.log)[-15:]) if group.log else ""
        example = f"run {first.run.number} ({status.label(first)})"
        failures.append(
            {"count": len(group.runs), "cause": group.cause, "shared": group.shared, "example": example, "log": log}
        )
    return failures


def _usage(status: Status) -> dict[str, Any] | None:
    usages = usage.measure(status)
    return _table(usage.table(status, usages)) if usages else None


def _batches(status: Status) -> list[list[Any]]:
    rows = []
    for batch, count in Counter(item.batch for item in status.runs if item.batch).items():
        payload = batch.payload
        files = [file.name for file in payload.files if file.role not in ("job", "worker", "secrets")]
        commit = (payload.commit or "no git")[:12]
        if payload.dirty:
            commit += " with edits"
        sent = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
        rows.append([batch.number, sent, batch.backend, count, commit, " ".join([*files, payload.image])])
    return sorted(rows)
