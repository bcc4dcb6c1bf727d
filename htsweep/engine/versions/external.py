"""The packages that a run found outside its job, as in an environment that `setup` activates."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from htsweep.staging import indexes
from htsweep.states import RunStatus
from htsweep.store import records
from htsweep.store.folder import Store
from htsweep.worker.outbox import outcome_name
from htsweep.worker.spec import FullOutcome


class External(NamedTuple):
    checksum: str
    packages: indexes.Index
    folders: tuple[str, ...]  # empty if they cannot all be seen from here

    def save(self, store: Store) -> None:
        """Write the packages to a sweep's records, for later commands and for bundles, which lack the outcomes."""
        indexes.write(store.records, f"external-{self.checksum}", self.packages)


def key(item: RunStatus) -> str:
    """Return what runs share if they found the same packages in the same folders. It is empty if there were none."""
    return item.outcome.get("external", "") if item.outcome else ""


def folders(item: RunStatus) -> list[str]:
    return key(item).split(os.pathsep)[1:]


def load(store: Store, item: RunStatus, may_write: bool) -> External:
    """Return a run's external packages. If their list is lost, its checksum still tells them from others."""
    assert item.batch
    checksum = key(item).partition(os.pathsep)[0]
    visible = tuple(folders(item)) if all(map(os.path.isdir, folders(item))) else ()
    if saved := records.read_if_whole(indexes.path_in(store.records, f"external-{checksum}"), indexes.IndexRecord):
        return External(checksum, saved.entries, visible)
    outcome = records.read_if_whole(store.folder / outcome_name(item.batch.number, item.run.number), FullOutcome)
    if not outcome or "external_packages" not in outcome:
        return External(checksum, {"versions": checksum}, ())
    found = External(checksum, outcome["external_packages"], visible)
    if may_write:
        with suppress(OSError):
            found.save(store)
    return found
