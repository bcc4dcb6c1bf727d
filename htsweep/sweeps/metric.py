"""A sweep's `metric` setting as it stands today, since it may be added after the runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from htsweep.config import document
from htsweep.config.metric import Metric, read_metric
from htsweep.config.project import Project
from htsweep.config.schema import warn_of_slips
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch, last_request
from htsweep.sweeps import catalog


def of(project: Project, batches: Sequence[Batch] = ()) -> Metric:
    """The sweep's own, else the project's, with the last `-s metric` over it. No other key of their files is judged."""
    sent = batches[-1].settings.metric if batches else Metric()
    try:
        own = _sweeps_own(project, batches)
        typed = _setting(own or {}) or _setting(project.typed())
    except HtsweepError as problem:
        log.warning(f"`metric` is taken as it was when the runs were sent: {problem}")
        return sent
    if options := _options(batches, own or {}):
        typed = document.merge({"metric": _as_table(typed)}, options)["metric"]
    if typed is None:
        return sent if own is None else Metric()
    return read_metric(typed, "metric")


def _setting(table: dict[str, Any]) -> Any:
    warn_of_slips(table, "metric")
    return table.get("metric")


def _as_table(typed: Any) -> dict[str, Any]:
    return typed if isinstance(typed, dict) else {"name": typed}


def _sweeps_own(project: Project, batches: Sequence[Batch]) -> dict[str, Any] | None:
    """What its file says. None if that is gone."""
    request = last_request(list(batches))
    path = catalog.locate(project, request.file) if request else None
    if not path or path.suffix.lower() not in catalog.YAML:
        return {} if path else None
    from htsweep.sweeps import yaml_sweep

    return yaml_sweep.as_typed(project, path)


def _options(batches: Sequence[Batch], own: dict[str, Any]) -> dict[str, Any]:
    """Those that were given for a parameter of that name never reached the batch's settings."""
    for batch in reversed(batches):
        given = batch.request.overrides if batch.request and "metric" in batch.settings.typed else {}
        named = {name: text for name, text in given.items() if name.partition(".")[0] == "metric"}
        if named:
            from htsweep.sweeps.yaml_sweep import is_parameter

            return catalog.as_document({name: text for name, text in named.items() if not is_parameter(own, name)})
    return {}
