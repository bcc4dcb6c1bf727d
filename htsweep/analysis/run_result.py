"""One run as analysis sees it, and functions that group runs by their parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from htsweep.analysis.computed_steps import base_setting, read_with_steps
from htsweep.config.analysis_settings import Metric
from htsweep.metrics.cache import MetricCache, RunFiles, fill_caches
from htsweep.metrics.curve import NO_METRICS, Curve, RunMetrics
from htsweep.model import parameters
from htsweep.model.constants import CACHE_FOLDER, ROLE_CHOOSING, SEED_ROLE
from htsweep.model.values import Command
from htsweep.store.batch import Batch
from htsweep.store.merge_ledger import MergeLedger
from htsweep.store.sweep_folder import Store
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.spec import ProgressCurve

GroupKey = tuple[Any, ...]
SWEEP = "sweep"  # the parameter that is added when several sweeps are combined


@dataclass(eq=False)
class RunResult:
    """One run for analysis: its parameters, its state and where to read its metrics."""

    sweep: str
    number: int
    seed: int | None  # None if a run that htsweep did not launch has no known seed
    state: str
    params: parameters.Params
    tarball: str | None = None  # set only if the run is done or included
    cache: MetricCache | None = None  # one for all the runs of its source
    facts: dict[str, Any] = field(default_factory=dict)  # resource use, provenance and similar columns
    files: dict[str, str] | None = None  # name -> path in merged/, if the tarball was deleted
    labels: dict[str, str] = field(default_factory=dict)  # extra columns that are not parameters
    never_pooled: tuple[str, ...] = ()  # runs that differ in these parameters are never averaged together
    tuned_params: Sequence[str] = ()  # for a winner of tuning: the parameters that tuning chose
    metric_setting: Metric = Metric()  # the sweep's `metric` setting
    outside_results: Sequence[str] = ()  # patterns for metric files that it wrote outside results/
    logs: dict[str, str] = field(default_factory=dict)  # "stdout" and "stderr"
    batch: Batch | None = None  # the batch of its current attempt
    stale: Sequence[str] = ()  # the dependencies that have changed since it ran
    version_differences: Sequence[str] = ()  # if it has the parameter `code`: what the versions differ in
    baseline_curve: Curve | None = None  # a baseline has no files, but a curve
    baseline_score: float | None = None  # or a single score
    is_included: bool = False  # unfinished, but shown because of --include
    killed: bool = False  # ended by a signal, so its last row may be incomplete
    reported_curves: list[ProgressCurve] | None = None  # from its progress report, if its files are not copied back yet
    is_sequential: bool = False  # its sweep added seeds until a sequential test decided
    search_score: str = ""  # the kind of score that its sweep's search used, if the user set one
    select_by: Metric = Metric()  # the sweep's `select_by` setting
    tuned_by: Metric = Metric()  # the metric that tuning used; it selects if `select_by` is not set
    decided_by: Metric = Metric()  # the metric of its search's decisions so far, which stays the default
    repeats: Sequence[str] | None = None  # the sweep's `repeats` setting
    off_by_default: Sequence[str] = ()  # switches for which the user confirmed that no flag means false
    command: Command | None = None
    winning_score: tuple[str, bool] | None = None  # if it won tuning: the score's name, and whether lower is better
    is_placeholder: bool = False  # stands for an evaluation that never ran because its training failed
    cache_key: str = ""  # its name in the cache, if its number may change: the absolute path of its folder or file

    @property
    def is_baseline(self) -> bool:
        return self.baseline_curve is not None or self.baseline_score is not None

    @property
    def name(self) -> str:
        if self.is_placeholder:
            return f"run {self.labels['training_run']}"
        if not self.command and "path" in self.labels:
            return f"run {self.labels['path']}"
        return f"run {self.number} of {self.sweep}" if SWEEP in self.params else f"run {self.number}"

    @property
    def done(self) -> bool:
        return self.state == "done"

    @property
    def role(self) -> str:
        """The seed's role in tuning. In a sweep that was not tuned, every seed is a choosing seed."""
        return self.params.get(SEED_ROLE, ROLE_CHOOSING)

    def locate_files(self, ledger: MergeLedger, only_merged: bool, cache: MetricCache) -> None:
        """Set the paths of the run's logs, tarball and merged files, and its sweep's cache."""
        store = ledger.store
        self.logs, self.tarball, self.cache = store.log_files(self.number), store.tarball(self.number), cache
        self.files = ledger.existing_files(self.number, copies=False) if only_merged else None

    @property
    def _metric_files(self) -> RunFiles | None:
        if self.reported_curves is not None or (self.files is None and not self.tarball):
            return None
        return RunFiles(self.cache_key or str(self.number), self.tarball, self.files, self.logs, self.killed)

    def read_metrics(self, setting: Metric | None = None) -> RunMetrics:
        """Read the run's metrics, from the cache if possible. For many runs, call `preload_metrics` first."""
        return read_with_steps(self._read_logged, setting or self.metric_setting, self.params, self.name)

    def _read_logged(self, setting: Metric) -> RunMetrics:
        if files := self._metric_files:
            return self.cache.reader(setting).read(files) if self.cache else files.read(setting)
        if self.reported_curves is None:
            return NO_METRICS
        from htsweep.metrics import load

        return load.load_progress_report(self.reported_curves, setting)

    @property
    def is_cached(self) -> bool:
        if not (self.cache and (files := self._metric_files)):
            return False
        return bool(self.cache.reader(base_setting(self.metric_setting, self.params)).find(files))

    def key(self, names: Iterable[str]) -> GroupKey:
        return tuple([self.params.get(name) for name in names])


def sweep_cache(store: Store) -> MetricCache:
    return MetricCache(store.folder / CACHE_FOLDER / "metrics")


def preload_metrics(runs: Iterable[RunResult], setting: Metric | None = None, seconds: float = math.inf) -> None:
    """Read the runs that are not cached yet, so that `read_metrics` is quick for each of them.

    Many runs are read on several cores, with a progress bar. With `seconds`, one core reads for about that long.
    """
    located = ((run.cache, run._metric_files, base_setting(setting or run.metric_setting, run.params)) for run in runs)
    fill_caches([(cache, files, metric) for cache, files, metric in located if cache and files], seconds)


def are_identical(runs: Sequence[RunResult], shown: Mapping[RunResult, Curve]) -> bool:
    """Return whether several runs agree in the shown metric, and in all other metrics except timings."""
    if len(runs) < 2 or not all(run in shown and _curves_agree([shown[runs[0]]], [shown[run]]) for run in runs):
        return False
    first = _deterministic_curves(runs[0])
    return all(_curves_agree(first, _deterministic_curves(run)) for run in runs[1:])


def _deterministic_curves(run: RunResult) -> list[Curve]:
    """Return the run's curves, without timings and other metrics that vary between identical runs."""
    run_metrics = run.read_metrics()
    names = {index: source.column or source.file for index, source in enumerate(run_metrics.sources)}
    indexes = sorted(names, key=names.__getitem__)
    return [run_metrics.curve(index) for index in indexes if not name_heuristics.varies_between_copies(names[index])]


def _curves_agree(first: list[Curve], second: list[Curve]) -> bool:
    """Return whether two lists of curves are equal, apart from rounding errors."""
    return len(first) == len(second) and all(
        len(values) == len(other_values) and np.allclose(values, other_values, rtol=1e-12, atol=0, equal_nan=True)
        for (_, values), (_, other_values) in zip(first, second)
    )


def value_sort_key(key: GroupKey) -> list[tuple[bool, Any]]:
    """Return a sort key for parameter values: numbers by size, then text."""
    return [(False, item) if isinstance(item, (int, float)) else (True, parameters.format_value(item)) for item in key]


def group_by(runs: Iterable[RunResult], names: Sequence[str]) -> dict[GroupKey, list[RunResult]]:
    """Group runs by their values of the named parameters, in sorted order."""
    groups: dict[GroupKey, list[RunResult]] = {}
    for run in runs:
        groups.setdefault(run.key(names), []).append(run)
    return {key: groups[key] for key in sorted(groups, key=value_sort_key)}


def varying_within(groups: Iterable[Sequence[RunResult]], names: Iterable[str]) -> list[str]:
    """Return the named parameters that have several values within at least one group."""
    groups = list(groups)
    return [name for name in names if any(len({run.params.get(name) for run in runs}) > 1 for runs in groups)]


def still_varying(runs: Iterable[RunResult], same: Sequence[str], names: Iterable[str]) -> list[str]:
    """Return the named parameters that vary among runs that agree in the parameters `same`."""
    return varying_within(group_by(runs, same).values(), names)


def describe_runs(runs: Sequence[RunResult]) -> str:
    """Name the first run and count the others, as in "run 3 and 4 more"."""
    more = f" and {len(runs) - 1:,} more" if len(runs) > 1 else ""
    return runs[0].name + more
