"""Runs of other sweeps that take this one's files."""

from __future__ import annotations

from htsweep.engine.tracker import Tracker
from htsweep.errors import HtsweepError
from htsweep.store.folder import Store
from htsweep.values import LIVE


def sweeps(store: Store) -> list[Store]:
    def takes_from_it(other: Store) -> bool:
        runs = (run for batch in other.batches() for run in batch.runs)
        return any(given.sweep == store.name for run in runs for given in run.command.inputs)

    return [other for other in Store.every(store.project) if other.name != store.name and takes_from_it(other)]


def needed(store: Store) -> dict[int, str]:
    """Its runs whose files a live run has still to be given, or may be given again; each with that run's sweep."""
    return {
        given.run: survey.store.name
        for survey in Tracker(sweeps(store), write=False).look(ask=False)
        for item in survey.runs.values()
        for given in item.run.command.inputs
        if item.state in LIVE and given.sweep == store.name and not (item.batch and item.batch.copy_of)
    }


def refuse_while_needed(store: Store) -> None:
    if other := next(iter(needed(store).values()), None):
        raise HtsweepError(f"live runs of {other} need the files of {store.name}", f"wait for {other}, or cancel it")
