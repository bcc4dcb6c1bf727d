"""List a Python's packages from the names in its folders, without starting it."""

from __future__ import annotations

import os
import re
import sys
import zlib
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import WORK_DIR

if TYPE_CHECKING:
    from ..spec import InstalledPackages


def parse_metadata_name(name: str) -> tuple[str, str] | None:
    """Return the package and the version of a name such as numpy-2.1.0.dist-info."""
    if not name.endswith((".dist-info", ".egg-info")) or "-" not in name.rpartition(".")[0]:
        return None
    package, version, *_ = name.rpartition(".")[0].split("-")
    return re.sub(r"[_.]+", "-", package).lower(), version


def list_packages(folders: Iterable[str]) -> dict[str, str]:
    """Return each package's version. The first folder that has a package counts."""
    versions: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            versions = {**_folder_packages(folder), **versions}
    return versions


def _folder_packages(folder: str) -> dict[str, str]:
    """Return one folder's packages. `pip install --target --upgrade` leaves old versions; the newest counts."""
    names = sorted(os.listdir(folder))
    named = {name: package for name, package in zip(names, map(parse_metadata_name, names)) if package}
    if len(dict(named.values())) == len(named):
        return dict(named.values())
    return dict(named[name] for name in sorted(named, key=lambda name: os.lstat(f"{folder}/{name}").st_mtime))


def _site_folders(python: str) -> list[str]:
    prefix, version = os.path.dirname(os.path.dirname(python)), os.path.basename(os.path.realpath(python))
    if not re.fullmatch(r"python3\.\d+t?", version):
        with suppress(OSError):
            version = max((name for name in os.listdir(f"{prefix}/lib") if name.startswith("python3.")), default="")
    folders = [f"{prefix}/lib/{version}/site-packages", f"{prefix}/lib64/{version}/site-packages"]
    if os.path.exists(f"{prefix}/pyvenv.cfg"):
        return folders
    debian = [f"{prefix}/local/lib/{version}/dist-packages", f"{prefix}/lib/python3/dist-packages"]
    return [os.path.expanduser(f"~/.local/lib/{version}/site-packages"), *folders, *debian]


def python_packages(python: str) -> dict[str, str]:
    """Return the packages and the version of the Python at this path, except for tools that no run uses."""
    if not os.path.exists(python):
        return {}
    folders = _site_folders(python)
    packages = {**list_packages(folders), "python": os.path.basename(os.path.dirname(folders[0]))[len("python") :]}
    return _without_tools(packages)


def _without_tools(packages: Mapping[str, str]) -> dict[str, str]:
    return {package: version for package, version in packages.items() if package not in ("htsweep", "pip")}


def packages_for_run(
    variables: Mapping[str, str], program: str, cwd: str, sandbox: str, submit_python: str
) -> InstalledPackages:
    """Return the packages that a command will find. `submit_python` is htsweep's Python, if no environment is staged.

    External packages lie outside the job, in folders that the user chose. A machine's other packages differ from one
    machine to the next, so they are only listed.
    """
    python = _find_python(variables, program, cwd)
    sandbox_prefix, pythonpath = sandbox + os.sep, _pythonpath(variables)
    site = _site_folders(python) if python else []
    site = [folder for folder in site if not (variables.get("PYTHONNOUSERSITE") and "/.local/lib/python" in folder)]
    searched = (folder for folder in (*pythonpath, *site) if not folder.startswith(sandbox_prefix + WORK_DIR))
    by_folder = {folder: list_packages([folder]) for folder in searched}
    chosen = set(pythonpath) - set(_pythonpath(os.environ))
    bin_folder = os.path.dirname(python)
    if bin_folder == os.path.dirname(submit_python) or bin_folder != os.path.dirname(sys.executable):
        chosen.update(site)
    outside = (path for path in by_folder if not path.startswith((sandbox_prefix, "/usr/")))
    folders = [path for path in outside if by_folder[path] and path in chosen]
    external = _without_tools(ChainMap(*(by_folder[folder] for folder in folders)))
    others = {name: version for name, version in ChainMap(*by_folder.values()).items() if external.get(name) != version}
    if not external:
        return {"packages": others}
    checksum = f"{zlib.crc32(repr(sorted(external.items())).encode()):08x}"
    return {"packages": others, "external": os.pathsep.join([checksum, *folders]), "external_packages": external}


def _find_python(variables: Mapping[str, str], program: str, cwd: str) -> str:
    """Return the path of the command's program if that is a Python, and else of `python`."""
    name = program if re.fullmatch(r"(.*/)?python[\d.]*t?", program) else "python"
    folders = [""] if "/" in name else variables.get("PATH", "").split(os.pathsep)
    paths = (os.path.normpath(os.path.join(cwd, folder, name)) for folder in folders)
    return next(filter(os.path.isfile, paths), "")


def _pythonpath(variables: Mapping[str, str]) -> list[str]:
    return [folder for folder in variables.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(folder)]
