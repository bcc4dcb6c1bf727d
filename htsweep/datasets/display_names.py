"""Read the project's `labels` and `colors` settings, and warn about keys that match nothing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep.analysis.dataset import Dataset
from htsweep.analysis.metric_lookup import USAGE_NAMES
from htsweep.analysis.run_result import SWEEP
from htsweep.config import host_settings, yaml_document
from htsweep.config.analysis_settings import DISPLAY_KEYS, DisplayNames, matches_value, read_display_names
from htsweep.config.project import Project
from htsweep.config.schema import warn_about_typos
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError, closest_match, suggest
from htsweep.store.sweep_folder import Store
from htsweep.util.console import log
from htsweep.worker.metrics import name_heuristics


def load_display_names(project: Project) -> DisplayNames:
    """Return the project's labels and colours. If htsweep.yaml cannot be read, warn and use none."""
    try:
        typed = project.raw_settings()
    except HtsweepError as error:
        log.warning(f"no labels or colours are used: {error}")
        return DisplayNames()
    for section in DISPLAY_KEYS:
        warn_about_typos(typed, section)
    return read_display_names(typed)


def _list_sweeps(project: Project) -> list[Store] | None:
    """Return the project's sweeps, or None if some are on a host and have not been fetched."""
    if remote_host := host_settings.load_host(project):
        from htsweep.remote import mirror

        names, stores = mirror.list_mirrored(project, remote_host)
        return stores if len(stores) == len(names) else None
    return Store.all_sweeps(project)


@dataclass
class _LabelTargets:
    """The parameter values and metrics that a label can refer to."""

    values: dict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))  # by a parameter's normalised name
    metrics: set[str] = field(default_factory=set)  # and the names of their step axes

    def add(self, sweep: str, rows: Iterable[parameters.Params]) -> None:
        self.values[SWEEP].add(sweep)
        for row in rows:
            for name, value in row.items():
                self.values[parameters.normalize_name(name)].add(value)

    def add_sweep(self, store: Store) -> None:
        """Add the parameters in a sweep's manifests, if they can be read."""
        with suppress(HtsweepError):
            commands = [run.command for batch in store.batches() for run in batch.runs]
            self.add(store.name, parameters.parse_configurations(commands).values())


def check_labels(data: Dataset, project: Project) -> None:
    """Warn about labels and colours that match nothing in the project.

    Only the metrics of the dataset are known. So unless it has all of the project's sweeps, a key that may be a
    metric is reported only if it is close to a known name.
    """
    display_names, known = data.display_names.as_configured, _LabelTargets()
    if not (display_names.names or display_names.values or display_names.colours):
        return
    for run in data.unfiltered:
        known.add(run.sweep, [run.params])
    for warning in _duplicate_warnings(display_names, known):
        log.warning(warning)
    if (stores := _list_sweeps(project)) is None:
        return
    known.metrics.update(USAGE_NAMES)
    for catalogue in data.listed_catalogues if display_names.names else ():
        known.metrics.update(catalogue.metrics, (catalogue.source(name).axis for name in catalogue.metrics))
    if not known.values[SWEEP].issuperset(store.name for store in stores):
        choices = [*known.metrics, *known.values]
        typos = {name: label for name, label in display_names.names.items() if closest_match(name, choices, 0.8)}
        display_names = replace(display_names, names=typos)
    for store in reversed(stores):
        if not any(_unmatched_warnings(display_names, known)):
            return
        known.add_sweep(store)
    for warning in _unmatched_warnings(display_names, known):
        log.warning(warning)


def _unmatched_warnings(display_names: DisplayNames, known: _LabelTargets) -> Iterator[str]:
    for name in display_names.names:
        is_a_metric = any(name_heuristics.name_matches(metric, name) for metric in [*known.metrics, "step"])
        if not is_a_metric and parameters.normalize_name(name) not in known.values:
            yield _format_warning(name, "labels", "is no parameter or metric", [*known.values, *known.metrics])
    for name, labels in display_names.values.items():
        if not (values := known.values.get(parameters.normalize_name(name))):
            yield _format_warning(name, "labels", "is no parameter", known.values)
            continue
        for key in labels:
            if not any(matches_value(key, value) for value in values):
                choices = map(parameters.format_value, values)
                yield _format_warning(key, f"labels.{name}", f"is no value of {name}", choices)
    every_value = [value for values in known.values.values() for value in values]
    every_label = [label for labels in display_names.values.values() for label in labels.values()]
    for key in display_names.colours:
        parts = [key] if key in every_label else key.split(", ")
        if not all(part in every_label or any(matches_value(part, value) for value in every_value) for part in parts):
            spellings = {*every_label, *map(parameters.format_value, every_value)}
            yield _format_warning(key, "colors", "is no label or value", spellings)


def _format_warning(key: str, path: str, problem: str, choices: Iterable[str]) -> str:
    location = yaml_document.location_prefix(key)
    return f"{location}{path}: {str(key)!r} {problem} in this project; {suggest(key, choices, 0.4)}"


def _duplicate_warnings(display_names: DisplayNames, known: _LabelTargets) -> Iterator[str]:
    """Yield a warning for each label that several values of one parameter have."""
    for name in display_names.values:
        values = known.values.get(parameters.normalize_name(name), ())
        counts = Counter(display_names.value_label(name, value) for value in values)
        for label in (label for label, count in counts.items() if count > 1):
            location = yaml_document.location_prefix(name)
            yield f"{location}labels.{name}: several values are called {label!r}; they are not pooled"
