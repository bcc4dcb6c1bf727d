"""Which files an unfinished run can go on from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from htsweep.engine import leftovers
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store.folder import Store
from htsweep.store.merged import Ledger
from htsweep.store.tarballs import is_usable
from htsweep.units import plural
from htsweep.values import Key
from htsweep.worker import outputs
from htsweep.worker.outbox import tarball_name


def tarballs(store: Store, runs: Sequence[RunStatus]) -> dict[Key, str]:
    """Where each one's will lie, below the sweep's folder, once the run is sent again."""
    if any(item.batch and item.batch.settings.nodes > 1 for item in runs):
        raise HtsweepError("a run on several nodes cannot be resumed", "leave --resume out, to start it again")
    found = {item.run.key: tarball for item in runs if (tarball := _last(store, item))}
    if afresh := [item.run.number for item in runs if item.run.key not in found and item.attempts]:
        log.warning(f"no files came home of {plural(len(afresh), 'run')}, such as run {afresh[0]}: those start afresh")
    if lack := next(_lacks(Ledger(store), runs), None):
        log.warning(lack)
    return found


def _lacks(ledger: Ledger, runs: Sequence[RunStatus]) -> Iterator[str]:
    for item in runs:
        assert item.batch
        without = f"run {item.run.number} goes on without"
        for name in ledger.pruned(item.run.number, item.batch.number):
            yield f"{without} {name}, which has been pruned"
        for row in leftovers.left(item):
            if row.why == outputs.TOO_LARGE:
                yield f"{without} {row.name}, which was over max_outputs; a file that `outputs` names always comes home"


def _last(store: Store, item: RunStatus) -> str | None:
    assert item.batch
    number = item.run.number
    if earlier := fallback(store, item):
        return earlier
    is_there = is_usable(store.tarball(number), item.batch.stamp)
    return f"{store.attempt(item.batch, number)}/{tarball_name(number)}" if is_there else None


def fallback(store: Store, item: RunStatus) -> str | None:
    """What a run was resumed from, if its attempt left nothing, or ended before those files were put back."""
    earlier = item.batch and item.batch.resumed.get(item.run.number)
    if not (item.batch and earlier and item.state != "done" and (store.folder / earlier).exists()):
        return None
    went_on = item.outcome and item.outcome["checkpoints"]  # the earlier attempt counts as one
    return None if went_on and is_usable(store.tarball(item.run.number), item.batch.stamp) else earlier
