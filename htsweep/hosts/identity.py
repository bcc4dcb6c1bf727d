"""A project's ID, which tells it from others of the same name. A moved project keeps it; a copy gets a new one."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from htsweep.files import write_text
from htsweep.hosts.connection import file_lock
from htsweep.names import HOSTS_FOLDER
from htsweep.store import records

ID_FILE = f"{HOSTS_FOLDER}/id"  # a file of its own, so that a user can write it


@dataclass
class ProjectLocation:
    """Where a project was last used, and under which name it was first used."""

    root: str
    name: str  # its folder on a host has this name


def identify_project(root: Path) -> tuple[str, str]:
    """Return the project's ID, which is created if needed, and its default folder on a host."""
    with file_lock(root / HOSTS_FOLDER / "id.lock"):
        path = root / HOSTS_FOLDER / "project.json"
        recorded = records.read_if_valid(path, ProjectLocation)
        is_a_copy = recorded and _is_copy(Path(recorded.root), root)
        if is_a_copy or not _read_id(root):
            write_text(root / ID_FILE, f"{os.urandom(8).hex()}\n")
        name = recorded.name if recorded and not is_a_copy else re.sub(r"[^\w.+-]+", "_", root.name, flags=re.A)
        if recorded != ProjectLocation(str(root), name):
            records.write(path, ProjectLocation(str(root), name))
        return _read_id(root), f"~/htsweep-projects/{name}"


def _read_id(root: Path) -> str:
    return (root / ID_FILE).read_text().strip() if (root / ID_FILE).exists() else ""


def _is_copy(earlier: Path, root: Path) -> bool:
    """Return whether the project also still exists at its earlier place, so that `root` is a copy."""
    return bool(_read_id(root)) and _read_id(earlier) == _read_id(root) and not earlier.samefile(root)
