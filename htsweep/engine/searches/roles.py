"""The role of each run in tuning: choosing a winner, confirming it, or neither."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep import params
from htsweep.engine.searches import books, standing
from htsweep.engine.tracker import Tracker
from htsweep.names import ROLE_CHOOSING, ROLE_CONFIRMING, ROLE_OTHER
from htsweep.planners.search_values import Search, grouping_parameters
from htsweep.planners.searches import grouping
from htsweep.states import RunStatus
from htsweep.store.folder import Store
from htsweep.values import TuningInfo, unique_commands


def tuning_info(store: Store, runs: Sequence[RunStatus]) -> TuningInfo:
    """Return the role of each run, and the tuned parameters. An evaluation has the role of its training run."""
    tunings = [search for search in books.read_searches(store.batches()) if search.tune]
    return (
        TuningInfo(_seed_roles(tunings, store, runs), _tuned_parameters(tunings[-1], runs))
        if tunings
        else _inherited_tuning_info(store, runs)
    )


def _seed_roles(tunings: list[Search], store: Store, runs: Sequence[RunStatus]) -> dict[int, str]:
    """Return each run's role, by run number.

    A seed that was ever used to choose cannot confirm, and only the runs of a current winner can.
    """
    search_status = standing.planned_search_status(
        tunings[-1], store, {status.run.key: status for status in runs}, store.batches()
    )
    choosing = {seed for tuning in tunings for seed in tuning.seeds}
    winners = {tunings[-1].configuration_key(progress.winner) for progress in search_status.groups if progress.winner}

    def role(status: RunStatus) -> str:
        if status.run.seed in choosing:
            return ROLE_CHOOSING
        confirms = status.run.seed in tunings[-1].fresh and tunings[-1].configuration_key(status.run.command) in winners
        return ROLE_CONFIRMING if confirms else ROLE_OTHER

    return {status.run.number: role(status) for status in runs}


def _tuned_parameters(tuning: Search, runs: Sequence[RunStatus]) -> list[str]:
    rows = params.parse_configurations(status.run.command for status in runs)
    groups = grouping.group_commands(rows, grouping_parameters(tuning.groups))
    differing = {
        name for group in groups for name in params.find_differing([rows[command] for command in group.commands])
    }
    return sorted(differing.difference(tuning.repeats))


def _inherited_tuning_info(store: Store, runs: Sequence[RunStatus]) -> TuningInfo:
    inputs = [(status.run.number, origin) for status in runs for origin in status.run.command.inputs]
    sources = {
        name: _source_tuning_info(Store.for_sweep(store.project, name))
        for name in {origin.sweep for _, origin in inputs}
    }
    roles = {number: role for number, origin in inputs if (role := sources[origin.sweep].roles.get(origin.run))}
    tuned = sorted({name for source in sources.values() for name in source.tuned})
    return TuningInfo(roles, _inherited_names(tuned, runs) if tuned else [])


def _inherited_names(names: list[str], runs: Sequence[RunStatus]) -> list[str]:
    """Return the names that a source's parameters have here: `train.NAME` if the evaluation sets NAME itself."""
    commands = unique_commands(status.run.command for status in runs)
    present = {name for command in commands for name in params.parse_command(command)}
    return [f"train.{name}" if f"train.{name}" in present else name for name in names]


def _source_tuning_info(source: Store) -> TuningInfo:
    if not any(batch.is_search or batch.runs[0].command.inputs for batch in source.batches()):
        return TuningInfo({}, [])
    (state,) = Tracker([source], write=False).poll(query_queue=False)
    return tuning_info(source, list(state.runs.values()))
