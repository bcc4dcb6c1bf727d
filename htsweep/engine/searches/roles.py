"""What each run of a raced sweep has served for. An evaluation has the role of the run that it evaluates."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from htsweep.engine.searches import books, standing
from htsweep.engine.tracker import Tracker
from htsweep.names import CHOOSING, CONFIRMING, OTHER
from htsweep.planners.search_values import Search
from htsweep.states import RunStatus
from htsweep.store.folder import Store


def of(store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    """By run number. It is empty if nothing was raced."""
    races = [search for search in books.searches(store.batches()) if search.tune]
    return _in_races(races, store, runs) if races else _inherited(store, runs)


def _in_races(races: list[Search], store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    """A seed that has ever chosen confirms nothing, and a setting that has since been beaten has nothing to confirm."""
    found = standing.planned(races[-1], store, {item.run.key: item for item in runs}, store.batches())
    choosing = {seed for race in races for seed in race.seeds}
    confirming = {(one.winner.key, seed) for one in found.courses if one.winner for seed in races[-1].fresh}

    def role(item: RunStatus) -> str:
        if item.run.seed in choosing:
            return CHOOSING
        return CONFIRMING if item.run.key in confirming else OTHER

    return {item.run.number: role(item) for item in runs}


def _inherited(store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    @functools.cache
    def of_source(name: str) -> dict[int, str]:
        source = Store.of(store.project, name)
        if not any(batch.is_search or batch.runs[0].command.inputs for batch in source.batches()):
            return {}
        (survey,) = Tracker([source], write=False).look(ask=False)
        return of(source, list(survey.runs.values()))

    sources = ((item.run.number, given) for item in runs for given in item.run.command.inputs)
    return {number: role for number, given in sources if (role := of_source(given.sweep).get(given.run))}
