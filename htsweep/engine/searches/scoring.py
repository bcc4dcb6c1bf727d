"""The scores of a search's runs. Their files are read as they come home, a few seconds' worth at a time."""

from __future__ import annotations

import time
from collections.abc import Sequence

from htsweep.engine.tracker import Survey
from htsweep.planners.base import Scores
from htsweep.planners.search_values import Search
from htsweep.results import cache, notes
from htsweep.results.dataset import Dataset
from htsweep.results.runs import Record
from htsweep.results.scores import Scoring
from htsweep.states import RunStatus
from htsweep.store.merged import Ledger


class Scorer:
    def __init__(self, survey: Survey, search: Search, seconds: float) -> None:
        """Reads the done runs that are not in the cache yet, for about so long."""
        self.title, ledger, deadline = survey.store.name, Ledger(survey.store), time.monotonic() + seconds
        self.read: dict[int, Record] = {}
        for item in (item for item in survey.runs.values() if item.state == "done"):
            record = Record(self.title, item.run.number, item.run.seed, "done", {}, wanted=search.metric)
            record.find_files(ledger, item.only_merged)
            if not _is_cached(record, item):
                if time.monotonic() > deadline:
                    continue
                record.metrics()
            self.read[record.run] = record

    def __call__(self, search: Search, runs: Sequence[RunStatus]) -> Scores | None:
        if any(item.run.number not in self.read for item in runs):
            return None
        keys = {self.read[item.run.number]: item.run.key for item in runs}
        data = Dataset(self.title, list(keys), Scoring.parse(search.rules.score))
        values = {keys[record]: score for record, score in data.scores.items()}
        doubts = filter(None, [notes.assumed(data, "`goal: max` or `goal: min`"), *notes.doubts(data)])
        return Scores(values, data.score_name, data.lower, tuple(doubts))


def _is_cached(record: Record, item: RunStatus) -> bool:
    """What is older than the run's batch is of an earlier attempt."""
    assert record.cache and item.batch
    try:
        return cache.place(record.cache, record.wanted).stat().st_mtime >= item.batch.created
    except FileNotFoundError:
        return False
