"""What each run of a raced sweep has served for. An evaluation has the role of the run that it evaluates."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep import params
from htsweep.engine.searches import books, standing
from htsweep.engine.tracker import Tracker
from htsweep.names import CHOOSING, CONFIRMING, OTHER
from htsweep.planners.search_values import Search, shared_names
from htsweep.planners.searches import grouping
from htsweep.states import RunStatus
from htsweep.store.folder import Store
from htsweep.values import Raced, distinct


def of(store: Store, runs: Sequence[RunStatus]) -> Raced:
    races = [search for search in books.searches(store.batches()) if search.tune]
    return Raced(_in_races(races, store, runs), _tuned(races[-1], runs)) if races else _inherited(store, runs)


def _in_races(races: list[Search], store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    """A seed that has ever chosen confirms nothing, and a setting that has since been beaten has nothing to confirm."""
    found = standing.planned(races[-1], store, {item.run.key: item for item in runs}, store.batches())
    choosing = {seed for race in races for seed in race.seeds}
    winners = {races[-1].configuration(one.winner) for one in found.courses if one.winner}

    def role(item: RunStatus) -> str:
        if item.run.seed in choosing:
            return CHOOSING
        confirms = item.run.seed in races[-1].fresh and races[-1].configuration(item.run.command) in winners
        return CONFIRMING if confirms else OTHER

    return {item.run.number: role(item) for item in runs}


def _tuned(race: Search, runs: Sequence[RunStatus]) -> list[str]:
    known = params.configurations(item.run.command for item in runs)
    groups = grouping.grouped(known, shared_names(race.groups))
    differing = {name for group in groups for name in params.differing([known[one] for one in group.commands])}
    return sorted(differing.difference(race.repeats))


def _inherited(store: Store, runs: Sequence[RunStatus]) -> Raced:
    inputs = [(item.run.number, given) for item in runs for given in item.run.command.inputs]
    sources = {name: _of_source(Store.of(store.project, name)) for name in {given.sweep for _, given in inputs}}
    roles = {number: role for number, given in inputs if (role := sources[given.sweep].roles.get(given.run))}
    tuned = sorted({name for source in sources.values() for name in source.tuned})
    return Raced(roles, _as_inherited(tuned, runs) if tuned else [])


def _as_inherited(names: list[str], runs: Sequence[RunStatus]) -> list[str]:
    """A source's parameter is called `train.NAME` where the evaluation gives NAME a value of its own."""
    known = {name for command in distinct(item.run.command for item in runs) for name in params.of_command(command)}
    return [f"train.{name}" if f"train.{name}" in known else name for name in names]


def _of_source(source: Store) -> Raced:
    if not any(batch.is_search or batch.runs[0].command.inputs for batch in source.batches()):
        return Raced({}, [])
    (survey,) = Tracker([source], write=False).look(ask=False)
    return of(source, list(survey.runs.values()))
