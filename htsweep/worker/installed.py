"""The packages that a Python has, known from the names in its folders, so that it need not be started."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from .spec import External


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


def of_python(python: str, pythonpath: Iterable[str] = ()) -> dict[str, str]:
    """Return the packages of the Python at this path and its own version, less the tools that no run uses."""
    found = {}
    if os.path.exists(python):
        folders = site_folders(python)
        found = {**packages_in(folders), "python": os.path.basename(os.path.dirname(folders[0]))[len("python") :]}
    found.update(packages_in(pythonpath))
    return {package: version for package, version in found.items() if package not in ("htsweep", "pip")}


def _python_of(variables: Mapping[str, str], program: str) -> str:
    """Return the path of the command's program if that is a Python, and else of `python`."""
    name = program if re.fullmatch(r"(.*/)?python[\d.]*t?", program) else "python"
    paths = (os.path.join(folder, name) for folder in variables.get("PATH", "").split(os.pathsep))
    return next(filter(os.path.isfile, paths), "")


def _pythonpath(variables: Mapping[str, str]) -> list[str]:
    return [folder for folder in variables.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(folder)]


def of_a_run(variables: Mapping[str, str], program: str, work: str) -> dict[str, str]:
    """Return the packages that a command finds with these variables, besides those of the project in `work`."""
    python, given = _python_of(variables, program), _pythonpath(variables)
    return packages_in([*(one for one in given if not one.startswith(work)), *(site_folders(python) if python else ())])


def external(variables: Mapping[str, str], program: str, sandbox: str) -> External | None:
    """Return the packages that a command gets from outside its job, as when `setup` activates an environment.

    The job's own Python and the machine's PYTHONPATH do not count: the user did not choose them for this run.
    """
    python, inside = _python_of(variables, program), sandbox + os.sep
    if python.startswith(inside) or os.path.dirname(python) == os.path.dirname(sys.executable):
        python = ""
    added = (one for one in _pythonpath(variables) if not one.startswith(inside) and one not in _pythonpath(os.environ))
    pythonpath = [folder for folder in added if packages_in([folder])]
    packages = of_python(python, pythonpath)
    return {"python": python, "pythonpath": pythonpath, "packages": packages} if packages else None
