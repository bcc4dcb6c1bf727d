"""The recipe for requirements.txt."""

from __future__ import annotations

import re
from pathlib import Path

from htsweep.config.settings import EnvironmentSettings
from htsweep.staging import code_snapshot, import_paths
from htsweep.staging.recipes import python_version
from htsweep.staging.recipes.install_steps import PYTHON, InstallSteps, conda_forge_command, quote_path
from htsweep.util.files import read_text

_NAMED = re.compile(r"^\s*(?:-\s+)?(?:(?:-[rc]|--requirement|--constraint)[ =]*)?(\S+)", re.M)
_PACKAGE = re.compile(r"""^[ \t]*(?:- +)?["']?(-e *|--editable[ =]+)?(?:file:)?((?:\.|[\w-]+/)[\w./-]{0,200})""", re.M)
_LOCAL = re.compile(r"""^[\s"'-]*(e\b|editable\b|\.|f\b|find-links|[\w.-]+/)|file:""", re.M)


def with_referenced_files(folder: Path, first: Path) -> list[Path]:
    """Return a file, and the project's files that it names at the start of a line or includes with -r or -c."""
    paths = [first]
    for path in paths:
        if path is first or path.suffix in (".txt", ".in"):
            names = [name for name in _NAMED.findall(read_text(path)) if len(name) < 200]
            candidates = (parent / name for name in names for parent in (path.parent, folder))
            files = (file.resolve() for file in candidates if file.is_file())
            paths += dict.fromkeys(file for file in files if file.is_relative_to(folder) and file not in paths)
    return paths


def packaging_files(folder: Path) -> list[Path]:
    """Return the files that declare a package's dependencies, and the requirements files that they name."""
    packaging = [file for name in import_paths.PACKAGING_FILES if (file := folder / name).is_file()]
    names = {name for file in packaging for name in re.findall(r"\b[\w./-]{1,200}\.(?:txt|in)\b", read_text(file))}
    lists = [folder / name for name in sorted(names) if (folder / name).is_file()]
    return [*packaging, *(file for first in lists for file in with_referenced_files(folder, first))]


def package_contents(package: Path) -> list[Path]:
    """Return the files of a folder or wheel that is installed as a copy."""
    if not package.is_dir():
        return [package] if package.is_file() else []
    entries = code_snapshot.list_files(package, ("/build", "*.egg-info"))
    return [Path(path) for path, _ in entries if Path(path).is_file()]


def files_read_by_install(folder: Path, first: Path) -> list[Path]:
    """Return every project file that installing a requirements file reads, including local packages.

    For an editable package only the packaging files count, because jobs import its code from their snapshot.
    """
    files = with_referenced_files(folder, first)
    for path in [file for file in files if file is first or file.suffix in (".txt", ".in")]:
        for editable, name in _PACKAGE.findall(read_text(path)):
            for package in dict.fromkeys((start / name).resolve() for start in (path.parent, folder)):
                if package.is_relative_to(folder) and (packaging := packaging_files(package)):
                    files += packaging if editable or package == folder else package_contents(package)
    return list(dict.fromkeys(files))


def are_self_contained(files: list[Path]) -> bool:
    """Return whether these files are requirement lists that refer to no other files of the project."""
    return all(file.suffix in (".txt", ".in", ".yml", ".yaml") and not _LOCAL.search(read_text(file)) for file in files)


def make_steps(folder: Path, path: Path, environment: EnvironmentSettings) -> InstallSteps:
    files = files_read_by_install(folder, path)
    return InstallSteps(
        python=[conda_forge_command(python_version.python_spec(folder, environment), "pip")],
        dependencies=[f"{PYTHON} -m pip install --no-cache-dir --requirement {quote_path(folder, path)}"],
        files=files,
        is_self_contained=are_self_contained(files),
    )
