"""harvest.json: what earlier runs of each configuration needed and scored, for later sweeps."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from htsweep.config.project import Project
from htsweep.files import FORMAT, read_record, write_text
from htsweep.values import Command

FILE = "harvest.json"


def key(command: Command) -> str:
    return json.dumps(command.key, ensure_ascii=False)


def read(project: Project) -> dict[str, dict[str, Any]]:
    return (read_record(project.root / FILE) or {}).get("configurations", {})


def update(project: Project, entries: Mapping[Command, dict[str, Any]]) -> None:
    known = read(project) | {key(command): entry for command, entry in entries.items()}
    write_text(project.root / FILE, json.dumps({"format": FORMAT, "configurations": known}, indent=1) + "\n")
