"""Methods on the tasks that they all have, which is what a number over tasks must rest on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from htsweep.errors import HtsweepError
from htsweep.results import methods, notes, statistics
from htsweep.results.curves import Array
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Key, Record, group, varying_within
from htsweep.units import plural

# As Agarwal et al. (2021) define them. Each stratum is a task.
AGGREGATES: dict[str, statistics.Statistic] = {
    "median": statistics.median_of_means,
    "iqm": statistics.iqm,
    "mean": statistics.mean,
    "optimality_gap": statistics.optimality_gap,
}
TITLES = {"median": "Median", "iqm": "IQM", "mean": "Mean", "optimality_gap": "Optimality gap"}


@dataclass
class Suite:
    data: Dataset
    names: list[str]  # of the parameters that make a method
    runs: dict[Key, list[Record]]  # of each method, on the common tasks
    common: set[Key]
    lacking: list[str]  # a phrase for each other task

    @classmethod
    def of(cls, data: Dataset, typed: Sequence[str] = ()) -> Suite:
        """`typed` names the parameters that make a method, if the user does."""
        names = methods.chosen(data, typed, data.tasks)
        scored = data.grouped(data.scores, names)
        if not scored:
            raise HtsweepError(f"no run of {data.title} has a {data.score_name}", "see `htsweep table --runs`")
        common, lacking = set(), []
        for task, records in data.grouped(data.records, data.tasks).items():
            present = group(filter(data.scores.__contains__, records), names)
            if absent := [data.wording.words(names, key) for key in scored if key not in present]:
                lacking.append(f"{data.wording.words(data.tasks, task)} (no score of {notes.listing(absent)})")
            else:
                common.add(task)
        if not common:
            hint = "choose methods with -w, or say what a method is with --group PARAM (in a plot, --line)"
            raise HtsweepError(f"no task has a score of every method: {notes.listing(lacking)}", hint)
        runs = {key: [one for one in records if one.key(data.tasks) in common] for key, records in scored.items()}
        return cls(data, names, runs, common, lacking)

    @cached_property
    def scores(self) -> dict[Key, list[Array]]:
        """Each method's, task by task."""
        return {key: self.data.strata(records, self.data.tasks) for key, records in self.runs.items()}

    @property
    def aggregates(self) -> list[str]:
        """A gap to 1 means nothing where lower is better."""
        return [name for name in AGGREGATES if not (name == "optimality_gap" and self.data.lower)]

    @property
    def tasks(self) -> int:
        return len(next(iter(self.scores.values())))

    @property
    def extent(self) -> str:
        own = [strata for key, strata in self.scores.items() if not self._is_one_number(key)]
        return f"{plural(self.tasks, 'task')} with {notes.seeds(len(one) for strata in own for one in strata)} each"

    def _is_one_number(self, method: Key) -> bool:
        is_published = all(record.published is not None for record in self.runs[method])
        return is_published and max(map(len, self.scores[method])) == 1

    def notes(self, on_one_scale: bool = True) -> Iterator[str]:
        """`on_one_scale` says that what is shown adds up scores of different tasks."""
        data = self.data
        if self.lacking:
            yield f"left out for all methods: {notes.listing(self.lacking)}"
        if data.task_names is None and not data.tasks:
            yield "no parameter is named like a task; --task says which is"
        if on_one_scale and not data.scale and self.tasks > 1:
            yield "the scores are not normalised, so tasks with large ones weigh most; see --normalize"
        by_task = [runs for records in self.runs.values() for runs in group(records, data.tasks).values()]
        if pooled := varying_within(by_task, data.varying):
            yield f"pooled over {', '.join(pooled)}"
        if plain := [data.wording.words(self.names, key) for key in self.runs if self._is_one_number(key)]:
            yield f"{notes.listing(plain)}: one number for each task, and so no interval, and an IQM of those numbers"
        own = [strata for key, strata in self.scores.items() if not self._is_one_number(key)]
        if any(sum(len(one) - 1 for one in strata) < statistics.ENOUGH_SEEDS - 1 for strata in own):
            yield notes.FEW_SEEDS
