"""A sweep's settings for analysis as they stand today, since they may be written after the runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import warn_of_slips
from htsweep.config.settings import Settings, read_settings
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch, last_request
from htsweep.sweeps import catalog

KEYS = ("metric", "select_by", "repeats", "false_flag", "defaults", "version_ignore")


def of(project: Project, batches: Sequence[Batch] = ()) -> Settings:
    """Return the sweep's own, else the project's, with the last `-s` over each. No other key is judged."""
    sent = batches[-1].settings.typed if batches else {}
    try:
        own = _sweeps_own(project, batches)
        tables = [own or {}, project.typed(), *([sent] if own is None else [])]
    except HtsweepError as problem:
        log.warning(f"`metric` is taken as it was when the runs were sent: {problem}")
        return read_settings({name: sent.get(name) for name in KEYS})
    typed = {}
    for name in KEYS:
        for table in tables[:2]:
            warn_of_slips(table, name)
        value = next((table[name] for table in tables if table.get(name) is not None), None)
        if options := _options(batches, name):
            is_a_name = name in ("metric", "select_by") and not isinstance(value, dict)
            value = document.merge({name: {"name": value} if is_a_name else value}, options)[name]
        typed[name] = value
    return read_settings(typed)


def _sweeps_own(project: Project, batches: Sequence[Batch]) -> dict[str, Any] | None:
    """What its file says. None if that is gone."""
    request = last_request(list(batches))
    path = catalog.locate(project, request.file) if request else None
    if not path or path.suffix.lower() not in catalog.YAML:
        return {} if path else None
    from htsweep.sweeps import yaml_sweep

    return yaml_sweep.as_typed(project, path)


def _options(batches: Sequence[Batch], setting: str) -> dict[str, Any]:
    """Return what the last `-s` for a setting said."""
    for batch in reversed(batches):
        given = batch.request.overrides if batch.request else {}
        if named := {name: text for name, text in given.items() if name.partition(".")[0] == setting}:
            return catalog.as_document(named)
    return {}
