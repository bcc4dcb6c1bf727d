"""The files that htsweep ships: at the root of a checkout, or under htsweep/project/ in a wheel."""

from __future__ import annotations

from pathlib import Path

EXAMPLE_FILES = ("generate_commands.py", "train.py", "evaluate.py", "requirements.txt")
# `init` always writes these. The other files are examples or have built-in copies.
ESSENTIAL_FILES = ("htsweep.yaml", "submit.sh")
FOLDERS = ("condor", "templates")


def root_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    return package / "project" if (package / "project").is_dir() else package.parent


def project_files() -> list[str]:
    """Return the relative paths of all files that `init` writes for the example project."""
    root = root_folder()
    suffixes = {".sh", ".sub", ".yaml", ".j2", ".def"}  # skips the logs that a build job leaves there
    paths = [path for folder in FOLDERS for path in sorted((root / folder).iterdir()) if path.suffix in suffixes]
    return [*EXAMPLE_FILES, *ESSENTIAL_FILES, *(path.relative_to(root).as_posix() for path in paths)]


def find(project: Path, name: str) -> Path:
    """Return the project's own copy of a shipped file, or else the built-in one.

    A shell script that never mentions htsweep predates the project's use of htsweep, and is ignored.
    """
    copy = project / name
    if not copy.is_file() or (copy.suffix == ".sh" and b"htsweep" not in copy.read_bytes()):
        return root_folder() / name
    return copy
