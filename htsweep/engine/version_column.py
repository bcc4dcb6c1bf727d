"""Add the parameter `code`, which keeps runs of different versions apart in tables and figures."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep import params
from htsweep.engine.status import Status
from htsweep.engine.versions.runs import label
from htsweep.names import CODE
from htsweep.results.runs import Record

Runs = Sequence[tuple[Record, Status]]  # each run with the status of its sweep


def add(runs: Runs) -> None:
    """Add the parameter `code` to every run, unless all runs have the same version.

    An evaluation's `code` includes the version of its training run. A run without results gets the `code` of the other
    seeds of its configuration.
    """
    shown = [(run, status) for run, status in runs if run.batch and (run.done or run.included)]
    codes, differing = _own(shown)
    if inherited := _inherited(shown):
        codes |= {run: "+".join(filter(None, [code, codes.get(run)])) for run, code in inherited.items()}
        differing = (*differing, "the training runs' code")
    if not codes:
        return
    siblings = {id(run.params): code for run, code in codes.items()}
    rows: dict[object, params.Params] = {}
    for run, before in [(run, run.params) for run, _ in runs]:  # a list, so that no id() is reused
        code = codes.get(run) or siblings.get(id(before)) or next(iter(codes.values()))
        row = {f"param.{name}" if name == CODE else name: value for name, value in before.items()}
        run.params = rows.setdefault((id(before), code), row | {CODE: code})
        run.apart, run.differing = (*run.apart, CODE), differing


def _own(runs: Runs) -> tuple[dict[Record, str], tuple[str, ...]]:
    """Return each run's version ID and what the versions differ in, if there are several versions."""
    sweeps = {id(status): status for _, status in runs}
    if len({key for status in sweeps.values() for key in status.version_keys}) < 2:
        return {}, ()
    dependencies = {run: status.dependencies[run.run] for run, status in runs}
    ids, differing = label(dependencies.values())
    return {run: ids[run_dependencies] for run, run_dependencies in dependencies.items() if ids}, differing


def _inherited(runs: Runs) -> dict[Record, str]:
    """Return the version ID of each evaluation's training run, where those differ."""
    sources = ((run, status, run.command.source) for run, status in runs if run.command)
    codes = {run: status.source_versions.get(source.name) for run, status, source in sources if source}
    return {run: code for run, code in codes.items() if code}
