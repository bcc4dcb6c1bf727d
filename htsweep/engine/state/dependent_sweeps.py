"""Finding the other sweeps that use a sweep's files as inputs."""

from __future__ import annotations

from htsweep.engine.state.tracker import Tracker
from htsweep.model.errors import HtsweepError
from htsweep.model.values import ACTIVE_STATES
from htsweep.store.sweep_folder import Store


def find_dependents(store: Store) -> list[Store]:
    """Return the other sweeps that take inputs from this sweep."""

    def takes_from_it(other: Store) -> bool:
        runs = (run for batch in other.batches() for run in batch.runs)
        return any(source.sweep == store.name for run in runs for source in run.command.inputs)

    return [other for other in Store.all_sweeps(store.project) if other.name != store.name and takes_from_it(other)]


def find_needed_runs(store: Store) -> dict[int, str]:
    """Return the runs whose files an active run of another sweep may still need, each with that sweep's name."""
    return {
        source.run: sweep_state.store.name
        for sweep_state in Tracker(find_dependents(store), write=False).poll(query_queue=False)
        for item in sweep_state.runs.values()
        for source in item.run.command.inputs
        if item.state in ACTIVE_STATES and source.sweep == store.name and not (item.batch and item.batch.copy_of)
    }


def refuse_while_needed(store: Store) -> None:
    if other := next(iter(find_needed_runs(store).values()), None):
        raise HtsweepError(f"active runs of {other} need the files of {store.name}", f"wait for {other}, or cancel it")
