"""The role of each run in tuning: choosing a winner, confirming it, or neither."""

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
    """Return the role of each run, and the tuned parameters. An evaluation has the role of its training run."""
    tunings = [search for search in books.searches(store.batches()) if search.tune]
    return Raced(_in_races(tunings, store, runs), _tuned(tunings[-1], runs)) if tunings else _inherited(store, runs)


def _in_races(tunings: list[Search], store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    """Return each run's role, by run number.

    A seed that was ever used to choose cannot confirm, and only the runs of a current winner can.
    """
    search_status = standing.planned(tunings[-1], store, {status.run.key: status for status in runs}, store.batches())
    choosing = {seed for tuning in tunings for seed in tuning.seeds}
    winners = {tunings[-1].configuration(progress.winner) for progress in search_status.courses if progress.winner}

    def role(status: RunStatus) -> str:
        if status.run.seed in choosing:
            return CHOOSING
        confirms = status.run.seed in tunings[-1].fresh and tunings[-1].configuration(status.run.command) in winners
        return CONFIRMING if confirms else OTHER

    return {status.run.number: role(status) for status in runs}


def _tuned(tuning: Search, runs: Sequence[RunStatus]) -> list[str]:
    rows = params.configurations(status.run.command for status in runs)
    groups = grouping.grouped(rows, shared_names(tuning.groups))
    differing = {name for group in groups for name in params.differing([rows[command] for command in group.commands])}
    return sorted(differing.difference(tuning.repeats))


def _inherited(store: Store, runs: Sequence[RunStatus]) -> Raced:
    inputs = [(status.run.number, origin) for status in runs for origin in status.run.command.inputs]
    sources = {name: _of_source(Store.of(store.project, name)) for name in {origin.sweep for _, origin in inputs}}
    roles = {number: role for number, origin in inputs if (role := sources[origin.sweep].roles.get(origin.run))}
    tuned = sorted({name for source in sources.values() for name in source.tuned})
    return Raced(roles, _as_inherited(tuned, runs) if tuned else [])


def _as_inherited(names: list[str], runs: Sequence[RunStatus]) -> list[str]:
    """Return the names that a source's parameters have here: `train.NAME` if the evaluation sets NAME itself."""
    commands = distinct(status.run.command for status in runs)
    present = {name for command in commands for name in params.of_command(command)}
    return [f"train.{name}" if f"train.{name}" in present else name for name in names]


def _of_source(source: Store) -> Raced:
    if not any(batch.is_search or batch.runs[0].command.inputs for batch in source.batches()):
        return Raced({}, [])
    (state,) = Tracker([source], write=False).look(ask=False)
    return of(source, list(state.runs.values()))
