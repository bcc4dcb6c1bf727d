"""List the metrics that a set of runs has, and choose the one to analyse."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from htsweep.analysis.run_result import RunResult, describe_runs, preload_metrics
from htsweep.config.analysis_settings import Metric
from htsweep.metrics import naming
from htsweep.metrics.curve import ROW, CurveSource
from htsweep.model.errors import HtsweepError, suggest
from htsweep.worker import file_patterns
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.name_heuristics import HELD_OUT, TEST, VALIDATION, name_matches, split_words

_COMPARED_RUNS = 20
Layout = tuple[CurveSource, ...]  # the sources of one run, which most runs of a sweep share


class RunCurve(NamedTuple):
    """One run's curve of a metric."""

    source: CurveSource
    index: int  # type: ignore[assignment]  # among the run's curves


class MetricTie(HtsweepError):
    """No metric was named, and several are equally likely to be the main one."""

    def __init__(self, title: str, names: list[str]) -> None:
        super().__init__(f"which is the main metric of {title}: {', '.join(names)}?", "name it with -m")
        self.names = names


class FoundMetrics(NamedTuple):
    """What reading the files of several runs gave."""

    metrics: dict[str, dict[RunResult, RunCurve]]  # those that most runs have come first
    skipped: list[str]  # a message for each file, or part of one, that could not be read
    decided_by: Metric  # the metric by which the runs' search has decided so far, if they share one


def find_metrics(runs: Sequence[RunResult], setting: Metric) -> FoundMetrics:
    layouts: dict[Layout, int] = {}  # numbered, so that each is named only once
    numbers: dict[RunResult, int] = {}
    skipped: dict[str, list[RunResult]] = defaultdict(list)
    preload_metrics(runs, setting)
    for run in runs:
        loaded = run.read_metrics(setting)
        numbers[run] = layouts.setdefault(tuple(loaded.sources), len(layouts))
        for reason in dict.fromkeys(loaded.skipped):
            skipped[re.sub(r"^[^:]*/", "", reason)].append(run)
    named = _name_curves(layouts)
    metrics: dict[str, dict[RunResult, RunCurve]] = defaultdict(dict)
    for run, number in numbers.items():
        for name, curve in named[number].items():
            metrics[name][run] = curve
    searches = {run.decided_by for run in runs}
    return FoundMetrics(
        dict(sorted(metrics.items(), key=lambda item: -len(item[1]))),
        [f"{describe_runs(affected)}: {reason}" for reason, affected in skipped.items()],
        searches.pop() if len(searches) == 1 else Metric(),
    )


class MetricCatalogue:
    """Chooses among the metrics of runs that share one `metric` setting."""

    def __init__(self, title: str, found: FoundMetrics, setting: Metric) -> None:
        self.title, self.setting = title, setting
        self.metrics, self.skipped, self.decided_by = found

    def source(self, name: str) -> CurveSource:
        """Return a metric's source in the first run that has it."""
        return next(iter(self.metrics[name].values())).source

    def direction(self, name: str) -> name_heuristics.Direction:
        if self.setting.goal and self.setting.name and not self.error and name == self.chosen:
            return name_heuristics.Direction(self.setting.goal == "min", sure=True)
        if name in self._decided(self.metrics):
            return name_heuristics.Direction(self.decided_by.goal == "min", sure=True)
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
        together = find_metrics(list(dict.fromkeys([sample, *others])), self.setting).metrics.values()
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
        names = self.match_name(self.setting.name, in_file) if self.setting.name else self._find_defaults(in_file)
        if not names:
            problem = "; ".join([f"there is no metric {self.setting.name!r} in {self.title}", *self.skipped[:2]])
            raise self._make_error(problem, suggest(self.setting.name, in_file))
        names += self._find_validation_twins(names[0], in_file) if self.setting.name else []
        with_step = list(filter(self._has_user_step, names))
        if not with_step:
            raise self._missing_step_error(names[0])
        distinct = self._drop_copies(with_step)
        if with_step != names and not (self.setting.name or distinct[1:]):
            self._require_step_of_tied(self._drop_copies(names), with_step)
        if self.setting.name and distinct[1:]:
            hint = f"choose from: {', '.join(distinct)}"
            raise self._make_error(f"there are several metrics {self.setting.name!r}", hint)
        return distinct

    @cached_property
    def selection_metric(self) -> Metric | None:
        """The metric for selecting configurations and steps. It is a test metric only if the user named it."""
        is_named = self.setting.name or self.setting.file or self._decided([self.chosen])
        if is_named or self.source(self.chosen).role != TEST:
            return self.setting
        held_out = [name for name in self._usual_metrics(list(self.metrics)) if self.source(name).role == VALIDATION]
        names = self._drop_copies(self._find_defaults(held_out)) if held_out else []
        is_clear = len(names) == 1 and self._meaning(names[0]).kind != "bookkeeping"
        return replace(self.setting, name=names[0], goal="") if is_clear else None

    def _find_validation_twins(self, match: str, names: list[str]) -> list[str]:
        """Return the validation metrics that a short name means as much as its match: `loss_val` beside `test/loss`."""
        typed, meaning = self.setting.name, self._meaning(match)
        if typed == match or self.setting.file or name_heuristics.guess_role(typed) or self.source(match).role != TEST:
            return []
        twins = (name for name in names if self.source(name).role == VALIDATION and not name_matches(name, typed))
        return [name for name in twins if meaning.is_plain and self._meaning(name) == meaning]

    def _require_step_of_tied(self, tied: list[str], with_step: list[str]) -> None:
        """Raise if the user's step would settle a tie between different columns."""
        columns = {self.source(name).column for name in with_step}
        if tied[1:] and (lacking := [name for name in tied if self.source(name).column not in columns]):
            raise self._missing_step_error(lacking[0])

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
        problem = f"{source.file} has no column {step!r} that rises like a step, beside {source.column or 'the array'}"
        if others := list(filter(self._has_user_step, self.metrics)):
            hint = f"{name} is logged by {source.axis}; -m {self._find_defaults(others)[0]} is logged by {step}"
            return self._make_error(problem, hint)
        beside = {self.source(other).column for other in self.metrics if self.source(other).file == source.file}
        return self._make_error(problem, suggest(step, {source.axis, ROW, *beside} - {step, source.column}))

    def match_name(self, typed: str, names: Collection[str]) -> list[str]:
        """Return the names that match `typed`: exactly, by column, by ending, or with words of the file's path."""

        def by_path(name: str) -> bool:
            source = self.source(name)
            prefix_words = set(split_words(typed[: len(typed) - len(source.column)]))
            has_column = not source.column or name_matches(typed, source.column)  # an array has no column
            return has_column and prefix_words <= set(split_words(source.file))

        if typed in names:
            return [typed]
        by_column = [name for name in names if typed in (self.source(name).column, self.source(name).location)]
        by_ending = [name for name in names if name_matches(name, typed)]
        return by_column if len(by_column) == 1 else by_ending or by_column or list(filter(by_path, names))

    def _decided(self, names: Collection[str]) -> list[str]:
        """Return, in a list, the metric by which the runs' search has decided, if it is among these names."""
        matches = self.match_name(self.decided_by.name, self.metrics) if self.decided_by.name else []
        return [name for name in matches if name in names and len(matches) == 1]

    def _meaning(self, name: str) -> name_heuristics.Meaning:
        return name_heuristics.guess_meaning(name_heuristics.descriptive_name(*self.source(name)[:2]))

    def _usual_metrics(self, names: list[str]) -> list[str]:
        """Return the metrics that most runs of most sweeps have, without bookkeeping or those of other nodes."""
        names = [name for name in names if self._meaning(name).kind != "bookkeeping"] or names
        names = _keep_best(names, lambda name: -len({run.sweep for run in self.metrics[name]}))
        most_runs = max(len(self.metrics[name]) for name in names)
        names = _keep_best(names, lambda name: (2 * len(self.metrics[name]) < most_runs, name.startswith("node_")))
        # A file that a run downloaded must not go before a score that it wrote to results/.
        in_results = [name for name in names if not self._is_outside_results(name)]
        has_score = any(self._meaning(name).kind or not self.source(name).single for name in in_results)
        return in_results if has_score else names

    def _find_defaults(self, names: list[str]) -> list[str]:
        """Return the metrics that come first in the order of preference.

        A name with words that are not known, such as `reward_ctrl` or `val_zeta`, never wins over a plain name. It ties
        with one, unless it comes later in the order, or is a part of it, as `kl_loss` is of `loss`.
        """

        def rank(name: str) -> tuple[Any, ...]:
            source = self.source(name)
            order = name_heuristics.rank_metric(source.file, source.column, source.role, source.is_minor)
            return *order, source.single and not self._meaning(name).kind

        decided, names = self._decided(names), self._usual_metrics(names)
        best = _keep_best([name for name in names if self._meaning(name).is_plain] or names, rank)
        keywords, are_single = {self._meaning(name).keyword for name in best}, self.source(best[0]).single

        def is_rival(name: str) -> bool:
            source, meaning = self.source(name), self._meaning(name)
            if source.single > are_single and not source.role:  # such as an option
                return False
            is_part = meaning.keyword in keywords
            is_evaluation = meaning.is_plain and source.role in HELD_OUT and not source.is_minor
            if is_part and is_evaluation and are_single > source.single:
                return True  # one value does not go before a curve of evaluations
            return rank(name) < rank(best[0]) or (rank(name) == rank(best[0]) and not is_part)

        defaults = [name for name in names if name in best or is_rival(name)]
        is_test = len(defaults) == 1 and self.source(defaults[0]).role == TEST  # then the search used another metric
        return decided if decided and not (is_test and self.source(decided[0]).role == VALIDATION) else defaults

    def _is_outside_results(self, name: str) -> bool:
        run, curve = next(iter(self.metrics[name].items()))
        return bool(file_patterns.match_patterns([f"./{top}" for top in run.outside_results], curve.source.file))

    def _drop_copies(self, names: list[str]) -> list[str]:
        """Return the names without those that only repeat another curve, or its last value, in the first runs."""
        if len(names) < 2:
            return names
        runs = list(dict.fromkeys(run for name in names for run in self.metrics[name]))[:_COMPARED_RUNS]
        loaded = {run: run.read_metrics(self.setting) for run in runs}
        sources = {name: self.source(name) for name in names}
        originals: dict[Any, list[tuple[CurveSource, bytes]]] = defaultdict(list)
        copies = set()
        for name in sorted(names, key=lambda name: (sources[name].single, sources[name].axis == ROW, len(name))):
            source, at = sources[name], self.metrics[name]
            # TensorBoard keeps single precision.
            values = [loaded[run].curve(at[run].index)[1].astype("f4").tobytes() for run in runs if run in at]
            key = source.role in HELD_OUT and source.role, self._meaning(name).keyword, *(row[-4:] for row in values)
            for other, other_values in originals[key] if values else ():
                if other.file != source.file if source.single else other_values == b"".join(values):
                    copies.add(name)
            originals[key].append((source, b"".join(values)))
        return [name for name in names if name not in copies]


def _matches_sample(curve: RunCurve, sample: RunCurve, axes: Collection[str]) -> bool:
    """Return whether a curve has the sample's role and one of these axes.

    A run that has just started may have the column only in its training log, or over another step.
    """
    has_axis = any(name_heuristics.either_matches(curve.source.axis, axis) for axis in axes)
    return has_axis and (curve.source.role in HELD_OUT) == (sample.source.role in HELD_OUT)


def _keep_best(names: list[str], key: Callable[[str], Any]) -> list[str]:
    keys = list(map(key, names))
    best = min(keys)
    return [name for name, name_key in zip(names, keys) if name_key == best]


def _name_curves(layouts: Collection[Layout]) -> list[dict[str, RunCurve]]:
    """Return the curves of each layout by their metrics' names."""
    columns: list[dict[str, list[RunCurve]]] = [defaultdict(list) for _ in layouts]
    files: dict[str, set[naming.Files]] = defaultdict(set)
    for layout, by_column in zip(layouts, columns):
        for index, source in enumerate(layout):
            by_column[source.column].append(RunCurve(source, index))
        for column, curves in by_column.items():
            files[column].add(tuple(curve.source.file for curve in curves))
    names = {column: naming.name_metrics(column, of_column) for column, of_column in files.items()}
    named: list[dict[str, RunCurve]] = [{} for _ in layouts]
    for by_name, by_column in zip(named, columns):
        for column, curves in by_column.items():
            for name, curve in zip(names[column][tuple(curve.source.file for curve in curves)], curves):
                while name in by_name:  # eval/return may be both a column and the return in eval.csv
                    name = f"{curve.source.file}/{name}"
                by_name[name] = curve
    return named
