"""Runs with their parameters and their one metric: what tables, plots and comparisons are made from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from htsweep import params
from htsweep.errors import HtsweepError
from htsweep.results import vocabulary
from htsweep.results.catalogue import Catalogue, Found
from htsweep.results.curves import Curve, has_a_trend
from htsweep.results.runs import Record

SCORES = {"final": "final", "best": "best", "auc": "average"}  # and how a label words each


def score(curve: Curve, kind: str, lower: bool) -> float:
    """A run that ends in NaN has no final or average score: an earlier value would flatter it."""
    steps, values = curve
    if kind == "best":
        finite = values[np.isfinite(values)]
        if not len(finite):
            return np.nan
        return float(finite.min() if lower else finite.max())
    if kind == "final" or len(values) == 1:
        return float(values[-1])
    return float(np.average((values[1:] + values[:-1]) / 2, weights=np.diff(steps)))


@dataclass
class Dataset:
    title: str
    records: list[Record]
    kind: str = "final"
    goal: str | None = None

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record.params))

    @cached_property
    def varying(self) -> list[str]:
        return params.varying({id(record.params): record.params for record in self.records}.values())

    @cached_property
    def apart(self) -> list[str]:
        """Those of the varying parameters that are never pooled over."""
        names = {name for record in self.records for name in record.apart}
        return [name for name in self.varying if name in names]

    @cached_property
    def task(self) -> str | None:
        """The parameter that names the environment or data set."""
        return next(filter(vocabulary.names_a_task, (*self.varying, *self.names)), None)

    def resolve(self, names: Iterable[str]) -> list[str]:
        return [params.resolve(part, self.names) for name in names for part in name.split(",") if part != "none"]

    @cached_property
    def catalogues(self) -> list[Catalogue]:
        """One, unless sweeps that each say what their metric is are put together."""
        done = [record for record in self.records if record.done and (record.tarball or record.files is not None)]
        settings = dict.fromkeys(record.wanted for record in done)
        return [Catalogue(self.title, [record for record in done if record.wanted == one], one) for one in settings]

    @property
    def skipped(self) -> list[str]:
        return [reason for catalogue in self.catalogues for reason in catalogue.skipped]

    @property
    def has_metrics(self) -> bool:
        return any(catalogue.metrics or catalogue.wanted.pattern for catalogue in self.catalogues)

    @property
    def fault(self) -> HtsweepError | None:
        """Why its metric cannot be had, for commands that can do without."""
        return next(filter(None, (catalogue.fault for catalogue in self.catalogues)), None)

    @property
    def is_scored(self) -> bool:
        return bool(self.catalogues) and not self.fault

    @cached_property
    def metric(self) -> str:
        if not self.catalogues:
            raise HtsweepError(f"no run of {self.title} is done yet", "`htsweep status` says how far they are")
        return " or ".join(dict.fromkeys(catalogue.chosen for catalogue in self.catalogues))

    @cached_property
    def direction(self) -> vocabulary.Direction:
        if self.goal:
            return vocabulary.Direction(self.goal == "min", sure=True)
        found = [catalogue.direction(catalogue.chosen) for catalogue in self.catalogues]
        likeliest = max(found, key=lambda one: one.sure, default=vocabulary.Direction(False, False))
        if any(one.sure and one.lower != likeliest.lower for one in found):
            raise HtsweepError(
                f"it depends on the sweep whether a higher {self.metric} is better", "say which with --goal"
            )
        return likeliest

    @property
    def lower(self) -> bool:
        return self.direction.lower

    @property
    def score_name(self) -> str:
        return f"{SCORES[self.kind]} {self.metric}"

    @cached_property
    def found(self) -> dict[Record, Found]:
        """Where each run has the metric."""
        return {record: one for catalogue in self.catalogues for record, one in catalogue.of(catalogue.chosen).items()}

    @cached_property
    def logged(self) -> dict[Record, Curve]:
        """Each run's curve as it was read."""
        having = filter(self.found.__contains__, self.records) if self.metric else ()
        return {record: record.metrics().curve(self.found[record].index) for record in having}

    @cached_property
    def episodic(self) -> list[Record]:
        """The runs whose points are the episodes of one evaluation. All are judged together, so that they agree."""
        runs = [record for record, found in self.found.items() if found.source.episodic]
        return [] if has_a_trend([self.logged[record][1] for record in runs]) else runs

    @cached_property
    def curves(self) -> dict[Record, Curve]:
        """The episodes of a single evaluation are one point, their mean."""
        logged = self.logged
        return logged | {record: (np.zeros(1), logged[record][1].mean(keepdims=True)) for record in self.episodic}

    @cached_property
    def scores(self) -> dict[Record, float]:
        found = ((record, score(curve, self.kind, self.lower)) for record, curve in self.curves.items())
        return {record: value for record, value in found if np.isfinite(value)}

    def all_curves(self) -> Iterator[tuple[Record, dict[str, Curve]]]:
        """Every metric of each run, as it was logged. One run's are held at a time."""
        for record in self.records:
            metrics = record.metrics()
            own = (item for catalogue in self.catalogues for item in catalogue.metrics.items() if record in item[1])
            yield record, {name: metrics.curve(found[record].index) for name, found in own}
