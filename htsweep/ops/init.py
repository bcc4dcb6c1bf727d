"""Writing a new project."""

from __future__ import annotations

import shutil
from pathlib import Path

from htsweep import assets, backends
from htsweep.config.project import SETTINGS_FILE
from htsweep.config.settings import Environment
from htsweep.staging import recipes

IGNORED = ("/results/", "/staging/", ".venv/", "__pycache__/", "/condor/job_packages.[leo]*")


def init(folder: str | Path = ".") -> tuple[list[str], list[str]]:
    """Copy the example project into a folder. Returns the files written, and those kept because they were there."""
    root = Path(folder)
    for name in ("commands", "experiments", "results", "staging"):
        (root / name).mkdir(parents=True, exist_ok=True)
    written: list[str] = []
    kept: list[str] = []
    # The example's generator would overwrite commands/train.txt, so a project with its own work does not get it.
    under_way = (root / "train.py").exists() or any(root.glob("commands/*.txt"))
    # Nor may the example's requirements.txt take the place of a project's own environment.
    described = set(recipes.sources(root, Environment())) - {"requirements.txt"}
    for name in assets.project_files():
        if (under_way and name in assets.EXAMPLE) or (name == "requirements.txt" and described):
            continue
        if (root / name).exists():
            kept.append(name)
        else:
            _copy(name, root / name)
            written.append(name)
    _extend_gitignore(root / ".gitignore")
    if SETTINGS_FILE in written and (other := backends.passed_over()):
        with (root / SETTINGS_FILE).open("a") as settings:
            settings.write(f"\nbackend: {other}\n")
    return written, kept


def _copy(name: str, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(assets.shipped() / name, target)
    if name.endswith(".sh"):
        target.chmod(0o755)


def _extend_gitignore(path: Path) -> None:
    present = path.read_bytes() if path.exists() else b""
    missing = [line for line in IGNORED if line.encode() not in present.splitlines()]
    if not missing:
        return
    with path.open("a") as stream:
        if present and not present.endswith(b"\n"):
            stream.write("\n")
        stream.writelines(line + "\n" for line in missing)
