"""External packages: those that a run found outside its job, such as in an environment that `setup` activates."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from htsweep.run_status import RunStatus
from htsweep.staging import file_hashes
from htsweep.store import records
from htsweep.store.sweep_folder import Store
from htsweep.worker.outbox import outcome_name
from htsweep.worker.spec import FullOutcome


class ExternalPackages(NamedTuple):
    """The packages that a run found outside its job, and the folders that hold them."""

    checksum: str
    packages: file_hashes.FileIndex
    folders: tuple[str, ...]  # empty unless all of them are visible from this machine

    def save(self, store: Store) -> None:
        """Write the packages to a sweep's records, for later commands and for bundles, which lack the outcomes."""
        file_hashes.write_index(store.records, f"external-{self.checksum}", self.packages)


def external_key(status: RunStatus) -> str:
    """Return a key that is equal for runs with the same external packages and folders, or "" if there are none."""
    return status.outcome.get("external", "") if status.outcome else ""


def external_folders(status: RunStatus) -> list[str]:
    return external_key(status).split(os.pathsep)[1:]


def load_external_packages(store: Store, status: RunStatus, may_write: bool) -> ExternalPackages:
    """Return a run's external packages. If their list is lost, its checksum still tells them apart from others."""
    assert status.batch
    checksum = external_key(status).partition(os.pathsep)[0]
    folders = tuple(external_folders(status))
    visible = folders if all(map(os.path.isdir, folders)) else ()
    path = file_hashes.index_path(store.records, f"external-{checksum}")
    if saved := records.read_if_valid(path, file_hashes.IndexRecord):
        return ExternalPackages(checksum, saved.entries, visible)
    outcome = records.read_if_valid(store.folder / outcome_name(status.batch.number, status.run.number), FullOutcome)
    if not outcome or "external_packages" not in outcome:
        return ExternalPackages(checksum, {"versions": checksum}, ())
    packages = ExternalPackages(checksum, outcome["external_packages"], visible)
    if may_write:
        with suppress(OSError):
            packages.save(store)
    return packages
