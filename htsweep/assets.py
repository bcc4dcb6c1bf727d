"""The files that htsweep ships: at the root of a checkout, or under htsweep/project/ in a wheel."""

from __future__ import annotations

from pathlib import Path

EXAMPLE = ("generate_commands.py", "train.py", "evaluate.py", "requirements.txt")
FOLDERS = ("condor", "templates")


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
    return own if own.is_file() and (own.suffix != ".sh" or b"htsweep" in own.read_bytes()) else shipped() / name
