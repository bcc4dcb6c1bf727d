"""Add the parameter `code`, which keeps runs of different versions apart in tables and figures."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep import params
from htsweep.engine.status import Status
from htsweep.engine.versions.runs import label_versions
from htsweep.names import VERSION_PARAMETER
from htsweep.results.runs import RunResult

_RunsWithStatus = Sequence[tuple[RunResult, Status]]  # each run with the status of its sweep


def add_version_param(runs: _RunsWithStatus) -> None:
    """Add the parameter `code` to every run, unless all runs have the same version.

    An evaluation's `code` includes the version of its training run. A run without results gets the `code` of the other
    seeds of its configuration.
    """
    shown = [(run, status) for run, status in runs if run.batch and (run.done or run.is_included)]
    codes, differing = _version_ids(shown)
    if inherited := _training_version_ids(shown):
        codes |= {run: "+".join(filter(None, [code, codes.get(run)])) for run, code in inherited.items()}
        differing = (*differing, "the training runs' code")
    if not codes:
        return
    siblings = {id(run.params): code for run, code in codes.items()}
    rows: dict[object, params.Params] = {}
    for run, before in [(run, run.params) for run, _ in runs]:  # a list, so that no id() is reused
        code = codes.get(run) or siblings.get(id(before)) or next(iter(codes.values()))
        row = {f"param.{name}" if name == VERSION_PARAMETER else name: value for name, value in before.items()}
        run.params = rows.setdefault((id(before), code), row | {VERSION_PARAMETER: code})
        run.never_pooled, run.version_differences = (*run.never_pooled, VERSION_PARAMETER), differing


def _version_ids(runs: _RunsWithStatus) -> tuple[dict[RunResult, str], tuple[str, ...]]:
    """Return each run's version ID and what the versions differ in, if there are several versions."""
    sweeps = {id(status): status for _, status in runs}
    if len({key for status in sweeps.values() for key in status.version_keys}) < 2:
        return {}, ()
    dependencies = {run: status.dependencies[run.number] for run, status in runs}
    ids, differing = label_versions(dependencies.values())
    return {run: ids[run_dependencies] for run, run_dependencies in dependencies.items() if ids}, differing


def _training_version_ids(runs: _RunsWithStatus) -> dict[RunResult, str]:
    """Return the version ID of each evaluation's training run, where those differ."""
    sources = ((run, status, run.command.source) for run, status in runs if run.command)
    codes = {run: status.source_versions.get(source.name) for run, status, source in sources if source}
    return {run: code for run, code in codes.items() if code}
