"""Scoring the runs of a search. Result files are read as they arrive, for a few seconds at a time."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

from htsweep.analysis import notes
from htsweep.analysis.dataset import Dataset
from htsweep.analysis.run_result import RunResult, group_by, preload_metrics, sweep_cache
from htsweep.analysis.scores import Scoring
from htsweep.analysis.stats import samples, significance
from htsweep.engine.state import search_state
from htsweep.engine.state.tracker import SweepState
from htsweep.engine.versions import external_packages
from htsweep.engine.versions.changes import changed_names
from htsweep.engine.versions.stale_runs import SweepVersions
from htsweep.model import parameters
from htsweep.model.errors import HtsweepError
from htsweep.model.units import format_list
from htsweep.model.values import unique_commands
from htsweep.planners.base import SearchScores
from htsweep.planners.search_records import Search
from htsweep.run_status import RunStatus
from htsweep.store.merge_ledger import MergeLedger

_READ_SECONDS = 1  # how long `submit` reads runs to find out what their metric is


class SearchScorer:
    """Gives planners the scores of done runs. Calling it returns None while any of those runs is unread."""

    def __init__(self, state: SweepState, search: Search, seconds: float) -> None:
        """Load the done runs, and spend about `seconds` on those that are not cached yet."""
        self.title, ledger, cache = state.store.name, MergeLedger(state.store), sweep_cache(state.store)
        self.state = state
        results, decided_by = [], search_state.read_decided_metric(state.store, search)
        off_by_default = state.search.settings.off_by_default if state.search else []
        commands = unique_commands(status.run.command for status in state.runs.values())
        rows = parameters.parse_configurations(commands, state.search.settings.defaults if state.search else {})
        for status in (status for status in state.runs.values() if status.state == "done"):
            result = RunResult(self.title, status.run.number, status.run.seed, "done", rows[status.run.command])
            result.metric_setting, result.select_by, result.repeats = search.metric, search.select_by, search.repeats
            result.command, result.off_by_default, result.decided_by = status.run.command, off_by_default, decided_by
            result.batch = status.batch
            result.locate_files(ledger, status.only_merged, cache)
            results.append(result)
        deadline = time.monotonic() + seconds
        preload_metrics(results, seconds=seconds)
        has_finished = time.monotonic() < deadline  # then all were read, even if the disk was too full to cache them
        self.loaded = {result.number: result for result in results if has_finished or result.is_cached}

    def __call__(self, search: Search, runs: Sequence[RunStatus]) -> SearchScores | None:
        if any(status.run.number not in self.loaded for status in runs):
            return None
        _refuse_package_changes(self.state, runs)
        keys = {self.loaded[status.run.number]: status.run.key for status in runs}
        data = self._dataset(search, list(keys))
        samples.check_switches(data)
        if search.until_decided:
            _refuse_uneven_ends(data)
        values = {keys[result]: score for result, score in data.scores.items()}
        seed_ignored = {keys[result] for result in data.identical_runs} if search.until_decided else ()
        warnings = tuple(notes.author_notes(data))
        return SearchScores(values, data.score_name, data.lower_is_better, warnings, seed_ignored)

    def _dataset(self, search: Search, results: list[RunResult]) -> Dataset:
        """Return the dataset for the search's metric. Raise if it is unknown whether higher or lower is better."""
        rules = search.rules
        data = Dataset(self.title, results, Scoring.parse(rules.score), score_given=bool(rules.explicit_score))
        data.unfiltered = list(self.loaded.values())
        _refuse_tie(data)
        if error := data.metric_error:
            raise HtsweepError(str(error), f"{error.hint} (if the program has a bug, fix it and `submit --rerun`)")
        if search.tune:
            data = data.selection_dataset
        data.require_direction(_goal_hint(search))
        return data


def _refuse_tie(data: Dataset) -> None:
    if data.tied_metrics:
        raise data.make_tie(data.tied_metrics, "-s metric.name=")


def _goal_hint(search: Search) -> str:
    section = "tune" if search.tune else "until_decided"
    return f"write `goal: max` or `goal: min` under `{section}`, or add -s {section}.goal=min, and submit again"


def require_goal(state: SweepState, search: Search) -> None:
    """Ask for the metric or the goal before anything is submitted, if the done runs show that it will be needed."""
    scorer = SearchScorer(state, search, _READ_SECONDS)
    data = Dataset(scorer.title, list(scorer.loaded.values()))
    _refuse_tie(data)
    if data.is_scored:
        (data.selection_dataset if search.tune else data).require_direction(_goal_hint(search))


def _refuse_package_changes(state: SweepState, runs: Sequence[RunStatus]) -> None:
    """Raise if external packages differ between the runs. Unlike its code, they can change during a search."""
    if len(set(map(external_packages.external_key, runs))) < 2:
        return
    if changes := SweepVersions(state.store, state.may_write).package_changes(runs):
        has_decided = search_state.has_ranking_decision(state.store)
        fix = "start a new search with -s name=NAME" if has_decided else "submit with --rerun-stale"
        packages = format_list(changed_names(itertools.chain(*changes.values())))
        raise HtsweepError(
            f"{packages} changed between the runs that are to be compared",
            f"{fix}, or submit with --accept-changes if the results are not affected",
        )


def _refuse_uneven_ends(data: Dataset) -> None:
    for a, b in itertools.combinations(group_by(data.runs, data.varying).values(), 2):
        if ends := significance.find_uneven_ends(data, a, b):
            raise HtsweepError(
                f"one method ends at {data.step_word} {min(ends):,.12g} and another at {max(ends):,.12g}",
                f"submit again with -s until_decided.score=at:{min(ends):.12g} or -s until_decided.score=final",
            )
