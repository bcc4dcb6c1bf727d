"""Scoring the runs of a search. Result files are read as they arrive, for a few seconds at a time."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

from htsweep import params
from htsweep.engine.searches import books
from htsweep.engine.tracker import Survey
from htsweep.engine.versions import external
from htsweep.engine.versions.changes import names
from htsweep.engine.versions.runs import Versions
from htsweep.errors import HtsweepError
from htsweep.planners.base import Scores
from htsweep.planners.search_values import Search
from htsweep.results import cache, notes, samples, significance
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record, group
from htsweep.results.scores import Scoring
from htsweep.states import RunStatus
from htsweep.store.merged import Ledger
from htsweep.units import listed
from htsweep.values import distinct

_READ_SECONDS = 1  # how long `submit` reads runs to find out what their metric is


class Scorer:
    """Gives planners the scores of done runs. Calling it returns None while any of those runs is unread."""

    def __init__(self, state: Survey, search: Search, seconds: float) -> None:
        """Load the done runs, and spend about `seconds` on those that are not cached yet."""
        self.title, ledger, deadline = state.store.name, Ledger(state.store), time.monotonic() + seconds
        self.survey = state
        self.read: dict[int, Record] = {}
        off_by_default = state.search.settings.off_by_default if state.search else []
        rows = params.configurations(distinct(status.run.command for status in state.runs.values()))
        for status in (status for status in state.runs.values() if status.state == "done"):
            result = Record(self.title, status.run.number, status.run.seed, "done", rows[status.run.command])
            result.wanted, result.select_by, result.repeats = search.metric, search.select_by, search.repeats
            result.command, result.off_by_default = status.run.command, off_by_default
            result.find_files(ledger, status.only_merged)
            if not _is_cached(result, status):
                if time.monotonic() > deadline:
                    continue
                result.metrics()
            self.read[result.run] = result

    def __call__(self, search: Search, runs: Sequence[RunStatus]) -> Scores | None:
        if any(status.run.number not in self.read for status in runs):
            return None
        _refuse_upgrades(self.survey, runs)
        keys = {self.read[status.run.number]: status.run.key for status in runs}
        data = self._dataset(search, list(keys))
        samples.refuse_idle_switches(data)
        if search.until_decided:
            _refuse_uneven_ends(data)
        values = {keys[result]: score for result, score in data.scores.items()}
        seed_ignored = {keys[result] for result in data.ignoring_seeds} if search.until_decided else ()
        return Scores(values, data.score_name, data.lower, tuple(notes.doubts(data)), seed_ignored)

    def _dataset(self, search: Search, results: list[Record]) -> Dataset:
        """Return the dataset for the search's metric. Raise if it is unknown whether higher or lower is better."""
        rules = search.rules
        data = Dataset(self.title, results, Scoring.parse(rules.score), score_given=bool(rules.stated_score))
        data.unfiltered = list(self.read.values())
        if error := data.fault:
            raise HtsweepError(str(error), f"{error.hint} (if the program has a bug, fix it and `submit --rerun`)")
        if search.tune:
            data = data.selector
        data.require_direction(_how_to_give_a_goal(search))
        return data


def _how_to_give_a_goal(search: Search) -> str:
    section = "tune" if search.tune else "until_decided"
    return f"write `goal: max` or `goal: min` under `{section}`, or add -s {section}.goal=min, and submit again"


def require_a_goal(state: Survey, search: Search) -> None:
    """Ask for the goal before anything is submitted, if the done runs show that it will be needed."""
    scorer = Scorer(state, search, _READ_SECONDS)
    data = Dataset(scorer.title, list(scorer.read.values()))
    if data.is_scored:
        (data.selector if search.tune else data).require_direction(_how_to_give_a_goal(search))


def _refuse_upgrades(state: Survey, runs: Sequence[RunStatus]) -> None:
    """Raise if external packages differ between the runs. Unlike its code, they can change during a search."""
    if len(set(map(external.key, runs))) < 2:
        return
    if changes := Versions(state.store, state.may_write).package_changes(runs):
        fix = "start a new search with -s name=NAME" if books.has_ranked(state.store) else "submit with --rerun-stale"
        packages = listed(names(itertools.chain(*changes.values())))
        raise HtsweepError(
            f"{packages} changed between the runs that are to be compared",
            f"{fix}, or submit with --accept-changes if the results are not affected",
        )


def _refuse_uneven_ends(data: Dataset) -> None:
    for a, b in itertools.combinations(group(data.records, data.varying).values(), 2):
        if ends := significance.uneven_ends(data, a, b):
            raise HtsweepError(
                f"one method ends at step {min(ends):,.12g} and another at {max(ends):,.12g}",
                f"submit again with -s until_decided.score=at:{min(ends):.12g} or -s until_decided.score=final",
            )


def _is_cached(result: Record, status: RunStatus) -> bool:
    """Return whether a run's metrics are cached. A cache file older than its batch belongs to an earlier attempt."""
    assert result.cache and status.batch
    try:
        return cache.place(result.cache, result.wanted).stat().st_mtime >= status.batch.created
    except FileNotFoundError:
        return False
