"""The parameter `code`, which keeps runs of different versions apart in tables and figures."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep import params
from htsweep.engine.status import Status
from htsweep.engine.versions.runs import label
from htsweep.names import CODE
from htsweep.results.runs import Record

Runs = Sequence[tuple[Record, Status]]  # each with the status of its sweep


def add(runs: Runs) -> None:
    """Give each run the parameter, unless one version can stand for them all.

    An evaluation is also told apart by its training run's version. A run without a score goes with its siblings.
    """
    shown = [(record, status) for record, status in runs if record.batch and (record.done or record.included)]
    codes, differing = _own(shown)
    if inherited := _inherited(shown):
        codes |= {record: "+".join(filter(None, [code, codes.get(record)])) for record, code in inherited.items()}
        differing = (*differing, "the training runs' code")
    if not codes:
        return
    siblings, rows = {id(record.params): code for record, code in codes.items()}, dict[object, params.Params]()
    for record, before in [(record, record.params) for record, _ in runs]:
        code = codes.get(record) or siblings.get(id(before)) or next(iter(codes.values()))
        own = {f"param.{name}" if name == CODE else name: value for name, value in before.items()}
        record.params = rows.setdefault((id(before), code), own | {CODE: code})
        record.apart, record.differing = (*record.apart, CODE), differing


def _own(runs: Runs) -> tuple[dict[Record, str], tuple[str, ...]]:
    sweeps = {id(status): status for _, status in runs}
    if len({key for status in sweeps.values() for key in status.version_keys}) < 2:
        return {}, ()
    found = {record: status.dependencies[record.run] for record, status in runs}
    ids, differing = label(found.values())
    return {record: ids[one] for record, one in found.items() if ids}, differing


def _inherited(runs: Runs) -> dict[Record, str]:
    sources = ((record, status, record.command.source) for record, status in runs if record.command)
    found = {record: status.source_versions.get(source.name) for record, status, source in sources if source}
    return {record: code for record, code in found.items() if code}
