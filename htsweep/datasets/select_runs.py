"""Select a sweep's runs for a command that acts on them. Metrics are read only if a filter names one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from htsweep.engine.state import run_filter
from htsweep.engine.state.status import Status
from htsweep.model.filters import Filter, parse_filters
from htsweep.model.values import as_string_list
from htsweep.run_status import RunStatus


def select_matching(status: Status, numbers: Iterable[int] | None, where: Iterable[str]) -> list[RunStatus]:
    """Return the runs that have one of the numbers and pass every filter. None means any number.

    A filter on a score selects all the runs of a configuration, the unfinished ones too.
    """
    conditions = parse_filters(as_string_list(where))
    on_params, on_scores = run_filter.split_by_kind(conditions, status.filter_names(conditions))
    passed = status.filter_runs(on_params)
    if on_scores:
        scored = _filter_by_scores(status, {item.run.number for item in passed}, on_scores)
        passed = [item for item in passed if item.run.number in scored]
    selected = {item.run.number for item in status.select(numbers)}
    return [item for item in passed if item.run.number in selected]


def _filter_by_scores(status: Status, numbers: set[int], conditions: list[Filter]) -> set[int]:
    """Return those of the run numbers whose configuration surely passes, by the scores that `table --all` shows."""
    from htsweep.datasets.build import build_plain_dataset
    from htsweep.datasets.filters import filter_by_scores
    from htsweep.datasets.query import Query
    from htsweep.datasets.sources import RecordedSweep

    data = build_plain_dataset([RecordedSweep(status.sweep, status)], Query(all=True))
    data = replace(data, runs=[run for run in data.runs if run.number in numbers])
    return {run.number for run in filter_by_scores(data, conditions, only_sure=True) if not run.is_placeholder}
