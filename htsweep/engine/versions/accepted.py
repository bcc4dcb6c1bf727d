"""Changes that the user has accepted as not affecting results. They apply to the whole project."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Optional

from htsweep.config.project import Project
from htsweep.staging.indexes import short_hash
from htsweep.store import records

ACCEPTED_FOLDER = "results/.accepted"


@dataclass
class AcceptanceRecord:
    """The record of one `--accept-changes`. Values are stored as hashes, since a setting's text may be private."""

    same: list[tuple[str, list[str]]]  # the name of a file or setting, with the values that give the same results
    configurations: Optional[list[str]] = None  # set if the changes were accepted only for selected runs


def acceptance_files(project: Project) -> list[Path]:
    return sorted(project.root.glob(f"{ACCEPTED_FOLDER}/*.json"))


class AcceptedChanges:
    """All accepted changes of a project."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._equivalence_cache: dict[tuple[int, ...], dict[tuple[str, str], set[str]]] = {}

    @cached_property
    def _records(self) -> list[AcceptanceRecord]:
        return [record for path in acceptance_files(self.project) if (record := records.read(path, AcceptanceRecord))]

    @cached_property
    def _records_by_configuration(self) -> dict[str, tuple[int, ...]]:
        """The indexes of the records that apply only to some configurations, by configuration."""
        indexes: dict[str, tuple[int, ...]] = {}
        for index, record in enumerate(self._records):
            for configuration in record.configurations or ():
                indexes[configuration] = (*indexes.get(configuration, ()), index)
        return indexes

    def covers(self, name: str, before: Iterable[str], after: Iterable[str], configuration: str = "") -> bool:
        """Return whether one accepted change, or a chain of them, leads from a `before` value to an `after` value."""
        if not self._records:
            return False
        classes = self._equivalent_values(self._records_by_configuration.get(configuration, ()))
        same = (classes.get((name, short_hash(value)), set()) for value in before)
        return not set(map(short_hash, after)).isdisjoint(set().union(*same))

    def _equivalent_values(self, selected: tuple[int, ...]) -> dict[tuple[str, str], set[str]]:
        """Map each name and value to all equivalent values. `selected` indexes the limited records that apply."""
        if selected not in self._equivalence_cache:
            classes = self._equivalence_cache[selected] = {}
            for index, record in enumerate(self._records):
                if record.configurations is None or index in selected:
                    for name, values in record.same:
                        joined = set(values).union(*(classes.get((name, value), ()) for value in values))
                        classes.update(((name, value), joined) for value in joined)
        return self._equivalence_cache[selected]

    def add(
        self,
        changes: Iterable[tuple[str, Sequence[str], Sequence[str]]],
        configurations: Collection[str] | None,
        may_write: bool,
    ) -> Path:
        """Accept changes, each given as a name, old values and new values. Return the path of the new record."""
        same = sorted({(name, *sorted(map(short_hash, {*before, *after}))) for name, before, after in changes})
        record = AcceptanceRecord([(name, hashes) for name, *hashes in same], sorted(configurations or ()) or None)
        path = self.project.root / ACCEPTED_FOLDER / f"{short_hash(vars(record))}.json"
        self._records.append(record)
        self._equivalence_cache.clear()
        vars(self).pop("_selections", None)
        if may_write:
            records.write(path, record)
        return path
