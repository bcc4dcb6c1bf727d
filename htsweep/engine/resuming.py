"""Which files an unfinished run can go on from."""

from __future__ import annotations

from collections.abc import Sequence

from htsweep.engine import leftovers
from htsweep.errors import HtsweepError
from htsweep.progress import log
from htsweep.states import RunStatus
from htsweep.store.folder import Store
from htsweep.store.tarballs import Verdicts
from htsweep.units import plural
from htsweep.values import Key
from htsweep.worker import outputs
from htsweep.worker.outbox import tarball_name


def tarballs(store: Store, runs: Sequence[RunStatus]) -> dict[Key, str]:
    """Where each one's will lie, below the sweep's folder, once the run is sent again."""
    if any(item.batch and item.batch.settings.nodes > 1 for item in runs):
        raise HtsweepError("a run on several nodes cannot be resumed", "leave --resume out, to start it again")
    verdicts = Verdicts(store)
    found = {item.run.key: tarball for item in runs if (tarball := _last(store, verdicts, item))}
    if afresh := [item.run.number for item in runs if item.run.key not in found and item.attempts]:
        log.warning(f"no files came home of {plural(len(afresh), 'run')}, such as run {afresh[0]}: those start afresh")
    lacking = [row for item in runs for row in leftovers.left(item) if row.why == outputs.TOO_LARGE]
    if lacking:
        first = f"run {lacking[0].item.run.number} goes on without {lacking[0].name}, which was over max_outputs"
        log.warning(f"{first}; a file that `outputs` names comes home whatever its size")
    return found


def _last(store: Store, verdicts: Verdicts, item: RunStatus) -> str | None:
    """An attempt that left nothing gives way to the one that it was itself resumed from, and to no other."""
    assert item.batch
    number = item.run.number
    if not verdicts.problem(number, item.outcome["tarball_bytes"] if item.outcome else 0, item.batch.stamp):
        return f"{store.attempt(item.batch, number)}/{tarball_name(number)}"
    earlier = item.batch.resumed.get(number)
    return earlier if earlier and (store.folder / earlier).exists() else None
