"""harvest.json: the resources and scores of each configuration's earlier runs, kept for later sweeps."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict

from htsweep.config.project import Project
from htsweep.model import parameters
from htsweep.model.values import Command
from htsweep.store import records
from htsweep.util.files import damaged_file_error

FILE = "harvest.json"


class HarvestEntry(TypedDict, total=False):
    """The measurements of one configuration."""

    memory_gb: float
    disk_gb: float
    seconds: float
    budget: float
    baseline: dict[str, float]  # by the score's name


@dataclass
class Harvest:
    KIND = "harvest"

    configurations: dict[str, HarvestEntry] = field(default_factory=dict)

    def lookup(self, command: Command) -> HarvestEntry:
        """Return a command's entry, or else the entry for the same arguments in another order."""
        if not self.configurations:
            return {}
        key = _key(command)
        return self.configurations.get(key) or self._in_any_order.get(_unordered_key(key), {})

    @cached_property
    def _in_any_order(self) -> dict[Hashable, HarvestEntry]:
        try:
            return {_unordered_key(key): entry for key, entry in self.configurations.items()}
        except (ValueError, TypeError, LookupError):
            raise damaged_file_error(FILE, "a key is not a command") from None


def _key(command: Command) -> str:
    return json.dumps(command.key, ensure_ascii=False)


def _unordered_key(key: str) -> Hashable:
    argv, *rest = json.loads(key)
    return parameters.unordered_key(argv), *rest


def read(project: Project) -> Harvest:
    return records.read(project.root / FILE, Harvest) or Harvest()


def update(project: Project, entries: Mapping[Command, HarvestEntry]) -> None:
    """Add entries to the project's harvest.json, replacing those of the same commands."""
    known = read(project).configurations | {_key(command): entry for command, entry in entries.items()}
    records.write(project.root / FILE, Harvest(known), indent=1)
