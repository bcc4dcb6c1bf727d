"""Aggregate each method's scores over the tasks that all methods have."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from htsweep.analysis import methods_and_tasks, notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import SWEEP, GroupKey, RunResult, group_by, varying_within
from htsweep.analysis.stats import estimates, samples
from htsweep.analysis.stats.estimates import Estimate, Sample
from htsweep.model.errors import HtsweepError
from htsweep.model.units import plural

# As Agarwal et al. (2021) define them.
AGGREGATES: dict[str, estimates.Statistic] = {
    "median": estimates.median_of_means,
    "iqm": estimates.iqm,
    "mean": estimates.mean,
    "optimality_gap": estimates.optimality_gap,
}
AGGREGATE_TITLES = {"median": "Median", "iqm": "IQM", "mean": "Mean", "optimality_gap": "Optimality gap"}


@dataclass
class TaskSuite:
    """The methods of a dataset, restricted to the tasks that they all have."""

    data: Dataset
    method_params: list[str]  # the parameters that define a method
    runs: dict[GroupKey, list[RunResult]]  # each method's scored or failed runs on the common tasks
    common_tasks: set[GroupKey]
    omitted_tasks: list[str]  # a description of each task that is left out

    @classmethod
    def from_dataset(cls, data: Dataset, typed: Sequence[str] = ()) -> TaskSuite:
        """Build the suite of a dataset. `typed` has the method parameters, if the user gave any."""
        names = methods_and_tasks.choose_method_params(data, typed, data.task_params)
        scores = data.penalized_scores()
        scored = data.group_for_display(scores, names)
        if not scored:
            raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "see `htsweep table --runs`")
        common, lacking = set(), []
        for task, runs in data.group_for_display(data.runs, data.task_params).items():
            present = group_by(filter(scores.__contains__, runs), names)
            if absent := [data.format_title(names, key) for key in scored if key not in present]:
                label = data.display_names.join_labels(data.task_params, task)
                lacking.append(f"{label} (no score of {notes.short_list(absent)})")
            else:
                common.add(task)
        if not common:
            hint = "choose methods with -w, or say what a method is with --group PARAM (in a plot, --line)"
            raise HtsweepError(f"no task has a score of every method: {notes.short_list(lacking)}", hint)
        kept = {key: [run for run in runs if run.key(data.task_params) in common] for key, runs in scored.items()}
        return cls(data, names, kept, common, lacking)

    @cached_property
    def runs_by_task(self) -> dict[GroupKey, list[list[RunResult]]]:
        """Each method's runs, task by task. The tasks are in the same order for all methods."""
        return {key: list(group_by(runs, self.data.task_params).values()) for key, runs in self.runs.items()}

    @cached_property
    def scores(self) -> dict[GroupKey, list[Sample]]:
        """Each method's scores, task by task. A failed run has its task's worst score."""
        scores = self.data.penalized_scores()
        return {
            key: [samples.make_sample(self.data, runs, scores) for runs in tasks]
            for key, tasks in self.runs_by_task.items()
        }

    def estimate(self, method: GroupKey, aggregate: str) -> Estimate:
        """Return one aggregate of a method. It has no interval if all the method's runs failed."""
        result = estimates.estimate(self.scores[method], AGGREGATES[aggregate])
        return Estimate(result.value, math.nan, math.nan) if self.data.failed.issuperset(self.runs[method]) else result

    @property
    def aggregates(self) -> list[str]:
        """The aggregates to show. The optimality gap needs normalised scores."""
        return [name for name in AGGREGATES if name != "optimality_gap" or self.data.scale]

    @property
    def interval_kind(self) -> str:
        if self.task_count > 1:
            return "95% stratified bootstrap intervals"
        return "95% t and bootstrap intervals" if self.pooled_params or self.data.scale else "95% t intervals"

    @property
    def task_count(self) -> int:
        return len(next(iter(self.scores.values())))

    @cached_property
    def exact_baselines(self) -> list[GroupKey]:
        """The baselines that have a single score for each task."""
        return [key for key, runs in self.runs.items() if runs[0].is_baseline and len(runs) == self.task_count]

    @cached_property
    def pooled_params(self) -> list[str]:
        """The parameters that vary among one method's runs on one task."""
        return varying_within((runs for tasks in self.runs_by_task.values() for runs in tasks), self.data.varying)

    @property
    def size_text(self) -> str:
        """Text such as "3 tasks with 5 seeds each"."""
        measured = [tasks for key, tasks in self.runs_by_task.items() if key not in self.exact_baselines]
        counts = [len(runs) for tasks in measured for runs in tasks]
        unit = "run" if self.pooled_params or self.data.repeats else "seed"
        return f"{plural(self.task_count, 'task')} with {notes.format_seed_range(counts, unit)} each"

    @cached_property
    def has_single_runs(self) -> bool:
        return all(len(runs) == 1 for tasks in self.runs_by_task.values() for runs in tasks)

    @property
    def method_text(self) -> str:
        """The size, and the kind of intervals if there are any."""
        return self.size_text if self.has_single_runs else f"{self.size_text}, with {self.interval_kind}"

    def omitted_task_notes(self) -> Iterator[str]:
        if self.omitted_tasks:
            yield f"left out for all methods: {notes.short_list(self.omitted_tasks)}"

    def collect_notes(self, on_one_scale: bool = True) -> Iterator[str]:
        """Yield the notes on the suite. `on_one_scale` is true if the output adds up scores of different tasks."""
        data = self.data
        yield from self.omitted_task_notes()
        if data.task_option is None and not data.task_params:
            yield "no parameter is named like a task; name the task with --task"
        if on_one_scale and not data.scale and self.task_count > 1:
            yield "the scores are not normalised, so tasks with large ones weigh most; see --normalize"
        if self.pooled_params:
            yield f"pooled over {', '.join(self.pooled_params)}"
        is_named = any(methods_and_tasks.is_method_name(data, name) for name in self.method_params)
        if not is_named and varying_within(self.runs.values(), [SWEEP]):
            yield "the sweeps are treated as parts of one experiment, each with its own tasks"
        if self.exact_baselines:
            yield f"{self._list_methods(self.exact_baselines)}: one number for each task, counted as one run"
        yield from self._sample_size_notes()

    def _sample_size_notes(self) -> Iterator[str]:
        sizes = {
            key: [len(stratum.values) for task in tasks for stratum in task if not stratum.exact]
            for key, tasks in self.scores.items()
        }
        if not self.has_single_runs and (thin := [key for key, counts in sizes.items() if 1 in counts]):
            yield f"{self._list_methods(thin)}: no interval, since a configuration has a single seed on a task"
        if any(0 < sum(counts) - len(counts) < estimates.ENOUGH_SEEDS - 1 for counts in sizes.values()):
            yield notes.FEW_SEEDS_NOTE

    def _list_methods(self, keys: list[GroupKey]) -> str:
        return notes.short_list(list(map(self.format_title, keys)))

    def format_title(self, method: GroupKey) -> str:
        return self.data.format_title(self.method_params, method) if self.method_params else self.data.title

    def title_with_survivors(self, method: GroupKey) -> str:
        return notes.add_survivors(self.format_title(method), self.data, self.runs[method])
