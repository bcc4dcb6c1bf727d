"""The files that htsweep ships: at the root of a checkout, or under htsweep/project/ in a wheel."""

from __future__ import annotations

from pathlib import Path

EXAMPLE = ("generate_commands.py", "train.py", "evaluate.py", "requirements.txt")
ESSENTIAL = ("htsweep.yaml", "submit.sh")  # `init` always writes these; the rest are examples or have built-in copies
FOLDERS = ("condor", "templates")


def shipped() -> Path:
    """Return the folder that holds the shipped files."""
    package = Path(__file__).resolve().parent
    return package / "project" if (package / "project").is_dir() else package.parent


def project_files() -> list[str]:
    """Return the relative paths of all files that `init` writes for the example project."""
    root = shipped()
    suffixes = {".sh", ".sub", ".yaml", ".j2", ".def"}  # skips the logs that a build job leaves there
    paths = [path for folder in FOLDERS for path in sorted((root / folder).iterdir()) if path.suffix in suffixes]
    return [*EXAMPLE, *ESSENTIAL, *(path.relative_to(root).as_posix() for path in paths)]


def find(project: Path, name: str) -> Path:
    """Return the project's own copy of a shipped file, or else the built-in one.

    A shell script that never mentions htsweep predates the project's use of htsweep, and is ignored.
    """
    copy = project / name
    if not copy.is_file() or (copy.suffix == ".sh" and b"htsweep" not in copy.read_bytes()):
        return shipped() / name
    return copy
