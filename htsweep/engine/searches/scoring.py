"""The scores of a search's runs. Their files are read as they come home, a few seconds' worth at a time."""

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

_READ_SECONDS = 1  # seconds that `submit` spends on reading runs, to see what their metric is


class Scorer:
    def __init__(self, survey: Survey, search: Search, seconds: float) -> None:
        """Reads the done runs that are not in the cache yet, for about so long."""
        self.title, ledger, deadline = survey.store.name, Ledger(survey.store), time.monotonic() + seconds
        self.survey = survey
        self.read: dict[int, Record] = {}
        off_by_default = survey.search.settings.off_by_default if survey.search else []
        rows = params.configurations(distinct(item.run.command for item in survey.runs.values()))
        for item in (item for item in survey.runs.values() if item.state == "done"):
            record = Record(self.title, item.run.number, item.run.seed, "done", rows[item.run.command])
            record.wanted, record.select_by, record.repeats = search.metric, search.select_by, search.repeats
            record.command, record.off_by_default = item.run.command, off_by_default
            record.find_files(ledger, item.only_merged)
            if not _is_cached(record, item):
                if time.monotonic() > deadline:
                    continue
                record.metrics()
            self.read[record.run] = record

    def __call__(self, search: Search, runs: Sequence[RunStatus]) -> Scores | None:
        if any(item.run.number not in self.read for item in runs):
            return None
        _refuse_upgrades(self.survey, runs)
        keys = {self.read[item.run.number]: item.run.key for item in runs}
        data = self._dataset(search, list(keys))
        samples.refuse_idle_switches(data)
        if search.until_decided:
            _refuse_uneven_ends(data)
        values = {keys[record]: score for record, score in data.scores.items()}
        fixed = {keys[record] for record in data.ignoring_seeds} if search.until_decided else ()
        return Scores(values, data.score_name, data.lower, tuple(notes.doubts(data)), fixed)

    def _dataset(self, search: Search, records: list[Record]) -> Dataset:
        """Return the runs with the metric that the search goes by. Raises if it is not known which way is better."""
        rules = search.rules
        data = Dataset(self.title, records, Scoring.parse(rules.score), score_given=bool(rules.stated_score))
        data.unfiltered = list(self.read.values())
        if fault := data.fault:
            raise HtsweepError(str(fault), f"{fault.hint} (if the program is at fault, fix it and `submit --rerun`)")
        if search.tune:
            data = data.selector
        data.require_direction(_how_to_give_a_goal(search))
        return data


def _how_to_give_a_goal(search: Search) -> str:
    section = "tune" if search.tune else "until_decided"
    return f"write `goal: max` or `goal: min` under `{section}`, or add -s {section}.goal=min, and submit again"


def require_a_goal(survey: Survey, search: Search) -> None:
    """Ask for the goal before anything is submitted, if the runs that are done show that it will be needed."""
    scorer = Scorer(survey, search, _READ_SECONDS)
    data = Dataset(scorer.title, list(scorer.read.values()))
    if data.is_scored:
        (data.selector if search.tune else data).require_direction(_how_to_give_a_goal(search))


def _refuse_upgrades(survey: Survey, runs: Sequence[RunStatus]) -> None:
    """A search's code is fixed when it is submitted, but packages outside its jobs can change while it runs."""
    if len(set(map(external.key, runs))) < 2:
        return
    if found := Versions(survey.store, survey.may_write).package_changes(runs):
        again = "search anew with -s name=NAME" if books.has_ranked(survey.store) else "submit with --rerun-stale"
        raise HtsweepError(
            f"{listed(names(itertools.chain(*found.values())))} changed between the runs that are to be compared",
            f"{again}, or submit with --accept-changes if the results are not affected",
        )


def _refuse_uneven_ends(data: Dataset) -> None:
    for a, b in itertools.combinations(group(data.records, data.varying).values(), 2):
        if ends := significance.uneven_ends(data, a, b):
            raise HtsweepError(
                f"one method ends at step {min(ends):,.12g} and another at {max(ends):,.12g}",
                f"submit again with -s until_decided.score=at:{min(ends):.12g} or -s until_decided.score=final",
            )


def _is_cached(record: Record, item: RunStatus) -> bool:
    """What is older than the run's batch is of an earlier attempt."""
    assert record.cache and item.batch
    try:
        return cache.place(record.cache, record.wanted).stat().st_mtime >= item.batch.created
    except FileNotFoundError:
        return False
