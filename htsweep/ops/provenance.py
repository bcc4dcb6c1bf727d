"""Looking up how a figure, a table or a run was made."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from htsweep.config.project import Project
from htsweep.datasets.query import Name
from htsweep.engine.files import read_bundle, redact_secrets
from htsweep.engine.read_status import read_stored_status
from htsweep.engine.resolve_sweep import resolve
from htsweep.engine.state.status import Status
from htsweep.engine.versions import external_packages
from htsweep.model.errors import HtsweepError
from htsweep.run_status import RunStatus
from htsweep.staging import output_provenance
from htsweep.staging.file_hashes import ENVIRONMENT_ROLES
from htsweep.store import records
from htsweep.worker.outbox import outcome_name
from htsweep.worker.spec import FullOutcome


def file_provenance(file: Name) -> dict[str, Any]:
    """Return the `command` that made a figure or table, and the `versions` of its runs."""
    if not Path(file).is_file():
        raise HtsweepError(f"there is no file {file}", f"for a run, give its number too: htsweep provenance {file} 0")
    if not (lines := output_provenance.read_provenance(Project.find(), Path(file))):
        hint = "it was written with --no-provenance, by an earlier release or by another program, or has been converted"
        raise HtsweepError(f"{file} does not say how it was made", hint)
    return {"command": lines[0], "versions": lines[1:]}


def run_provenance(sweep: str, run: int) -> dict[str, Any]:
    """Return everything that is recorded about a run's current attempt. Unknown values are None."""
    if read_bundle.is_bundle(sweep):
        status = read_bundle.open_bundle(sweep)
    else:
        status = read_stored_status(resolve(None, sweep).require_submitted())
    (run_status,) = status.select([run])
    assert run_status.batch
    batch, payload, reads = run_status.batch, run_status.batch.payload, status.versions.files_read_by(run_status)
    path = status.store.folder / outcome_name(batch.number, run)
    outcome: Mapping[str, Any] = records.read_if_valid(path, FullOutcome) or {}
    environment = [file.name for file in payload.files if file.role in ("container", *ENVIRONMENT_ROLES)]
    environment += external_packages.external_folders(run_status)
    mask = redact_secrets.make_masker([status.store]).mask_text
    return {
        "run": f"{status.sweep}/{run}",
        "state": run_status.state,
        "command": list(map(mask, status.argv(run_status))),
        "code": batch.version_id,
        "submission": f"{batch.sweep}/{batch.number}",
        "commit": payload.commit,
        "edited": payload.dirty,
        "read": reads and sorted([*reads.files, *(f"{folder}/*{suffix}" for folder, suffix in reads.listed)]),
        "stale": list(run_status.stale),
        "settings": {name: mask(text) for name, text in batch.settings.version_settings.items()},
        "inputs": _input_hashes(status, run_status),
        "sources": [source.name for source in run_status.run.command.inputs],
        "environment": [*filter(None, [payload.image]), *environment] or [payload.python],
        "machine": run_status.machine or None,
        "cpu": outcome.get("cpu_model") or None,
        "gpu": outcome.get("gpu_model") or None,
        "packages": _package_versions(status, run_status, outcome) or None,
    }


def _input_hashes(status: Status, run_status: RunStatus) -> dict[str, str]:
    dependencies = status.versions.run_dependencies(run_status, None)
    indexes = (dependencies.version.inputs, *map(dependencies.version.own_input, dependencies.own_inputs))
    return {name: value for index in indexes for name, value in (index or {}).items()}


def _package_versions(status: Status, run_status: RunStatus, outcome: Mapping[str, Any]) -> dict[str, str]:
    """Return a run's package versions. A bundle has no full outcome, so its staged packages are returned instead."""
    assert run_status.batch
    version = status.versions.run_version(run_status)
    packages = dict(version.external.packages if version.external else {})
    if "packages" in outcome:
        return dict(sorted((packages | outcome["packages"]).items()))
    packages = packages or dict(run_status.batch.payload.packages)
    for file in (file for file in run_status.batch.payload.files if file.role in ENVIRONMENT_ROLES):
        listed = (version.packages_in(file) or {}).items()
        packages |= {name: value.split()[0] for name, value in listed if value and not value.startswith("(")}
    return packages
