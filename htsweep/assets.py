"""The files that htsweep ships: at the root of a checkout, or under htsweep/project/ in a wheel."""

from __future__ import annotations

import hashlib
from pathlib import Path

EXAMPLE = ("generate_commands.py", "train.py", "evaluate.py", "requirements.txt")
FOLDERS = ("condor", "templates")
# The SHA-256 of files as a release wrote them into projects. A copy that nobody has edited follows the built-in one.
_AS_RELEASED = {
    "1cea6aca9184b246",  # condor/chtc.yaml
    "4a59f2fa48167978",  # condor/chtc-ospool.yaml
    "26822d3d1a9bdd7b",  # condor/job_packages.sh
}


def shipped() -> Path:
    package = Path(__file__).resolve().parent
    return package / "project" if (package / "project").is_dir() else package.parent


def project_files() -> list[str]:
    root = shipped()
    kinds = {".sh", ".sub", ".yaml", ".j2", ".def"}  # not what a build job left there
    inside = [path for folder in FOLDERS for path in sorted((root / folder).iterdir()) if path.suffix in kinds]
    return [*EXAMPLE, "submit.sh", "htsweep.yaml", *(path.relative_to(root).as_posix() for path in inside)]


def find(project: Path, name: str) -> Path:
    """The project's own file of that name, else the built-in one. A script from before htsweep does not count."""
    own = project / name
    if not own.is_file():
        return shipped() / name
    content = own.read_bytes()
    superseded = hashlib.sha256(content).hexdigest()[:16] in _AS_RELEASED
    return shipped() / name if superseded or (own.suffix == ".sh" and b"htsweep" not in content) else own
