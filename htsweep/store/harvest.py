"""harvest.json: the resources and scores of each configuration's earlier runs, kept for later sweeps."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypedDict

from htsweep import params
from htsweep.config.project import Project
from htsweep.files import damaged
from htsweep.store import records
from htsweep.values import Command

FILE = "harvest.json"


class Measured(TypedDict, total=False):
    """The measurements of one configuration."""

    memory_gb: float
    disk_gb: float
    seconds: float
    budget: float
    baseline: dict[str, float]  # by the score's name


@dataclass
class Harvest:
    KIND = "harvest"

    configurations: dict[str, Measured] = field(default_factory=dict)

    def of(self, command: Command) -> Measured:
        """Return a command's entry, or else the entry for the same arguments in another order."""
        if not self.configurations:
            return {}
        key = _key(command)
        return self.configurations.get(key) or self._in_any_order.get(_unordered(key), {})

    @cached_property
    def _in_any_order(self) -> dict[Hashable, Measured]:
        try:
            return {_unordered(key): entry for key, entry in self.configurations.items()}
        except (ValueError, TypeError, LookupError):
            raise damaged(FILE, "a key is not a command") from None


def _key(command: Command) -> str:
    return json.dumps(command.key, ensure_ascii=False)


def _unordered(key: str) -> Hashable:
    argv, *rest = json.loads(key)
    return params.unordered(argv), *rest


def read(project: Project) -> Harvest:
    return records.read(project.root / FILE, Harvest) or Harvest()


def update(project: Project, entries: Mapping[Command, Measured]) -> None:
    """Add entries to the project's harvest.json, replacing those of the same commands."""
    known = read(project).configurations | {_key(command): entry for command, entry in entries.items()}
    records.write(project.root / FILE, Harvest(known), indent=1)
