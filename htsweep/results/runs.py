"""One run as analysis sees it, and functions that group runs by their parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from htsweep import params
from htsweep.config.metric import Metric
from htsweep.names import CHOOSING, ROLE
from htsweep.results import metrics
from htsweep.results.cache import cached
from htsweep.results.curves import Curve
from htsweep.results.metrics import Metrics
from htsweep.store.batch import Batch
from htsweep.store.merged import Ledger
from htsweep.values import Command
from htsweep.worker.metrics import vocabulary
from htsweep.worker.spec import LiveCurve

Key = tuple[Any, ...]
SWEEP = "sweep"  # the parameter that is added when several sweeps are combined


@dataclass(eq=False)
class Record:
    """One run for analysis: its parameters, its state and where to read its metrics."""

    sweep: str
    run: int
    seed: int
    state: str
    params: params.Params
    tarball: str | None = None  # set only if the run is done or included
    cache: Path | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # resource use, provenance and similar columns
    files: dict[str, str] | None = None  # name -> path in merged/, if the tarball was deleted
    labels: dict[str, str] = field(default_factory=dict)  # extra columns that are not parameters
    apart: tuple[str, ...] = ()  # runs that differ in these parameters are never averaged together
    tuned: Sequence[str] = ()  # for a winner of tuning: the parameters that tuning chose
    wanted: Metric = Metric()  # the sweep's `metric` setting
    outside_results: Sequence[str] = ()  # patterns for metric files that it wrote outside results/
    logs: dict[str, Path] = field(default_factory=dict)  # "stdout" and "stderr"
    batch: Batch | None = None  # the batch of its current attempt
    stale: Sequence[str] = ()  # the dependencies that have changed since it ran
    differing: Sequence[str] = ()  # if it has the parameter `code`: what the versions differ in
    given_curve: Curve | None = None  # a baseline has no files, but a curve
    given_score: float | None = None  # or a single score
    included: bool = False  # unfinished, but shown because of --include
    killed: bool = False  # ended by a signal, so its last row may be incomplete
    reported: list[LiveCurve] | None = None  # from its progress report, if its files are not copied back yet
    sequential: bool = False  # its sweep added seeds until a sequential test decided
    score: str = ""  # the kind of score that its sweep's search used, if the user set one
    select_by: Metric = Metric()  # the sweep's `select_by` setting
    tuned_by: Metric = Metric()  # the metric that tuning used; it selects if `select_by` is not set
    repeats: Sequence[str] | None = None  # the sweep's `repeats` setting
    off_by_default: Sequence[str] = ()  # switches for which the user confirmed that no flag means false
    command: Command | None = None
    won: tuple[str, bool] | None = None  # for a winner of tuning: the score's name, and whether lower is better
    is_placeholder: bool = False  # stands for an evaluation that never ran because its training failed

    @property
    def published(self) -> bool:
        return self.given_curve is not None or self.given_score is not None

    @property
    def name(self) -> str:
        if self.is_placeholder:
            return f"run {self.labels['training_run']}"
        return f"run {self.run} of {self.sweep}" if SWEEP in self.params else f"run {self.run}"

    @property
    def done(self) -> bool:
        return self.state == "done"

    @property
    def role(self) -> str:
        """The seed's role in tuning. In a sweep that was not tuned, every seed is a choosing seed."""
        return self.params.get(ROLE, CHOOSING)

    def find_files(self, ledger: Ledger, only_merged: bool) -> None:
        """Set the paths of the run's logs, tarball, merged files and metric cache."""
        store = ledger.store
        self.logs = {f"std{stream}": store.log(self.run, stream) for stream in ("out", "err")}
        self.tarball, self.cache = store.tarball(self.run), store.cache(f"metrics/{self.run}")
        self.files = ledger.files(self.run, copies=False) if only_merged else None

    def metrics(self, wanted: Metric | None = None) -> Metrics:
        """Read the run's metrics, from the cache if possible."""
        wanted = wanted or self.wanted
        if self.reported is not None:
            return metrics.of_reported(self.reported, wanted)
        logs = {name: str(path) for name, path in self.logs.items() if wanted.pattern and path.is_file()}
        if self.files is not None:
            files = {name: path for name, path in self.files.items() if metrics.reader_for(name, wanted)}
            read, paths = partial(metrics.of_files, files, wanted, logs), list(files.values())
        elif self.tarball:
            read, paths = partial(metrics.of_tarball, self.tarball, wanted, logs, self.killed), [self.tarball]
        else:
            return Metrics.of()
        return cached(read, [*paths, *logs.values()], self.cache, wanted) if self.cache else read()

    def key(self, names: Iterable[str]) -> Key:
        """Return the run's values of the named parameters."""
        return tuple([self.params.get(name) for name in names])


def are_copies(runs: Sequence[Record], shown: Mapping[Record, Curve]) -> bool:
    """Return whether several runs agree in the shown metric, and in all other metrics except timings."""
    if len(runs) < 2 or not all(run in shown and _agree([shown[runs[0]]], [shown[run]]) for run in runs):
        return False
    first = _repeatable(runs[0])
    return all(_agree(first, _repeatable(run)) for run in runs[1:])


def _repeatable(run: Record) -> list[Curve]:
    """Return the run's curves, without timings and other metrics that vary between identical runs."""
    run_metrics = run.metrics()
    names = {index: source.column or source.file for index, source in enumerate(run_metrics.sources)}
    kept = [index for index in sorted(names, key=names.__getitem__) if not vocabulary.varies_by_itself(names[index])]
    return list(map(run_metrics.curve, kept))


def _agree(first: list[Curve], second: list[Curve]) -> bool:
    """Return whether two lists of curves are equal, apart from rounding errors."""
    return len(first) == len(second) and all(
        len(values) == len(other_values) and np.allclose(values, other_values, rtol=1e-12, atol=0, equal_nan=True)
        for (_, values), (_, other_values) in zip(first, second)
    )


def in_order(key: Key) -> list[tuple[bool, Any]]:
    """Return a sort key for parameter values: numbers by size, then text."""
    return [(False, value) if isinstance(value, (int, float)) else (True, params.show(value)) for value in key]


def group(runs: Iterable[Record], names: Sequence[str]) -> dict[Key, list[Record]]:
    """Group runs by their values of the named parameters, in sorted order."""
    groups: dict[Key, list[Record]] = {}
    for run in runs:
        groups.setdefault(run.key(names), []).append(run)
    return {key: groups[key] for key in sorted(groups, key=in_order)}


def varying_within(groups: Iterable[Sequence[Record]], names: Iterable[str]) -> list[str]:
    """Return the named parameters that have several values within at least one group."""
    groups = list(groups)
    return [name for name in names if any(len({run.params.get(name) for run in runs}) > 1 for runs in groups)]


def still_varying(runs: Iterable[Record], same: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return the named parameters that vary among runs that agree in the parameters `same`."""
    return varying_within(group(runs, same).values(), names)


def which(runs: Sequence[Record]) -> str:
    """Name the first run and count the others, as in "run 3 and 4 more"."""
    more = f" and {len(runs) - 1:,} more" if len(runs) > 1 else ""
    return runs[0].name + more
