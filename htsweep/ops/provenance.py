"""What a figure, a table or a run was made with."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from htsweep.config.project import Project
from htsweep.engine import bundles, datasets, privacy
from htsweep.engine.query import Name
from htsweep.engine.resolve import Where, resolve
from htsweep.engine.status import Status
from htsweep.engine.versions import external
from htsweep.errors import HtsweepError
from htsweep.staging import written
from htsweep.staging.indexes import ENVIRONMENTS
from htsweep.states import RunStatus
from htsweep.store import records
from htsweep.worker.outbox import outcome_name
from htsweep.worker.spec import FullOutcome


def of_file(file: Name, *, project: Where = None) -> dict[str, Any]:
    """Return the `command` that made a figure or table, and the `versions` of its runs."""
    if not Path(file).is_file():
        raise HtsweepError(f"there is no file {file}", f"for a run, give its number too: htsweep provenance {file} 0")
    if not (found := written.read(Project.find(project), Path(file))):
        hint = "it was written with --no-provenance, by an earlier release or by another program, or has been converted"
        raise HtsweepError(f"{file} does not say how it was made", hint)
    return {"command": found[0], "versions": found[1:]}


def of_run(sweep: str, run: int, *, project: Where = None) -> dict[str, Any]:
    """Return all that is on record of a run's current attempt. What is not known is None."""
    status = bundles.opened(sweep) if bundles.is_one(sweep) else datasets.finished(resolve(project, sweep).submitted())
    (item,) = status.select([run])
    assert item.batch
    batch, payload, read = item.batch, item.batch.payload, status.versions.read_by(item)
    path = status.store.folder / outcome_name(batch.number, run)
    outcome: Mapping[str, Any] = records.read_if_whole(path, FullOutcome) or {}
    environment = [file.name for file in payload.files if file.role in ("container", *ENVIRONMENTS)]
    environment += external.folders(item)
    masked = privacy.masker([status.store]).text
    return {
        "run": f"{status.sweep}/{run}",
        "state": item.state,
        "command": list(map(masked, status.argv(item))),
        "code": batch.code,
        "submission": f"{batch.sweep}/{batch.number}",
        "commit": payload.commit,
        "edited": payload.dirty,
        "read": read and sorted([*read.files, *(f"{folder}/*{ending}" for folder, ending in read.listed)]),
        "stale": list(item.stale),
        "settings": {name: masked(text) for name, text in batch.settings.affecting_results.items()},
        "inputs": _inputs(status, item),
        "sources": [one.name for one in item.run.command.inputs],
        "environment": [*filter(None, [payload.image]), *environment] or [payload.python],
        "machine": item.machine or None,
        "cpu": outcome.get("cpu_model") or None,
        "gpu": outcome.get("gpu_model") or None,
        "packages": _packages(status, item, outcome) or None,
    }


def _inputs(status: Status, item: RunStatus) -> dict[str, str]:
    """Return the hash of each file."""
    run = status.versions.of(item, None)
    indexes = (run.version.inputs, *map(run.version.own_input, run.own))
    return {name: value for index in indexes for name, value in (index or {}).items()}


def _packages(status: Status, item: RunStatus, outcome: Mapping[str, Any]) -> dict[str, str]:
    """Return a run's packages. A bundle lacks its whole outcome, and so gives those that were staged instead."""
    assert item.batch
    version = status.versions.stored_for(item)
    found = dict(version.external.packages if version.external else {})
    if "packages" in outcome:
        return dict(sorted((found | outcome["packages"]).items()))
    found = found or dict(item.batch.payload.packages)
    for file in (file for file in item.batch.payload.files if file.role in ENVIRONMENTS):
        listed = (version.packages_in(file) or {}).items()
        found |= {name: value.split()[0] for name, value in listed if value and not value.startswith("(")}
    return found
