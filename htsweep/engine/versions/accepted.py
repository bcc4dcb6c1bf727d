"""The changes of which a user has said that they do not affect results. They hold for the whole project."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Optional

from htsweep.config.project import Project
from htsweep.staging.indexes import short_hash
from htsweep.store import records

FOLDER = "results/.accepted"


@dataclass
class Acceptance:
    """Values are stored as hashes, since a setting's text may be private."""

    same: list[tuple[str, list[str]]]  # the name of a file or setting, and values of it that give the same results
    configurations: Optional[list[str]] = None  # if it was accepted for a selection of runs


def files(project: Project) -> list[Path]:
    return sorted(project.root.glob(f"{FOLDER}/*.json"))


class Accepted:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._classes: dict[tuple[int, ...], dict[tuple[str, str], set[str]]] = {}

    @cached_property
    def _records(self) -> list[Acceptance]:
        return [found for path in files(self.project) if (found := records.read(path, Acceptance))]

    @cached_property
    def _selections(self) -> dict[str, tuple[int, ...]]:
        """The records that hold only for some configurations, by configuration."""
        found: dict[str, tuple[int, ...]] = {}
        for number, record in enumerate(self._records):
            for configuration in record.configurations or ():
                found[configuration] = (*found.get(configuration, ()), number)
        return found

    def covers(self, name: str, before: Iterable[str], after: Iterable[str], configuration: str = "") -> bool:
        """Return whether accepted changes, one or several in a row, lead from one side to the other."""
        if not self._records:
            return False
        classes = self._same(self._selections.get(configuration, ()))
        same = (classes.get((name, short_hash(value)), set()) for value in before)
        return not set(map(short_hash, after)).isdisjoint(set().union(*same))

    def _same(self, selected: tuple[int, ...]) -> dict[tuple[str, str], set[str]]:
        """Return, for each name and value, all the values that give the same results."""
        if selected not in self._classes:
            classes = self._classes[selected] = {}
            holding = (one for n, one in enumerate(self._records) if one.configurations is None or n in selected)
            for name, values in (pair for record in holding for pair in record.same):
                joined = set(values).union(*(classes.get((name, value), ()) for value in values))
                classes.update(((name, value), joined) for value in joined)
        return self._classes[selected]

    def add(
        self,
        changes: Iterable[tuple[str, Sequence[str], Sequence[str]]],
        configurations: Collection[str] | None,
        may_write: bool,
    ) -> Path:
        """Each change is a name, and the values that stand for each of its sides. Returns the new record's path."""
        same = sorted({(name, *sorted(map(short_hash, {*before, *after}))) for name, before, after in changes})
        record = Acceptance([(one[0], list(one[1:])) for one in same], sorted(configurations or ()) or None)
        path = self.project.root / FOLDER / f"{short_hash(vars(record))}.json"
        self._records.append(record)
        self._classes.clear()
        vars(self).pop("_selections", None)
        if may_write:
            records.write(path, record)
        return path
