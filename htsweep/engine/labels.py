"""The project's labels and colours as they stand today, and whether each is of anything."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
from htsweep.results.runs import SWEEP, Record
from htsweep.store.folder import Store
from htsweep.worker.metrics import vocabulary


def of(project: Project) -> Wording:
    try:
        typed = project.typed()
    except HtsweepError as problem:
        log.warning(f"no labels or colours are used: {problem}")
        return Wording()
    for section in SECTIONS:
        warn_of_slips(typed, section)
    return replace(read_wording(typed), sweeps=tuple(_sweeps(project)[0]))


def _sweeps(project: Project) -> tuple[list[str], list[Store]]:
    """The names of all, by their first submissions, and those whose records are on this machine."""
    if named := host.of(project):
        from htsweep.engine import mirror

        return mirror.known(project, named)
    stores = Store.every(project, by=min)
    return [store.name for store in stores], stores


@dataclass
class _Known:
    """What there is to label."""

    values: dict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))  # by a parameter's plain name
    metrics: set[str] = field(default_factory=set)

    def add(self, sweep: str, rows: Iterable[params.Params]) -> None:
        self.values[SWEEP].add(sweep)
        for row in rows:
            for name, value in row.items():
                self.values[params.plain_name(name)].add(value)

    def learn_metrics(self, data: Dataset) -> None:
        """And the axes that they run over."""
        for catalogue in data.catalogues:
            self.metrics.update(catalogue.metrics, (catalogue.source(name).axis for name in catalogue.metrics))


def check(data: Dataset, project: Project) -> None:
    """Warn of what matches nothing. Labels serve the whole project, so its other sweeps count too."""
    wording, known = data.wording.as_typed, _Known()
    if not (wording.names or wording.values or wording.colours):
        return
    for record in data.unfiltered:
        known.add(record.sweep, [record.params])
    if wording.names:
        known.learn_metrics(data)
    for warning in _twice(wording, known):
        log.warning(warning)
    names, stores = _sweeps(project)
    if len(stores) < len(names):  # what matches nothing here may be for one that has not been fetched
        return
    for store in reversed(stores):
        if not any(_unmatched(wording, known)):
            return
        _learn(known, store, wording)
    for warning in _unmatched(wording, known):
        log.warning(warning)


def _learn(known: _Known, store: Store, wording: Wording) -> None:
    """Its parameters, and the metrics of one of its runs. A sweep that cannot be read has none."""
    try:
        runs = [run for batch in store.batches() for run in batch.runs]
    except HtsweepError:
        return
    known.add(store.name, params.configurations(run.command for run in runs).values())
    number = next((run.number for run in runs if os.path.exists(store.tarball(run.number))), None)
    if number is not None and any(_unmatched(Wording(wording.names), known)):
        record = Record(store.name, number, 0, "done", {}, store.tarball(number))
        known.learn_metrics(Dataset(store.name, [record]))


def _unmatched(wording: Wording, known: _Known) -> Iterator[str]:
    for name in wording.names:
        is_a_metric = any(vocabulary.is_called(metric, name) for metric in [*known.metrics, "step"])
        if not is_a_metric and params.plain_name(name) not in known.values:
            yield _warning(name, "labels", "is no parameter or metric", [*known.values, *known.metrics])
    for name, labels in wording.values.items():
        if not (values := known.values.get(params.plain_name(name))):
            yield _warning(name, "labels", "is no parameter", known.values)
            continue
        for key in labels:
            if not any(stands_for(key, value) for value in values):
                yield _warning(key, f"labels.{name}", f"is no value of {name}", map(params.show, values))
    every_value = [value for values in known.values.values() for value in values]
    every_label = [label for labels in wording.values.values() for label in labels.values()]
    for key in wording.colours:
        parts = [key] if key in every_label else key.split(", ")
        if not all(part in every_label or any(stands_for(part, value) for value in every_value) for part in parts):
            yield _warning(key, "colors", "is no label or value", {*every_label, *map(params.show, every_value)})


def _warning(key: str, path: str, problem: str, choices: Iterable[str]) -> str:
    return f"{document.place(key)}{path}: {str(key)!r} {problem} in this project; {suggest(key, choices, 0.4)}"


def _twice(wording: Wording, known: _Known) -> Iterator[str]:
    for name in wording.values:
        shown = Counter(wording.value(name, value) for value in known.values.get(params.plain_name(name), ()))
        for label in (label for label, count in shown.items() if count > 1):
            yield f"{document.place(name)}labels.{name}: several values are called {label!r}; they are not pooled"
