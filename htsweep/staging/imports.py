"""Making jobs import the project's packages from the snapshot, also where `pip install -e` points at the live files."""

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

from htsweep.files import read_text

PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")


def _site_folders() -> list[Path]:
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in (*site.getsitepackages(), *own)]


def _installed_roots() -> Iterator[str]:
    """The folders that editable installs import from: a .pth file lists them, or setuptools' finder maps to them."""
    for folder in _site_folders():
        for path in sorted(folder.glob("*.pth")):
            with suppress(OSError):
                yield from (line.strip() for line in path.read_text(errors="replace").splitlines() if line[:1] == "/")
        for path in sorted(folder.glob("__editable__*_finder.py")):
            yield from _mapped_roots(path.read_text(errors="replace"))


def _mapped_roots(finder: str) -> Iterator[str]:
    """The folders that hold the packages which the source of a finder maps to."""
    for mapping in re.findall(r"^MAPPING\b.*", finder, re.M):
        for name, place in re.findall(r"'([\w.]+)': '([^']+)'", mapping):
            inner = "/" + name.replace(".", "/")
            if place.endswith(inner):
                yield place.removesuffix(inner)


def _has_src_layout(names: Collection[str]) -> bool:
    """A src/ that is a package itself, or an undeclared one with a `datasets` of its own, is imported as `src.NAME`."""
    if "src" not in names or "src/__init__.py" in names:
        return False
    if any(name in names for name in PACKAGING):
        return True
    inside = {name.split("/")[1].removesuffix(".py") for name in names if re.fullmatch(r"src/.*\.py", name)}
    elsewhere = [os.path.dirname(os.__file__), *map(str, _site_folders())]
    packaged = any(f"src/{name}/__init__.py" in names for name in inside)
    return packaged and not any(PathFinder.find_spec(name, elsewhere) for name in inside)


def folders(root: Path, names: Collection[str]) -> tuple[str, ...]:
    """The folders of a snapshot with these names that go on a job's PYTHONPATH, after its top."""
    installed = [_seen_from(root, folder) for folder in _installed_roots()]
    found = [folder for folder in installed if folder in names]
    if _has_src_layout(names):
        found.append("src")
    return tuple(dict.fromkeys(found))


def workspace(folder: Path, names: Collection[str]) -> list[str]:
    """The folders of a uv workspace's members, which an image would else import from its own commit."""
    lock = read_text(folder / "uv.lock") if (folder / "uv.lock").is_file() else ""
    members = re.findall(r'^source = \{ editable = "([^"]+)"', lock, re.M)
    return [f"{member}/src" if f"{member}/src" in names else member for member in members if member in names]


def _seen_from(root: Path, place: str) -> str:
    return os.path.relpath(os.path.realpath(place), os.path.realpath(root))


def _editable_packages() -> dict[str, str]:
    """The folder that each was installed from."""
    places = {}
    for folder in _site_folders():
        for path in folder.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, KeyError):
                origin = json.loads(path.read_bytes())
                if origin["dir_info"]["editable"]:
                    places[path.parent.name.partition("-")[0]] = unquote(urlsplit(origin["url"]).path)
        for path in folder.glob("*.egg-link"):
            places[path.stem] = path.read_text(errors="replace").partition("\n")[0]
    return places


def live_packages(root: Path, names: Collection[str]) -> list[str]:
    """This Python's editable packages of which the snapshot has no copy."""
    live = []
    for name, place in sorted(_editable_packages().items()):
        folder = _seen_from(root, place)
        copied = name == "htsweep" or folder == "." or folder in names
        if not copied:
            live.append(f"{name} ({place})")
    return live
