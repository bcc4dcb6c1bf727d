"""Aggregate each method's scores over the tasks that all methods have."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from htsweep.errors import HtsweepError
from htsweep.results import methods, notes, samples, statistics
from htsweep.results.dataset import Dataset
from htsweep.results.runs import SWEEP, Key, Record, group, varying_within
from htsweep.results.statistics import Estimate, Sample
from htsweep.units import plural

# As Agarwal et al. (2021) define them.
AGGREGATES: dict[str, statistics.Statistic] = {
    "median": statistics.median_of_means,
    "iqm": statistics.iqm,
    "mean": statistics.mean,
    "optimality_gap": statistics.optimality_gap,
}
TITLES = {"median": "Median", "iqm": "IQM", "mean": "Mean", "optimality_gap": "Optimality gap"}


@dataclass
class Suite:
    """The methods of a dataset, restricted to the tasks that they all have."""

    data: Dataset
    names: list[str]  # the parameters that define a method
    runs: dict[Key, list[Record]]  # each method's scored or failed runs on the common tasks
    common: set[Key]
    lacking: list[str]  # a description of each task that is left out

    @classmethod
    def of(cls, data: Dataset, typed: Sequence[str] = ()) -> Suite:
        """Build the suite of a dataset. `typed` has the method parameters, if the user gave any."""
        names = methods.chosen(data, typed, data.tasks)
        scores = data.penalized()
        scored = data.grouped(scores, names)
        if not scored:
            raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "see `htsweep table --runs`")
        common, lacking = set(), []
        for task, runs in data.grouped(data.records, data.tasks).items():
            present = group(filter(scores.__contains__, runs), names)
            if absent := [data.called(names, key) for key in scored if key not in present]:
                lacking.append(f"{data.wording.words(data.tasks, task)} (no score of {notes.listing(absent)})")
            else:
                common.add(task)
        if not common:
            hint = "choose methods with -w, or say what a method is with --group PARAM (in a plot, --line)"
            raise HtsweepError(f"no task has a score of every method: {notes.listing(lacking)}", hint)
        common_runs = {key: [run for run in runs if run.key(data.tasks) in common] for key, runs in scored.items()}
        return cls(data, names, common_runs, common, lacking)

    @cached_property
    def runs_by_task(self) -> dict[Key, list[list[Record]]]:
        """Each method's runs, task by task. The tasks are in the same order for all methods."""
        return {key: list(group(runs, self.data.tasks).values()) for key, runs in self.runs.items()}

    @cached_property
    def scores(self) -> dict[Key, list[Sample]]:
        """Each method's scores, task by task. A failed run has its task's worst score."""
        scores = self.data.penalized()
        return {
            key: [samples.sample(self.data, runs, scores) for runs in tasks] for key, tasks in self.runs_by_task.items()
        }

    def estimate(self, method: Key, aggregate: str) -> Estimate:
        """Return one aggregate of a method. It has no interval if all the method's runs failed."""
        result = statistics.estimate(self.scores[method], AGGREGATES[aggregate])
        return Estimate(result.value, math.nan, math.nan) if self.data.failed.issuperset(self.runs[method]) else result

    @property
    def aggregates(self) -> list[str]:
        """The aggregates to show. The optimality gap needs normalised scores."""
        return [name for name in AGGREGATES if name != "optimality_gap" or self.data.scale]

    @property
    def intervals(self) -> str:
        """The kind of the intervals, for a caption."""
        if self.tasks > 1:
            return "95% stratified bootstrap intervals"
        return "95% t and bootstrap intervals" if self.pooled or self.data.scale else "95% t intervals"

    @property
    def tasks(self) -> int:
        return len(next(iter(self.scores.values())))

    @cached_property
    def exact(self) -> list[Key]:
        """The baselines that have a single score for each task."""
        return [key for key, runs in self.runs.items() if runs[0].published and len(runs) == self.tasks]

    @cached_property
    def pooled(self) -> list[str]:
        """The parameters that vary among one method's runs on one task."""
        return varying_within((runs for tasks in self.runs_by_task.values() for runs in tasks), self.data.varying)

    @property
    def extent(self) -> str:
        """Text such as "3 tasks with 5 seeds each"."""
        counts = [len(runs) for key, tasks in self.runs_by_task.items() if key not in self.exact for runs in tasks]
        unit = "run" if self.pooled or self.data.repeats else "seed"
        return f"{plural(self.tasks, 'task')} with {notes.seeds(counts, unit)} each"

    def left_out(self) -> Iterator[str]:
        if self.lacking:
            yield f"left out for all methods: {notes.listing(self.lacking)}"

    def notes(self, on_one_scale: bool = True) -> Iterator[str]:
        """Yield the notes on the suite. `on_one_scale` is true if the output adds up scores of different tasks."""
        data = self.data
        yield from self.left_out()
        if data.task_names is None and not data.tasks:
            yield "no parameter is named like a task; name the task with --task"
        if on_one_scale and not data.scale and self.tasks > 1:
            yield "the scores are not normalised, so tasks with large ones weigh most; see --normalize"
        if self.pooled:
            yield f"pooled over {', '.join(self.pooled)}"
        is_named = any(methods.is_a_name(data, name) for name in self.names)
        if not is_named and varying_within(self.runs.values(), [SWEEP]):
            yield "the sweeps are treated as parts of one experiment, each with its own tasks"
        if self.exact:
            yield f"{self._listing(self.exact)}: one number for each task, counted as one run"
        sizes = {
            key: [len(stratum.values) for task in tasks for stratum in task if not stratum.exact]
            for key, tasks in self.scores.items()
        }
        if thin := [key for key, counts in sizes.items() if 1 in counts]:
            yield f"{self._listing(thin)}: no interval, since a configuration has a single seed on a task"
        if any(0 < sum(counts) - len(counts) < statistics.ENOUGH_SEEDS - 1 for counts in sizes.values()):
            yield notes.FEW_SEEDS

    def _listing(self, keys: list[Key]) -> str:
        return notes.listing(list(map(self.called, keys)))

    def called(self, method: Key) -> str:
        return self.data.called(self.names, method) if self.names else self.data.title

    def with_survivors(self, method: Key) -> str:
        return notes.with_survivors(self.called(method), self.data, self.runs[method])
