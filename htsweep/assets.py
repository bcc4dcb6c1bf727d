"""The files that htsweep ships: at the root of a checkout, or under htsweep/project/ in a wheel."""

from __future__ import annotations

import hashlib
from pathlib import Path

EXAMPLE = ("generate_commands.py", "train.py", "evaluate.py", "requirements.txt")
ESSENTIAL = ("htsweep.yaml", "submit.sh")  # the others have built-in copies
FOLDERS = ("condor", "templates")
# What `init` once wrote. A copy that nobody has edited gives way to today's file.
_SUPERSEDED = {"templates/report.html.j2": "a4be1045e3dfde166942dfb8e88114e0478d20e8806ef767c23398819461a1d8"}


def shipped() -> Path:
    package = Path(__file__).resolve().parent
    return package / "project" if (package / "project").is_dir() else package.parent


def project_files() -> list[str]:
    root = shipped()
    kinds = {".sh", ".sub", ".yaml", ".j2", ".def"}  # not what a build job left there
    inside = [path for folder in FOLDERS for path in sorted((root / folder).iterdir()) if path.suffix in kinds]
    return [*EXAMPLE, *ESSENTIAL, *(path.relative_to(root).as_posix() for path in inside)]


def find(project: Path, name: str) -> Path:
    """The project's own file of that name, else the built-in one. A script from before htsweep does not count."""
    own = project / name
    if not own.is_file() or (own.suffix == ".sh" and b"htsweep" not in own.read_bytes()):
        return shipped() / name
    is_superseded = name in _SUPERSEDED and hashlib.sha256(own.read_bytes()).hexdigest() == _SUPERSEDED[name]
    return shipped() / name if is_superseded else own
