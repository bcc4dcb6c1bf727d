"""One HTML file that needs no other."""

from __future__ import annotations

import base64
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from htsweep import __version__, params
from htsweep.errors import HtsweepError
from htsweep.ops import diagnosis, harvest
from htsweep.ops.status import Status
from htsweep.results import drawing, formats, plots, tables
from htsweep.results.dataset import Dataset


def _table(table: tables.Table) -> dict[str, Any]:
    header, *rows = formats.worded(table)
    return {"caption": table.caption, "labels": len(table.labels), "header": header, "rows": rows, "notes": table.notes}


def html(data: Dataset, status: Status | None, render: Any) -> str:
    """`status` is None for a folder from before htsweep, which has no record of failures, resources or code."""
    figures, scores, problems = [], None, []
    try:
        scores = _table(tables.by_configuration(data))
        for kind in ["curves", *["sensitivity", "profile"] * bool(plots.swept(data))]:
            image = drawing.render(plots.figure(data, kind), "png", dpi=160)
            figures.append({"kind": kind, "png": base64.b64encode(image).decode()})
    except HtsweepError as problem:  # a report on a sweep that failed is still of use
        problems.append(f"{problem}: {problem.hint}")
    failures, usage, batches = [], None, []
    if status:
        chosen = {record.run for record in data.records}
        status = replace(status, runs=[item for item in status.runs if item.run.number in chosen])
        for group in diagnosis.groups(status):
            log = "\n".join(diagnosis.tail(group.log)[-15:]) if group.log else ""
            example = f"run {group.runs[0].run.number} ({status.label(group.runs[0])})"
            failures.append(
                {"count": len(group.runs), "cause": group.cause, "shared": group.shared, "example": example, "log": log}
            )
        usage = _table(harvest.table(status, usages)) if (usages := harvest.measure(status)) else None
        for batch, count in Counter(item.batch for item in status.runs if item.batch).items():
            payload = batch.payload
            files = [file.name for file in payload.files if file.role not in ("job", "worker", "secrets")]
            commit = (payload.commit or "no git")[:12] + " with edits" * payload.dirty
            sent = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.created))
            batches.append([batch.number, sent, batch.backend, count, commit, " ".join([*files, payload.image])])
    fixed = (
        {name: value for name, value in data.records[0].params.items() if name not in data.varying}
        if data.records
        else {}
    )
    return render(
        "report.html.j2",
        html=True,
        title=data.title,
        counts=Counter(record.state for record in data.records),
        fixed={name: params.show(v) for name, v in fixed.items() if all(r.params.get(name) == v for r in data.records)},
        figures=figures,
        scores=scores,
        problems=problems + [note for note in [status and diagnosis.code_versions(status)] if note],
        recorded=status is not None,
        failures=failures,
        usage=usage,
        batches=sorted(batches),
        made=f"htsweep {__version__}, {time.strftime('%Y-%m-%d %H:%M')}",
    )
