"""A sweep's current analysis settings, which users may change after the runs have finished."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from htsweep.config import document
from htsweep.config.project import Project
from htsweep.config.schema import warn_about_typos
from htsweep.config.settings import Settings, read_settings
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.store.batch import Batch, last_request
from htsweep.sweeps import catalog, yaml_sweep

ANALYSIS_KEYS = ("metric", "select_by", "repeats", "false_flag", "defaults", "version_ignore")


def load_analysis_settings(project: Project, batches: Sequence[Batch] = ()) -> Settings:
    """Return a sweep's current analysis settings, which users may change after the runs have finished.

    The last `-s` for a key overrides the sweep's file, which overrides htsweep.yaml. If the sweep's file is gone, the
    last batch's settings fill the gaps. Other keys are not read or validated.
    """
    submitted = batches[-1].settings.raw if batches else {}
    try:
        from_file = _raw_sweep_settings(project, batches)
        tables = [from_file or {}, project.raw_settings(), *([submitted] if from_file is None else [])]
    except HtsweepError as error:
        log.warning(f"using the `metric` setting that the runs were submitted with: {error}")
        return read_settings({name: submitted.get(name) for name in ANALYSIS_KEYS})
    raw = {}
    for name in ANALYSIS_KEYS:
        for table in tables[:2]:
            warn_about_typos(table, name)
        value = next((table[name] for table in tables if table.get(name) is not None), None)
        if options := _last_overrides(batches, name):
            is_a_name = name in ("metric", "select_by") and not isinstance(value, dict)
            value = document.merge({name: {"name": value} if is_a_name else value}, options)[name]
        raw[name] = value
    return read_settings(raw)


def _raw_sweep_settings(project: Project, batches: Sequence[Batch]) -> dict[str, Any] | None:
    """Return the raw settings in the sweep's file, or None if the file is gone."""
    request = last_request(list(batches))
    path = catalog.find_sweep_file(project, request.file) if request else None
    if not path or path.suffix.lower() not in catalog.YAML_SUFFIXES:
        return {} if path else None
    return yaml_sweep.read_raw(project, path)


def _last_overrides(batches: Sequence[Batch], setting: str) -> dict[str, Any]:
    """Return the most recent `-s` options for a setting, as a nested mapping."""
    for batch in reversed(batches):
        overrides = batch.request.overrides if batch.request else {}
        if matching := {name: text for name, text in overrides.items() if name.partition(".")[0] == setting}:
            return catalog.overrides_to_document(matching)
    return {}
