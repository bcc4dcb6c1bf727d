"""`Dataset`: runs with their parameters and one metric. Tables, plots and comparisons are made from it."""

from __future__ import annotations

import json
import re
import shlex
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from htsweep.analysis import metric_lookup, ranking
from htsweep.analysis.metric_lookup import USAGE_NAMES, USAGE_PREFIX, MetricLookup, Wanted
from htsweep.analysis.metric_selection import MetricCatalogue, MetricTie, RunCurve
from htsweep.analysis.run_parameters import RunParameters
from htsweep.analysis.run_result import (
    GroupKey,
    RunResult,
    are_identical,
    group_by,
)
from htsweep.analysis.scores import POINTWISE_SCORES, Scale, Scoring, has_trend, running_mean, value_at_best_step
from htsweep.config.analysis_settings import DisplayNames, Metric
from htsweep.metrics.curve import ROW, Curve, RunMetrics
from htsweep.model.errors import HtsweepError
from htsweep.model.values import ACTIVE_STATES
from htsweep.worker.metrics import name_heuristics
from htsweep.worker.metrics.name_heuristics import Direction


@dataclass
class ShownMetrics:
    """The metrics of a table or figure that has several. The datasets of all of them share this object."""

    wanted: list[Wanted]
    tie: MetricTie | None  # set if the first is not the main one: on a tie, or if a glob comes first
    is_guessed: bool  # whether they are a tie, and not what the user named
    line_merits: dict[Any, Any] = field(default_factory=dict)  # a cache, so that all panels colour the same lines


@dataclass
class Dataset(RunParameters):
    """The runs to analyse. Curves, scores and the roles of parameters are computed on first use."""

    title: str
    runs: list[RunResult]
    scoring: Scoring = Scoring()
    goal: str | None = None
    task_option: list[str] | None = None  # from --task
    scale: Scale | None = None
    display_names: DisplayNames = field(default_factory=DisplayNames)
    selection_notes: list[str] = field(default_factory=list)  # on how the runs were selected
    stale_notes: list[str] = field(default_factory=list)  # on the stale configurations that are left out
    unfiltered: list[RunResult] = field(default_factory=list)  # the runs before filters were applied
    narrowed: list[str] = field(default_factory=list)  # parameters that varied before a filter such as lr<0.01
    best_over: list[str] = field(default_factory=list)  # parameters of which only the best value was kept
    parent: Dataset | None = None  # the dataset that this one is derived from; its curves are reused
    score_given: bool = False  # whether the user chose the kind of score
    superset: Dataset | None = None  # a larger dataset whose worst scores also count for failed runs here
    selection_metrics: Mapping[str, Metric] | None = None  # set in a `selector`: the metric of each sweep
    wanted: Wanted = ""  # in place of each sweep's main metric
    shown: ShownMetrics | None = None  # set if this metric is shown beside others
    shares_goal: bool = False  # whether `goal` is for several metrics, and so not for one whose direction is known
    lookup: MetricLookup = field(default_factory=MetricLookup)

    def for_metric(self, wanted: Wanted) -> Dataset:
        """Return the dataset of the same `RunResult`s for one metric, named as with -m.

        A wrong name is reported when scores are first used, and by `metric_error`.
        """
        parent, superset = (other and other.for_metric(wanted) for other in (self.parent, self.superset))
        return replace(self, wanted=wanted, parent=parent, superset=superset, shares_goal=True)

    def by_metric(self) -> dict[str, Dataset]:
        """Return a dataset for each metric that is shown, by the metric's name."""
        return self._parts

    @cached_property
    def _parts(self) -> dict[str, Dataset]:
        if not self.shown:
            return {self.metric: self}
        parts: dict[str, Dataset] = {}
        for part in map(self.for_metric, self.shown.wanted):
            known = parts.setdefault(part.metric, part)
            if isinstance(part.wanted, Metric) and known._settings != part._settings:
                raise HtsweepError(f"{part.wanted.place}`metric` lists {part.metric} twice", "keep one of the entries")
        if self.goal and not any(part._goal or part.direction.lower == (self.goal == "min") for part in parts.values()):
            hint = f"to turn one round, set it as in `metric: [{{name: {self.metric}, goal: {self.goal}}}, ...]`"
            raise HtsweepError(f"--goal {self.goal} is the opposite of what is known of each of these metrics", hint)
        _read_curves([part._root for part in parts.values()])
        return parts

    @property
    def _root(self) -> Dataset:
        return self.parent._root if self.parent else self

    def subset(self, kept: Container[RunResult]) -> Dataset:
        return replace(self, runs=[run for run in self.runs if run in kept], parent=self)

    def normalize(self, scale: Scale | None = None) -> Dataset:
        """Return the dataset with normalised scores. An existing scale is kept; the default is min-max."""
        return self if self.scale else replace(self, scale=scale or Scale(), parent=self)

    @cached_property
    def catalogues(self) -> list[MetricCatalogue]:
        """The available metrics, once for each distinct `metric` setting among the runs."""
        if self.parent:
            return self.parent.catalogues
        groups = {} if self.usage else self._group_by_setting(self.runs)
        catalogues = self._open_catalogues(groups)
        having = [catalogue for catalogue in catalogues if not catalogue.error] if self.shown else []
        return having or catalogues  # one of several metrics may be missing from a sweep

    @cached_property
    def listed_catalogues(self) -> list[MetricCatalogue]:
        """The available metrics, once for each way in which an entry of a `metric` setting reads files."""
        groups: dict[Metric, list[RunResult]] = {}
        for runs in self._sweeps.values():
            for reading in dict.fromkeys(map(metric_lookup.reading_of, runs[0].metric_setting.listed)):
                groups.setdefault(reading, []).extend(runs)
        return self._open_catalogues(groups)

    def _open_catalogues(self, groups: Mapping[Metric, list[RunResult]]) -> list[MetricCatalogue]:
        readable = {setting: metric_lookup.runs_with_metrics(runs) for setting, runs in groups.items()}
        return [self.lookup.catalogue(self.title, runs, setting) for setting, runs in readable.items() if runs]

    @cached_property
    def _sweeps(self) -> dict[str, list[RunResult]]:
        sweeps: dict[str, list[RunResult]] = {}
        for run in self.runs:
            sweeps.setdefault(run.sweep, []).append(run)
        return sweeps

    @cached_property
    def _settings(self) -> Mapping[str, Metric]:
        if self.selection_metrics or self.parent:
            return self.selection_metrics or self._root._settings
        return {sweep: self.lookup.find_setting(self.wanted, runs) for sweep, runs in self._sweeps.items()}

    def metric_setting(self, run: RunResult) -> Metric:
        """Return the setting by which this dataset's metric is read from a run."""
        return self._settings.get(run.sweep, run.metric_setting)

    def find_usage(self, name: str) -> str:
        """Return the measure of resource use that a name refers to, or "". A logged metric of that name wins."""
        measure = name.removeprefix(USAGE_PREFIX)
        return measure if measure in USAGE_NAMES and not metric_lookup.is_logged(name, self.listed_catalogues) else ""

    @cached_property
    def usage(self) -> str:
        """The measure of resource use that stands in for a metric, such as `seconds`, or ""."""
        if self.selection_metrics or not isinstance(self.wanted, str):
            return ""
        return self._root.find_usage(self.wanted)

    @cached_property
    def tied_metrics(self) -> list[str]:
        """The metrics that are equally likely to be the main one, or nothing if there is no tie."""
        unnamed = [catalogue for catalogue in self.catalogues if not catalogue.setting.name]
        found = {catalogue: metric_lookup.find_candidates(catalogue) for catalogue in unnamed}
        guessed = {name for catalogue, names in found.items() if not catalogue.setting.file for name in names}
        if len(guessed) < 2 and not any(names[1:] for names in found.values()):
            return []
        return list(dict.fromkeys(name for names in found.values() for name in names))

    def logged_by_sweep(self, names: Sequence[str]) -> list[list[str]]:
        """Return which of these metrics each sweep has. Sweeps that have none are left out."""
        return list(filter(None, (self.lookup.find_logged(names, runs) for runs in self._sweeps.values())))

    def make_tie(self, names: Sequence[str], option: str = "-m ") -> MetricTie:
        """Return the error for a tie, with a hint that works when pasted. `option` is the text before the name."""
        tie = MetricTie(self.title, list(names))
        logged = self.logged_by_sweep(names) if len(self._sweeps) > 1 else []
        common = [name for name in names if all(name in own for own in logged)]
        if not common:
            alternatives = ",".join(dict.fromkeys(own[0] for own in logged))
            tie.hint = f"if these are one metric under different names, pass -m {shlex.quote(alternatives)}"
            return tie
        batches = {run.sweep: run.batch for run in self.runs if run.batch and run.batch.request}
        files = [batch.request.file if batch and batch.request else "" for batch in map(batches.get, self._sweeps)]
        place = " and ".join(files) if all(file.endswith((".yaml", ".yml")) for file in files) else "htsweep.yaml"
        name = common[0]
        value = name if re.fullmatch(r"\w[\w/.,@-]*", name) else json.dumps(name)
        tie.hint = f"pass {option}{shlex.quote(name)}, or put this line in {place}: metric: {value}"
        return tie

    def _group_by_setting(self, runs: Iterable[RunResult]) -> dict[Metric, list[RunResult]]:
        groups: dict[Metric, list[RunResult]] = {}
        for run in runs:
            groups.setdefault(self.metric_setting(run), []).append(run)
        return groups

    @property
    def skipped(self) -> list[str]:
        return [reason for catalogue in self.catalogues for reason in catalogue.skipped]

    @property
    def has_metrics(self) -> bool:
        return bool(self.usage) or any(item.metrics or item.setting.pattern for item in self.catalogues)

    @property
    def metric_error(self) -> HtsweepError | None:
        """The error that prevents choosing a metric, if any. Some commands can work without a metric."""
        if self.tied_metrics:
            return self.make_tie(self.tied_metrics)
        return next(filter(None, (catalogue.error for catalogue in self.catalogues)), None)

    @property
    def is_scored(self) -> bool:
        return bool(self.catalogues or self.usage) and not self.metric_error

    @cached_property
    def metric(self) -> str:
        if self.usage and any(run.done for run in self.runs):
            return str(self.wanted)
        if self.tied_metrics:
            raise self.make_tie(self.tied_metrics)
        states = Counter(run.state for run in self.runs if not run.is_baseline)
        if not self.catalogues and states["failed"] and ACTIVE_STATES.isdisjoint(states):
            counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
            hint = "`htsweep status` says why they failed, and a plain table or plot takes --include failed"
            raise HtsweepError(f"no run of {self.title} is done: {counts}", hint)
        if not self.catalogues and states["outdated"]:
            raise HtsweepError(
                f"the results of {self.title} are out of date", "`htsweep status` says why; submit it again"
            )
        if not self.catalogues:
            hint = "`htsweep status` says how far they are, and a plain table or plot takes --include running"
            raise HtsweepError(f"no run of {self.title} is done yet", hint)
        return " or ".join(dict.fromkeys(catalogue.chosen for catalogue in self.catalogues))

    @cached_property
    def direction(self) -> Direction:
        """Whether a lower value of the metric is better, and whether that is known or only assumed."""
        if self._goal and not self._goal_is_for_selector():
            return Direction(self._goal == "min", sure=True)
        return self._direction_by_name

    @cached_property
    def _goal(self) -> str | None:
        """The goal from --goal, or from a `metric` setting that names no metric."""
        settings = [catalogue.setting for catalogue in self.catalogues]
        goals = {setting.goal for setting in settings if setting.goal and not setting.name}
        if len(goals) > 1 and not self.goal:
            raise self._opposite_goals_error()
        is_known = self.goal and self.shares_goal and self._direction_by_name.sure
        if is_known and not ((other := self._other_selector) and not other._direction_by_name.sure):
            return min(goals, default=None)
        return self.goal or min(goals, default=None)

    @cached_property
    def _direction_by_name(self) -> Direction:
        if self.usage:
            return Direction(True, sure=True)
        directions = [catalogue.direction(catalogue.chosen) for catalogue in self.catalogues]
        likeliest = max(directions, key=lambda direction: direction.sure, default=Direction(False, False))
        if any(direction.sure and direction.lower != likeliest.lower for direction in directions):
            raise self._opposite_goals_error()
        return likeliest

    def _opposite_goals_error(self) -> HtsweepError:
        hint = "pass --goal max or --goal min"
        return HtsweepError(f"the sweeps disagree on whether a higher {self.metric} is better", hint)

    def require_direction(self, remedy: str = "pass --goal max or --goal min") -> None:
        if not self.direction.sure:
            raise HtsweepError(f"is a higher or a lower {self.metric} better?", remedy)

    @cached_property
    def _other_selector(self) -> Dataset | None:
        """The same runs with the selection metric, or None if that is the reported metric."""
        if self.selection_metrics:
            return None
        if self.parent:
            other = self.parent._other_selector
            return other and replace(other, runs=self.runs, task_option=self.task_option, parent=other)
        guessed = {catalogue.setting: catalogue.selection_metric or catalogue.setting for catalogue in self.catalogues}
        examples = {run.sweep: run for run in self.runs if not run.is_baseline}
        by_sweep = {}
        for sweep, run in examples.items():
            named = [metric for metric in (run.select_by, run.tuned_by) if metric.name]
            by_sweep[sweep] = named[0] if named else guessed.get(self.metric_setting(run), self.metric_setting(run))
        if all(by_sweep[sweep] == self.metric_setting(run) for sweep, run in examples.items()):
            return None
        return replace(self, selection_metrics=by_sweep, goal=None, scale=None, superset=None, shown=None)

    @property
    def can_select(self) -> bool:
        """Whether some metric is suitable for selecting configurations and steps."""
        if self.selection_metrics or self._other_selector:
            return True
        return all(catalogue.selection_metric for catalogue in self.catalogues)

    @cached_property
    def selection_dataset(self) -> Dataset:
        """The same runs with the metric that selects configurations and steps. Often this is `self`."""
        if not self.can_select:
            raise HtsweepError(
                f"{self.metric} is a test metric, and there is no validation metric to choose by",
                f"name the metric to select by, as in --select-by {self.metric} or `select_by: {self.metric}`",
            )
        if not (other := self._other_selector):
            return self
        direction = other._direction_by_name
        shares_goal = self._goal and (not direction.sure or direction == self._direction_by_name)
        return replace(other, goal=self._goal, shares_goal=False, parent=other) if shares_goal else other

    def _goal_is_for_selector(self) -> bool:
        """Whether the goal applies to the selecting metric instead of the reported one.

        If their directions differ, it applies to the one whose direction is unknown, or else to the one the user named.
        """
        if not (other := self._other_selector) or not self._direction_by_name.sure:
            return False
        direction, is_named = other._direction_by_name, any(catalogue.setting.name for catalogue in self.catalogues)
        return direction != self._direction_by_name and not (direction.sure and is_named)

    @property
    def lower_is_better(self) -> bool:
        """Whether a lower score is better. This is never so for normalised scores."""
        return self.direction.lower and not self.scale

    @cached_property
    def step_word(self) -> str:
        """What a position on a curve is called: `row` if the curves have no steps, since rows are not steps."""
        over_rows = {location.source.axis == ROW for location in self.metric_locations.values()}
        return " or ".join(word for is_row, word in ((False, "step"), (True, ROW)) if is_row in over_rows) or "step"

    @property
    def scoring_label(self) -> str:
        return self.scoring.label.replace("step", self.step_word)

    @property
    def score_name(self) -> str:
        if self.usage:
            return self.metric
        name = self.scoring.format_name(self.metric)
        return name.replace(f"({self.scoring.label})", f"({self.scoring_label})")

    @property
    def stored_score_names(self) -> list[str]:
        """The names that this score may have in stored records, some of which call rows steps."""
        return [self.score_name, self.scoring.format_name(self.metric)]

    @property
    def metric_label(self) -> str:
        return " or ".join(dict.fromkeys(map(self._find_label, self.metric.split(" or "))))

    def _find_label(self, metric: str) -> str:
        """Return a metric's label. The label of `return` also serves `eval/return`, unless that has its own."""
        keys = [key for key in self.display_names.names if name_heuristics.name_matches(metric, key)]
        return self.display_names.names[max(keys, key=len)] if keys else metric

    def format_label(self, *qualifiers: str) -> str:
        """Return the metric's label, followed by qualifiers such as "final" or "normalised"."""
        suffix = ", ".join([*qualifiers, *(["normalised"] if self.scale else [])])
        return f"{self.metric_label} ({suffix})" if suffix else self.metric_label

    @property
    def score_label(self) -> str:
        is_plain = self.metric_label == self.metric and not self.scale
        return self.score_name if is_plain else self.format_label(*([] if self.usage else [self.scoring_label]))

    @cached_property
    def metric_locations(self) -> dict[RunResult, RunCurve]:
        """Where the metric is in the files of each done run."""
        locations: dict[RunResult, RunCurve] = {}
        for catalogue in self.catalogues:
            locations |= catalogue.chosen_curves
        return {run: locations[run] for run in self.runs if run.done and run in locations}

    @cached_property
    def unfinished_curves(self) -> dict[RunResult, Curve]:
        """The curves so far of the included unfinished runs. They count in no score."""
        included = self._group_by_setting(run for run in self.runs if run.is_included)
        curves = {}
        for catalogue in self.catalogues:
            if catalogue.setting in included:
                for run, location in catalogue.find_in_runs(included[catalogue.setting]).items():
                    curves[run] = run.read_metrics(catalogue.setting).curve(location.index)
        return curves

    @cached_property
    def logged_curves(self) -> dict[RunResult, Curve]:
        """Each run's curve as it was read."""
        if self.parent:
            kept = set(self.runs)
            return {run: curve for run, curve in self.parent.logged_curves.items() if run in kept}
        _read_curves([self])
        return self.logged_curves

    def _measure_usage(self) -> dict[RunResult, Curve]:
        measured = {run: metric_lookup.measure_usage(run, self.usage) for run in self.runs if run.done}
        if all(value is None for value in measured.values()):
            hint = "it is measured only for runs that htsweep has launched"
            raise HtsweepError(f"no run of {self.title} has a record of its {self.usage}", hint)
        return {run: (np.zeros(1), np.array([value], float)) for run, value in measured.items() if value is not None}

    @cached_property
    def episodic_runs(self) -> list[RunResult]:
        """The runs whose points are episodes of one evaluation. One decision is made for all runs."""
        candidates = [run for run, location in self.metric_locations.items() if location.source.episodic]
        return [] if has_trend([self.logged_curves[run][1] for run in candidates]) else candidates

    @cached_property
    def curves(self) -> dict[RunResult, Curve]:
        """Each run's curve. The episodes of one evaluation become a single point, their mean."""
        logged = self.logged_curves
        return logged | {run: (np.zeros(1), logged[run][1].mean(keepdims=True)) for run in self.episodic_runs}

    @cached_property
    def baseline_scores(self) -> dict[RunResult, float]:
        return {run: run.baseline_score for run in self.runs if run.baseline_score is not None}

    @cached_property
    def _raw_scores(self) -> dict[RunResult, float]:
        scores = self.compute_scores(self.scoring) | self.baseline_scores
        return {run: value for run, value in scores.items() if np.isfinite(value)}

    @cached_property
    def scores(self) -> dict[RunResult, float]:
        """The score of each run that has one, normalised if the dataset has a scale."""
        if not self.scale:
            return self._raw_scores
        return {run: score for run, score in self.penalized_scores().items() if run in self._raw_scores}

    def compute_scores(self, scoring: Scoring) -> dict[RunResult, float]:
        """Return each curve's score, or NaN. `best` is read at the step where the selection metric is best."""
        scoring = Scoring() if self.usage else scoring
        curves = self._pointwise_curves if scoring.kind in POINTWISE_SCORES else self.curves
        scores = {run: scoring.score_curve(curve, self.direction.lower) for run, curve in curves.items()}
        with_several_steps = [run for run, (steps, _) in self.curves.items() if len(steps) > 1 and not run.is_baseline]
        if scoring.kind == "best" and with_several_steps and self.selection_dataset is not self:
            scores |= {run: self._score_at_selected_step(run) for run in with_several_steps}
        return scores

    @cached_property
    def windows(self) -> dict[RunResult, int]:
        """The window of the running mean, in episodes, for each run whose metric is from a monitor file."""
        locations = {} if self.usage else self.metric_locations
        return {run: at.source.window for run, at in locations.items() if at.source.window}

    @cached_property
    def _pointwise_curves(self) -> dict[RunResult, Curve]:
        """The curves for `final`, `best` and `at:`. For a monitor file, that is the running mean of its episodes."""
        return self.curves | {run: running_mean(self.curves[run], window) for run, window in self.windows.items()}

    def _score_at_selected_step(self, run: RunResult) -> float:
        selector = self.selection_dataset
        if run not in selector.curves:
            return np.nan
        shown, selecting = self.metric_locations[run].source, selector.metric_locations[run].source
        if not name_heuristics.either_matches(shown.axis, selecting.axis):
            problem = f"{self.metric} runs over {shown.axis} and {selector.metric} over {selecting.axis}"
            raise HtsweepError(f"{problem}, so the best step of one is not known in the other", "name one with --step")
        return value_at_best_step(
            self._pointwise_curves[run], selector._pointwise_curves[run], selector.direction.lower
        )

    @cached_property
    def failed(self) -> set[RunResult]:
        """The runs that count against their configuration: they crashed, diverged, or lack a score that others have."""
        failed = {run for run in self.runs if run.facts.get("failure") in ranking.COUNTED_FAILURES}
        unscored = [run for run in self.runs if run.done and run not in self._raw_scores]
        scored = {run.key(self.varying) for run in self._raw_scores} if unscored else ()
        for run in unscored:
            has_diverged = run in self.curves and not np.isfinite(self.curves[run][1]).all()
            if not run.is_baseline and (has_diverged or run.key(self.varying) in scored):
                failed.add(run)
        return failed

    def penalized_scores(self, tasks: Sequence[str] | None = None) -> dict[RunResult, float]:
        """Return the scores for ranking and tests, in which a failed run has the worst score of its task."""
        scores, lower = self._raw_scores, self.direction.lower
        tasks = self.task_params if tasks is None else tasks
        if self.failed:
            known = self.superset._raw_scores | scores if self.superset else scores
            worst = worst_by_task(known, tasks, lower)
            failed = (run for run in self.runs if run in self.failed and run.key(tasks) in worst)
            scores = scores | {run: worst[run.key(tasks)] for run in failed}
        return self.scale.apply(scores, self.task_params, lower) if self.scale else scores

    @cached_property
    def worst_scores(self) -> dict[GroupKey, float]:
        """The score that a failed run takes on each task."""
        return worst_by_task(self.penalized_scores(), self.task_params, self.lower_is_better)

    def collect_scores(self, runs: Iterable[RunResult]) -> ranking.ConfigScores:
        """Return the scores of these runs for ranking. Runs that neither scored nor failed are ignored."""
        judged = (run for run in runs if run in self.scores or run in self.failed)
        return ranking.ConfigScores([(run.key(self.repeats[:1]), self.scores.get(run, np.nan)) for run in judged])

    def format_survivors(self, runs: Iterable[RunResult]) -> str:
        """Return text such as "5 of 10" if some of these runs failed, and otherwise ""."""
        return self.collect_scores(runs).survivors if self.failed else ""

    def are_identical(self, runs: Sequence[RunResult]) -> bool:
        return are_identical([run for run in runs if run.done and not run.is_baseline], self.curves)

    @cached_property
    def identical_runs(self) -> set[RunResult]:
        """The runs of configurations in which all runs are identical, whatever their seed or fold."""
        identical: set[RunResult] = set()
        for runs in group_by(self.runs, self.varying).values():
            if self.are_identical(runs) and not self.failed.issuperset(runs):
                identical.update(runs)
        return identical

    def iter_curves(self, catalogues: Sequence[MetricCatalogue] = ()) -> Iterator[tuple[RunResult, dict[str, Curve]]]:
        """Yield each run with all its curves as they were logged. Only one run's curves are in memory at a time."""
        for run in self.runs:
            curves: dict[str, Curve] = {}
            for catalogue in catalogues or self.listed_catalogues:
                found = {name: at[run] for name, at in catalogue.metrics.items() if run in at and name not in curves}
                if found:
                    metrics = run.read_metrics(catalogue.setting)
                    curves |= {name: metrics.curve(location.index) for name, location in found.items()}
            yield run, curves


def _read_curves(datasets: Sequence[Dataset]) -> None:
    """Set the `logged_curves` of datasets that have the same runs. Each run is read once for all of them."""
    # `metric` raises an error if no run is done, or if the metric is not known.
    unread = [data for data in datasets if data.metric and "logged_curves" not in vars(data)]
    curves: list[dict[RunResult, Curve]] = [data._measure_usage() if data.usage else {} for data in unread]
    readings = [{sweep: metric_lookup.reading_of(item) for sweep, item in data._settings.items()} for data in unread]
    for run in datasets[0].runs:
        read: dict[Metric, RunMetrics] = {}
        for data, own, by_sweep in zip(unread, curves, readings):
            if location := data.metric_locations.get(run):
                reading = by_sweep[run.sweep]
                if reading not in read:
                    read[reading] = run.read_metrics(reading)
                own[run] = read[reading].curve(location.index)
            elif run.baseline_curve:
                own[run] = run.baseline_curve
    for data, own in zip(unread, curves):
        data.logged_curves = own


def worst_by_task(scores: dict[RunResult, float], tasks: Sequence[str], lower: bool) -> dict[GroupKey, float]:
    by_task = group_by(scores, tasks)
    return {task: ranking.worst_score((scores[run] for run in runs), lower) for task, runs in by_task.items()}
