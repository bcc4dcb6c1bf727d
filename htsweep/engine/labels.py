"""Read the project's `labels` and `colors` settings, and warn about keys that match nothing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from htsweep import params
from htsweep.config import document, host
from htsweep.config.project import Project
from htsweep.config.schema import warn_of_slips
from htsweep.config.wording import SECTIONS, Wording, read_wording, stands_for
from htsweep.errors import HtsweepError, suggest
from htsweep.progress import log
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP
from htsweep.store.folder import Store
from htsweep.worker.metrics import vocabulary


def of(project: Project) -> Wording:
    """Return the project's labels and colours. If htsweep.yaml cannot be read, warn and use none."""
    try:
        typed = project.typed()
    except HtsweepError as error:
        log.warning(f"no labels or colours are used: {error}")
        return Wording()
    for section in SECTIONS:
        warn_of_slips(typed, section)
    return read_wording(typed)


def _sweeps(project: Project) -> list[Store] | None:
    """Return the project's sweeps, or None if some are on a host and have not been fetched."""
    if remote_host := host.of(project):
        from htsweep.engine import mirror

        names, stores = mirror.known(project, remote_host)
        return stores if len(stores) == len(names) else None
    return Store.every(project)


@dataclass
class _Known:
    """The parameter values and metrics that a label can refer to."""

    values: dict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))  # by a parameter's plain name
    metrics: set[str] = field(default_factory=set)  # and the names of their step axes

    def add(self, sweep: str, rows: Iterable[params.Params]) -> None:
        self.values[SWEEP].add(sweep)
        for row in rows:
            for name, value in row.items():
                self.values[params.plain_name(name)].add(value)

    def add_sweep(self, store: Store) -> None:
        """Add the parameters in a sweep's manifests, if they can be read."""
        with suppress(HtsweepError):
            commands = [run.command for batch in store.batches() for run in batch.runs]
            self.add(store.name, params.configurations(commands).values())


def check(data: Dataset, project: Project) -> None:
    """Warn about labels and colours that match nothing in the project.

    Only the metrics of the dataset are known. So a key that may be a metric is checked only if the dataset has all
    of the project's sweeps.
    """
    display_names, known = data.wording.as_typed, _Known()
    if not (display_names.names or display_names.values or display_names.colours):
        return
    for run in data.unfiltered:
        known.add(run.sweep, [run.params])
    for warning in _twice(display_names, known):
        log.warning(warning)
    if (stores := _sweeps(project)) is None:
        return
    if not known.values[SWEEP].issuperset(store.name for store in stores):
        display_names = replace(display_names, names={})
    for catalogue in data.catalogues if display_names.names else ():
        known.metrics.update(catalogue.metrics, (catalogue.source(name).axis for name in catalogue.metrics))
    for store in reversed(stores):
        if not any(_unmatched(display_names, known)):
            return
        known.add_sweep(store)
    for warning in _unmatched(display_names, known):
        log.warning(warning)


def _unmatched(display_names: Wording, known: _Known) -> Iterator[str]:
    for name in display_names.names:
        is_a_metric = any(vocabulary.is_called(metric, name) for metric in [*known.metrics, "step"])
        if not is_a_metric and params.plain_name(name) not in known.values:
            yield _warning(name, "labels", "is no parameter or metric", [*known.values, *known.metrics])
    for name, labels in display_names.values.items():
        if not (values := known.values.get(params.plain_name(name))):
            yield _warning(name, "labels", "is no parameter", known.values)
            continue
        for key in labels:
            if not any(stands_for(key, value) for value in values):
                yield _warning(key, f"labels.{name}", f"is no value of {name}", map(params.show, values))
    every_value = [value for values in known.values.values() for value in values]
    every_label = [label for labels in display_names.values.values() for label in labels.values()]
    for key in display_names.colours:
        parts = [key] if key in every_label else key.split(", ")
        if not all(part in every_label or any(stands_for(part, value) for value in every_value) for part in parts):
            yield _warning(key, "colors", "is no label or value", {*every_label, *map(params.show, every_value)})


def _warning(key: str, path: str, problem: str, choices: Iterable[str]) -> str:
    return f"{document.place(key)}{path}: {str(key)!r} {problem} in this project; {suggest(key, choices, 0.4)}"


def _twice(display_names: Wording, known: _Known) -> Iterator[str]:
    """Yield a warning for each label that several values of one parameter have."""
    for name in display_names.values:
        counts = Counter(display_names.value(name, value) for value in known.values.get(params.plain_name(name), ()))
        for label in (label for label, count in counts.items() if count > 1):
            yield f"{document.place(name)}labels.{name}: several values are called {label!r}; they are not pooled"
