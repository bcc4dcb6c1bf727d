"""What tells a project from another of its name. It survives a move of the folder, and a copy gets its own."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from htsweep.files import write_text
from htsweep.hosts.connection import in_turn
from htsweep.names import HOSTS
from htsweep.store import records

ID_FILE = f"{HOSTS}/id"  # apart, so that a user can write it


@dataclass
class Whereabouts:
    root: str  # when it was last used
    name: str  # when it was first used, which its folder on a host is named after


def of(root: Path) -> tuple[str, str]:
    """The project's id, and its folder on a host unless the settings name one."""
    with in_turn(root / HOSTS / "id.lock"):
        path = root / HOSTS / "project.json"
        known = records.read_if_whole(path, Whereabouts)
        is_a_copy = known and _is_another(Path(known.root), root)
        if is_a_copy or not _id(root):
            write_text(root / ID_FILE, f"{os.urandom(8).hex()}\n")
        name = known.name if known and not is_a_copy else re.sub(r"[^\w.+-]+", "_", root.name, flags=re.A)
        if known != Whereabouts(str(root), name):
            records.write(path, Whereabouts(str(root), name))
        return _id(root), f"~/htsweep-projects/{name}"


def _id(root: Path) -> str:
    return (root / ID_FILE).read_text().strip() if (root / ID_FILE).exists() else ""


def _is_another(earlier: Path, root: Path) -> bool:
    """Whether the project is still where it was, too."""
    return bool(_id(root)) and _id(earlier) == _id(root) and not earlier.samefile(root)
