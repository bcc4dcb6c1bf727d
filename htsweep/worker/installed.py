"""The packages that a Python has, known from the names in its folders, so that it need not be started."""

from __future__ import annotations

import os
import re
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


def package_of(name: str) -> tuple[str, str] | None:
    """Return the package and the version of a name such as numpy-2.1.0.dist-info."""
    if not name.endswith((".dist-info", ".egg-info")) or "-" not in name.rpartition(".")[0]:
        return None
    package, version, *_ = name.rpartition(".")[0].split("-")
    return re.sub(r"[_.]+", "-", package).lower(), version


def packages_in(folders: Iterable[str]) -> dict[str, str]:
    """Return each package's version. The first folder that has a package counts."""
    found: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            found = {**dict(filter(None, map(package_of, sorted(os.listdir(folder))))), **found}
    return found


def site_folders(python: str) -> list[str]:
    """Return the folders in which packages are installed for the Python at this path."""
    prefix, version = os.path.dirname(os.path.dirname(python)), os.path.basename(os.path.realpath(python))
    if not re.fullmatch(r"python3\.\d+t?", version):
        with suppress(OSError):
            version = max((one for one in os.listdir(f"{prefix}/lib") if one.startswith("python3.")), default="")
    folders = [f"{prefix}/lib/{version}/site-packages", f"{prefix}/lib64/{version}/site-packages"]
    if os.path.exists(f"{prefix}/pyvenv.cfg"):
        return folders
    debian = [f"{prefix}/local/lib/{version}/dist-packages", f"{prefix}/lib/python3/dist-packages"]
    return [os.path.expanduser(f"~/.local/lib/{version}/site-packages"), *folders, *debian]


def of_python(python: str) -> dict[str, str]:
    """Return the packages of the Python at this path and its own version, less the tools that no run uses."""
    if not os.path.exists(python):
        return {}
    folders = site_folders(python)
    found = {**packages_in(folders), "python": os.path.basename(os.path.dirname(folders[0]))[len("python") :]}
    return {package: version for package, version in found.items() if package not in ("htsweep", "pip")}


def of_a_run(variables: Mapping[str, str], work: str) -> dict[str, str]:
    """Return the packages that `python` finds with these variables, besides those of the project in `work`."""
    pythons = (f"{folder}/python" for folder in variables.get("PATH", "").split(os.pathsep))
    python = next(filter(os.path.isfile, pythons), "")
    given = [folder for folder in variables.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(folder)]
    return packages_in([*(one for one in given if not one.startswith(work)), *(site_folders(python) if python else ())])
