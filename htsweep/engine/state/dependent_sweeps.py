"""Finding the other sweeps that use a sweep's files as inputs."""

from __future__ import annotations

from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.model.values import ACTIVE_STATES
from htsweep.store.sweep_folder import Store


def find_dependents(store: Store) -> list[Store]:

    others = (other for other in Store.all_sweeps(store.project) if other.name != store.name)
    return [other for other in others if store.name in _input_sweeps(other)]


def _input_sweeps(store: Store) -> set[str]:
    return {source.sweep for batch in store.batches() for run in batch.runs for source in run.command.inputs}


def find_needed_runs(store: Store) -> dict[int, str]:
    """Return the runs whose files an active run of another sweep may still need, each with that sweep's name."""
    return {
        source.run: state.store.name
        for state in Tracker(find_dependents(store), may_write=False).poll(query_queue=False)
        for item in state.runs.values()
        for source in item.run.command.inputs
        if item.state in ACTIVE_STATES and source.sweep == store.name and not (item.batch and item.batch.copy_of)
    }


def refuse_while_needed(store: Store) -> None:
    if other := next(iter(find_needed_runs(store).values()), None):
        raise HtsweepError(f"active runs of {other} need the files of {store.name}", f"wait for {other}, or cancel it")
