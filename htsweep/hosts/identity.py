"""A project's ID, which tells it from others of the same name. A moved project keeps it; a copy gets a new one."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from htsweep.files import write_text
from htsweep.hosts.connection import in_turn
from htsweep.names import HOSTS
from htsweep.store import records

ID_FILE = f"{HOSTS}/id"  # a file of its own, so that a user can write it


@dataclass
class Whereabouts:
    """Where a project was last used, and under which name it was first used."""

    root: str
    name: str  # its folder on a host has this name


def of(root: Path) -> tuple[str, str]:
    """Return the project's ID, which is created if needed, and its default folder on a host."""
    with in_turn(root / HOSTS / "id.lock"):
        path = root / HOSTS / "project.json"
        recorded = records.read_if_whole(path, Whereabouts)
        is_a_copy = recorded and _is_another(Path(recorded.root), root)
        if is_a_copy or not _id(root):
            write_text(root / ID_FILE, f"{os.urandom(8).hex()}\n")
        name = recorded.name if recorded and not is_a_copy else re.sub(r"[^\w.+-]+", "_", root.name, flags=re.A)
        if recorded != Whereabouts(str(root), name):
            records.write(path, Whereabouts(str(root), name))
        return _id(root), f"~/htsweep-projects/{name}"


def _id(root: Path) -> str:
    return (root / ID_FILE).read_text().strip() if (root / ID_FILE).exists() else ""


def _is_another(earlier: Path, root: Path) -> bool:
    """Return whether the project also still exists at its earlier place, so that `root` is a copy."""
    return bool(_id(root)) and _id(earlier) == _id(root) and not earlier.samefile(root)
