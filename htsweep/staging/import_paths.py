"""The PYTHONPATH that makes jobs import the project's packages from the snapshot, even after `pip install -e`."""

from __future__ import annotations

import json
import os
import re
import site
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from urllib.parse import unquote, urlsplit

from htsweep.util.files import read_text

PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def _site_folders() -> list[Path]:
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in (*site.getsitepackages(), *user_site)]


def _editable_roots() -> Iterator[str]:
    """Yield the folders that editable installs import from, read from .pth files and setuptools finders."""
    for folder in _site_folders():
        for path in sorted(folder.glob("*.pth")):
            with suppress(OSError):
                yield from (line.strip() for line in path.read_text(errors="replace").splitlines() if line[:1] == "/")
        for path in sorted(folder.glob("__editable__*_finder.py")):
            yield from _mapped_roots(path.read_text(errors="replace"))


def _mapped_roots(finder: str) -> Iterator[str]:
    """Yield the parent folders of the packages listed in the source of a setuptools finder."""
    for mapping in re.findall(r"^MAPPING\b.*", finder, re.M):
        for name, path in re.findall(r"'([\w.]+)': '([^']+)'", mapping):
            suffix = "/" + name.replace(".", "/")
            if path.endswith(suffix):
                yield path.removesuffix(suffix)


def _has_src_layout(names: Collection[str]) -> bool:
    """Return whether src/ belongs on PYTHONPATH.

    It does not if src/ is itself a package. Without packaging files, it also does not if one of its modules, such as
    `datasets`, would hide an installed one. Such projects import `src.NAME`.
    """
    if "src" not in names or "src/__init__.py" in names:
        return False
    if any(name in names for name in PACKAGING_FILES):
        return True
    modules = {name.split("/")[1].removesuffix(".py") for name in names if re.fullmatch(r"src/.*\.py", name)}
    search_path = [os.path.dirname(os.__file__), *map(str, _site_folders())]
    has_package = any(f"src/{name}/__init__.py" in names for name in modules)
    return has_package and not any(PathFinder.find_spec(name, search_path) for name in modules)


def pythonpath_folders(root: Path, names: Collection[str]) -> tuple[str, ...]:
    """Return the folders to add to a job's PYTHONPATH after the snapshot's root. `names` are the snapshot's paths."""
    installed = [_relative_real_path(root, folder) for folder in _editable_roots()]
    paths = [folder for folder in installed if folder in names]
    if _has_src_layout(names):
        paths.append("src")
    return tuple(dict.fromkeys(paths))


def workspace_folders(folder: Path, names: Collection[str]) -> list[str]:
    """Return the folders of a uv workspace's members. Otherwise jobs would import the copies inside the image."""
    lock = read_text(folder / "uv.lock") if (folder / "uv.lock").is_file() else ""
    members = re.findall(r'^source = \{ editable = "([^"]+)"', lock, re.M)
    return [f"{member}/src" if f"{member}/src" in names else member for member in members if member in names]


def _relative_real_path(root: Path, path: str) -> str:
    return os.path.relpath(os.path.realpath(path), os.path.realpath(root))


def _editable_packages() -> dict[str, str]:
    """Return the source folder of each editable package, by name."""
    source_folders = {}
    for folder in _site_folders():
        for path in folder.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, KeyError):
                origin = json.loads(path.read_bytes())
                if origin["dir_info"]["editable"]:
                    source_folders[path.parent.name.partition("-")[0]] = unquote(urlsplit(origin["url"]).path)
        for path in folder.glob("*.egg-link"):
            source_folders[path.stem] = path.read_text(errors="replace").partition("\n")[0]
    return source_folders


def external_editable_packages(root: Path, names: Collection[str]) -> list[str]:
    """Return this Python's editable packages that are not in the snapshot, each as "name (folder)"."""
    external = []
    for name, path in sorted(_editable_packages().items()):
        folder = _relative_real_path(root, path)
        is_in_snapshot = name == "htsweep" or folder == "." or folder in names
        if not is_in_snapshot:
            external.append(f"{name} ({path})")
    return external
