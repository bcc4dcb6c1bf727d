"""External packages: those that a run found outside its job, such as in an environment that `setup` activates."""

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
    """The packages that a run found outside its job, and the folders that hold them."""

    checksum: str
    packages: indexes.Index
    folders: tuple[str, ...]  # empty unless all of them are visible from this machine

    def save(self, store: Store) -> None:
        """Write the packages to a sweep's records, for later commands and for bundles, which lack the outcomes."""
        indexes.write(store.records, f"external-{self.checksum}", self.packages)


def key(status: RunStatus) -> str:
    """Return a key that is equal for runs with the same external packages and folders, or "" if there are none."""
    return status.outcome.get("external", "") if status.outcome else ""


def folders(status: RunStatus) -> list[str]:
    return key(status).split(os.pathsep)[1:]


def load(store: Store, status: RunStatus, may_write: bool) -> External:
    """Return a run's external packages. If their list is lost, its checksum still tells them apart from others."""
    assert status.batch
    checksum = key(status).partition(os.pathsep)[0]
    visible = tuple(folders(status)) if all(map(os.path.isdir, folders(status))) else ()
    if saved := records.read_if_whole(indexes.path_in(store.records, f"external-{checksum}"), indexes.IndexRecord):
        return External(checksum, saved.entries, visible)
    outcome = records.read_if_whole(store.folder / outcome_name(status.batch.number, status.run.number), FullOutcome)
    if not outcome or "external_packages" not in outcome:
        return External(checksum, {"versions": checksum}, ())
    packages = External(checksum, outcome["external_packages"], visible)
    if may_write:
        with suppress(OSError):
            packages.save(store)
    return packages
