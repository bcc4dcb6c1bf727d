"""List the metrics that a set of runs has, and choose the one to analyse."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from htsweep.analysis.run_result import RunResult, describe_runs
from htsweep.config.analysis_settings import Metric
from htsweep.metrics import naming
from htsweep.metrics.curve import ROW, Array, CurveSource, values_agree
from htsweep.model.errors import HtsweepError, suggest
from htsweep.util.console import progress_bar
from htsweep.worker import file_patterns
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.name_heuristics import may_be_score, name_matches, split_words


class RunCurve(NamedTuple):
    """One run's curve of a metric."""

    source: CurveSource
    index: int  # type: ignore[assignment]  # among the run's curves


class MetricTie(HtsweepError):
    """No metric was named, and several are equally likely to be the main one."""

    def __init__(self, title: str, names: list[str]) -> None:
        hint = f"pass -m {names[0]}, or put this line in htsweep.yaml or the sweep's file: metric: {names[0]}"
        super().__init__(f"which is the main metric of {title}: {', '.join(names)}?", hint)
        self.names = names


class MetricCatalogue:
    """The metrics of runs that share one `metric` setting."""

    def __init__(self, title: str, runs: Sequence[RunResult], setting: Metric) -> None:
        self.title, self.setting = title, setting
        self.sweep_count = len({run.sweep for run in runs})
        sources: dict[RunResult, list[CurveSource]] = {}
        interned: dict[Any, Any] = {}  # keeps one copy of values that many runs share
        skipped: dict[str, list[RunResult]] = defaultdict(list)
        for run in progress_bar(runs, description="reading results"):
            loaded = run.read_metrics(setting)
            run_sources = [interned.setdefault(source, source) for source in loaded.sources]
            sources[run] = interned.setdefault(tuple(run_sources), run_sources)
            for reason in dict.fromkeys(loaded.skipped):
                skipped[re.sub(r"^[^:]*/", "", reason)].append(run)
        self.skipped = [f"{describe_runs(affected)}: {reason}" for reason, affected in skipped.items()]
        self.metrics = dict(sorted(_index_by_name(sources).items(), key=lambda item: -len(item[1])))

    def source(self, name: str) -> CurveSource:
        """Return a metric's source in the first run that has it."""
        return next(iter(self.metrics[name].values())).source

    def direction(self, name: str) -> name_heuristics.Direction:
        if self.setting.goal and self.setting.name and not self.error and name == self.chosen:
            return name_heuristics.Direction(self.setting.goal == "min", sure=True)
        return name_heuristics.guess_direction(name_heuristics.descriptive_name(*self.source(name)[:2]))

    @property
    def chosen_curves(self) -> dict[RunResult, RunCurve]:
        """Each run's curve of the chosen metric, where it is in the user's file and over the user's step."""
        by_run = self.metrics[self.chosen]
        return {run: curve for run, curve in by_run.items() if curve.source.in_file and curve.source.over_step}

    @property
    def chosen_sources(self) -> set[CurveSource]:
        return {curve.source for curve in self.chosen_curves.values()}

    def find_in_runs(self, others: Sequence[RunResult]) -> dict[RunResult, RunCurve]:
        """Find the chosen metric in other runs, where it may have another name."""
        by_run = self.chosen_curves
        if not by_run or by_run.keys() >= set(others):
            return {run: by_run[run] for run in others if run in by_run}
        sample = next(iter(by_run))
        together = MetricCatalogue(self.title, list(dict.fromkeys([sample, *others])), self.setting).metrics.values()
        matching = next(runs for runs in together if runs.get(sample) == by_run[sample])
        axes = {curve.source.axis for curve in by_run.values()}
        found = {run: matching[run] for run in others if run in matching}
        return {run: curve for run, curve in found.items() if _matches_sample(curve, by_run[sample], axes)}

    @cached_property
    def error(self) -> HtsweepError | None:
        try:
            self.source(self.chosen)
        except HtsweepError as error:
            return error
        return None

    @cached_property
    def chosen(self) -> str:
        """The name of the one metric to analyse. Raises `MetricTie` if several are equally likely."""
        if self.candidates[1:]:
            raise MetricTie(self.title, self.candidates)
        return self.candidates[0]

    @cached_property
    def candidates(self) -> list[str]:
        """The metric that the user named, or else the default ones: several on a tie."""
        if not (self.metrics or self.setting.pattern):
            hint = "docs/metrics.md lists the files that are read; `metric:` in htsweep.yaml can read what a run prints"
            if self.setting.name:
                hint += ", but a pattern reads only the metric that it names"
            raise HtsweepError("; ".join([f"no metrics were found in {self.title}", *self.skipped[:2]]), hint)
        in_file = [name for name in self.metrics if any(curve.source.in_file for curve in self.metrics[name].values())]
        if not in_file:
            raise self._empty_file_error()
        candidates = self.match_name(self.setting.name, in_file) if self.setting.name else in_file
        if not candidates:
            problem = "; ".join([f"there is no metric {self.setting.name!r} in {self.title}", *self.skipped[:2]])
            raise self._make_error(problem, suggest(self.setting.name, in_file))
        with_step = self._filter_by_step(candidates)
        chosen = self._choose_default(with_step)
        if self.setting.name and self._drop_copies(chosen, with_step):
            hint = f"choose from: {', '.join(with_step)}"
            raise self._make_error(f"there are several metrics {self.setting.name!r}", hint)
        if self.setting.name:
            return [chosen]
        most_runs = max(len(self.metrics[name]) for name in with_step)
        tied = [name for name in with_step if self._rank(name, most_runs) == self._rank(chosen, most_runs)]
        return [chosen, *self._drop_copies(chosen, tied)]

    @cached_property
    def selection_metric(self) -> Metric | None:
        """The metric for selecting configurations and steps. It is a test metric only if the user named it."""
        if self.setting.name or self.setting.file or not self._is_test(self.chosen):
            return self.setting
        held_out = [name for name in self.metrics if self.source(name).role == "evaluation" and not self._is_test(name)]
        scores = [name for name in held_out if may_be_score(self._rank(name, len(self.metrics[self.chosen])))]
        return replace(self.setting, name=self._choose_default(scores), goal="") if scores else None

    @cached_property
    def _shared_depth(self) -> int:
        """The number of leading folders that the paths of all logs share."""
        return len(naming.common_prefix([self.source(name).file.split("/")[:-1] for name in self.metrics]))

    def _is_test(self, name: str) -> bool:
        """Return whether a metric is of the test set. A folder that holds all logs is ignored, even `test`."""
        source = self.source(name)
        path = "/".join([*source.file.split("/")[self._shared_depth :], name])
        return source.role == "evaluation" and name_heuristics.is_test_set(path)

    def _filter_by_step(self, candidates: list[str]) -> list[str]:
        """Keep the candidates that have the user's step. The step may select a file, but never another column."""
        if not self.setting.step:
            return candidates
        default = self._choose_default(candidates)
        if not self.setting.name:
            column = self.source(default).column
            similar = (default, *self._find_similar(default))
            candidates = [name for name in similar if name in candidates and self.source(name).column == column]
        if not (with_step := list(filter(self._has_user_step, candidates))):
            raise self._missing_step_error(default)
        return with_step

    def _has_user_step(self, name: str) -> bool:
        return any(curve.source.over_step for curve in self.metrics[name].values())

    def _make_error(self, problem: str, hint: str) -> HtsweepError:
        return HtsweepError(self.setting.place + problem, hint)

    def _empty_file_error(self) -> HtsweepError:
        if self.setting.pattern:
            problem = f"the pattern finds no number in the {self.setting.file or 'stdout or stderr'} of any run"
            hint = "try it on a line of `htsweep logs`; in YAML, put it in single quotes"
        else:
            problem = f"no run of {self.title} has metrics in a file like {self.setting.file!r}"
            hint = suggest(self.setting.file, {self.source(name).file for name in self.metrics})
        return self._make_error("; ".join([problem, *self.skipped[:2]]), hint)

    def _missing_step_error(self, name: str) -> HtsweepError:
        source, step = self.source(name), self.setting.step
        problem = f"{source.file} has no column {step!r} that rises like a step, beside {source.column}"
        if others := list(filter(self._has_user_step, self.metrics)):
            hint = f"{name} is logged by {source.axis}; -m {self._choose_default(others)} is logged by {step}"
            return self._make_error(problem, hint)
        beside = {self.source(other).column for other in self.metrics if self.source(other).file == source.file}
        return self._make_error(problem, suggest(step, {source.axis, ROW, *beside} - {step, source.column}))

    def match_name(self, typed: str, names: Collection[str]) -> list[str]:
        """Return the names that match `typed`: exactly, by column, by ending, or with words of the file's path."""

        def by_path(name: str) -> bool:
            source = self.source(name)
            column = source.column or name_heuristics.file_stem(source.file)
            prefix_words = set(split_words(typed[: -len(column)]))
            return name_matches(typed, column) and prefix_words <= set(split_words(source.file))

        if typed in names:
            return [typed]
        by_column = [name for name in names if self.source(name).column == typed]
        by_ending = [name for name in names if name_matches(name, typed)]
        return by_column if len(by_column) == 1 else by_ending or by_column or list(filter(by_path, names))

    def _choose_default(self, names: list[str]) -> str:
        """Return the best-ranked metric. Of tied ones that differ only in a number, return the highest."""
        most_runs = max(len(self.metrics[name]) for name in names)
        ranks = {name: self._rank(name, most_runs) for name in names}
        # A file that a run downloaded must not outrank a score that it wrote to results/.
        in_results = [name for name in names if may_be_score(ranks[name]) and not self._is_outside_results(name)]
        if in_results and any(map(self._is_outside_results, names)):
            ranks = {name: ranks[name] for name in in_results}
        best = min(ranks, key=ranks.__getitem__)
        tied = [name for name in self._find_similar(best) if ranks.get(name) == ranks[best] and "[" not in name]
        numbered = [name for name in tied if _strip_digits(name) == _strip_digits(best)]
        return max([best, *numbered], key=naming.natural_sort_key)

    def _is_outside_results(self, name: str) -> bool:
        run, curve = next(iter(self.metrics[name].items()))
        return bool(file_patterns.match_patterns([f"./{top}" for top in run.outside_results], curve.source.file))

    def _rank(self, name: str, most_runs: int) -> name_heuristics.MetricRank:
        by_run, source = self.metrics[name], self.source(name)
        rank = name_heuristics.rank_metric(name, source.file, source.column, source.role, source.axis, source.single)
        sweeps = len({run.sweep for run in by_run})
        return rank._replace(sweeps_without_it=self.sweep_count - sweeps, is_rare=2 * len(by_run) < most_runs)

    @cached_property
    def alternatives(self) -> list[str]:
        """The other metrics that the user could have meant, and that have different values."""
        setting, chosen = self.setting, self.chosen
        if setting.file or setting.pattern:
            return []
        if setting.name:
            named = [name for name in self._with_same_role(chosen) if name_matches(name, setting.name)]
            return self._drop_copies(chosen, named)
        return self._drop_copies(chosen, self._find_similar(chosen))

    def _drop_copies(self, name: str, others: list[str]) -> list[str]:
        """Return those of `others` that are not copies of a metric.

        A copy has the same role, and the same values or the same last value in every run that has both.
        """
        by_run = self.metrics[name]
        candidates = set(others).intersection(self._with_same_role(name))
        copies = {other for other in candidates if not by_run.keys().isdisjoint(self.metrics[other])}
        for run in by_run:
            if in_run := [other for other in copies if run in self.metrics[other]]:
                values, *other_values = self._values(run, [name, *in_run])
                copies -= {other for other, copy in zip(in_run, other_values) if not _is_copy(copy, values)}
        return [other for other in others if other != name and other not in copies]

    def _values(self, run: RunResult, names: list[str]) -> list[Array]:
        metrics = run.read_metrics(self.setting)
        return [metrics.curve(self.metrics[name][run].index)[1] for name in names]

    def _with_same_role(self, name: str) -> list[str]:
        role = self.source(name).role
        others = [other for other in self.metrics if other != name and "=" not in other]
        return [other for other in others if self.source(other).role == role]

    def _find_similar(self, name: str) -> list[str]:
        """Return the other metrics with the same role and column name, as in another file, list or fold."""

        def column(metric: str) -> str:
            return name_heuristics.NUMBERED_PART.sub("[]", self.source(metric).column)

        own_column = column(name)
        others = self._with_same_role(name) if own_column else []
        return [other for other in others if names_agree(column(other), own_column)]


def names_agree(first: str, second: str) -> bool:
    """Return whether either name is the other or its last parts, as with `step` and `train/step`."""
    return name_matches(first, second) or name_matches(second, first)


def _matches_sample(curve: RunCurve, sample: RunCurve, axes: Collection[str]) -> bool:
    """Return whether a curve has the sample's role and one of these axes.

    A run that has just started may have the column only in its training log, or over another step.
    """
    has_axis = any(names_agree(curve.source.axis, axis) for axis in axes)
    return has_axis and (curve.source.role == "evaluation") == (sample.source.role == "evaluation")


def _is_copy(copy: Array, values: Array) -> bool:
    return values_agree(copy, values) or values_agree(copy, values[-1:])


def _strip_digits(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _index_by_name(sources: dict[RunResult, list[CurveSource]]) -> dict[str, dict[RunResult, RunCurve]]:
    """Name the curves of all runs, and return each metric's curve in each run.

    Runs with equal sources share one list, so each distinct list is named only once.
    """
    distinct = {id(run_sources): run_sources for run_sources in sources.values()}  # by id, as hashing is slow
    columns: dict[int, dict[str, list[int]]] = {key: defaultdict(list) for key in distinct}
    layouts: dict[str, Counter[naming.Files]] = defaultdict(Counter)
    for key, run_sources in distinct.items():
        for index, source in enumerate(run_sources):
            columns[key][source.column].append(index)
        for column, indexes in columns[key].items():
            layouts[column][tuple(run_sources[index].file for index in indexes)] += 1
    names = {column: naming.name_metrics(column, files) for column, files in layouts.items()}
    named: dict[int, dict[str, RunCurve]] = {key: {} for key in distinct}
    for key, run_sources in distinct.items():
        for column, indexes in columns.pop(key).items():
            for name, index in zip(names[column][tuple(run_sources[index].file for index in indexes)], indexes):
                while name in named[key]:  # eval/return may be both a column and the return in eval.csv
                    name = f"{run_sources[index].file}/{name}"
                named[key][name] = RunCurve(run_sources[index], index)
    metrics: dict[str, dict[RunResult, RunCurve]] = defaultdict(dict)
    for run, run_sources in sources.items():
        for name, curve in named[id(run_sources)].items():
            metrics[name][run] = curve
    return metrics
