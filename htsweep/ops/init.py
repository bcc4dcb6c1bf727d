"""Creating a new project."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from htsweep import backends
from htsweep.config.project import SETTINGS_FILE
from htsweep.config.settings import EnvironmentSettings
from htsweep.engine.files import restore_bundle
from htsweep.staging import recipes
from htsweep.util import shipped_files

GITIGNORE_LINES = ("/results/", "/staging/", ".venv/", "__pycache__/", "/condor/job_packages.[leo]*")


def init(folder: str, example: bool) -> tuple[list[str], list[str]]:
    """Make a folder a project. Return the files that were written, and those that already existed and were kept.

    The RL example is written only into an empty folder, or with `example`. Hidden files, such as .git, do not count.
    """
    root = Path(folder)
    example = example or not any(root.glob("[!.]*"))
    for name in ("commands", "experiments", *(("results", "staging") if example else ())):
        (root / name).mkdir(parents=True, exist_ok=True)
    names = shipped_files.project_files() if example else list(shipped_files.ESSENTIAL_FILES)
    # The example's requirements.txt must not take the place of a project's own environment.
    if set(recipes.find_sources(root, EnvironmentSettings())) - {"requirements.txt"}:
        names = [name for name in names if name != "requirements.txt"]
    kept = [name for name in names if (root / name).exists()]
    written = [name for name in names if name not in kept]
    for name in written:
        _copy_shipped_file(name, root / name)
    if SETTINGS_FILE in written and "train.py" not in written:
        text = (root / SETTINGS_FILE).read_text()
        (root / SETTINGS_FILE).write_text(re.sub(r"(?m)^seed_args:.*\n+", "", text))  # only the example needs it
    _extend_gitignore(root / ".gitignore")
    if SETTINGS_FILE in written and (backend := backends.installed_alternative()):
        with (root / SETTINGS_FILE).open("a") as settings:
            settings.write(f"\nbackend: {backend}\n")
    return written, kept


def init_from_bundle(bundle: str, folder: str) -> tuple[str, int]:
    """Restore a bundle as a project in a new or empty folder. Return the sweep's name and a run number to try."""
    return restore_bundle.restore(bundle, Path(folder))


def _copy_shipped_file(name: str, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(shipped_files.root_folder() / name, target)
    if name.endswith(".sh"):
        target.chmod(0o755)


def _extend_gitignore(path: Path) -> None:
    present = path.read_bytes() if path.exists() else b""
    missing = [line for line in GITIGNORE_LINES if line.encode() not in present.splitlines()]
    if not missing:
        return
    with path.open("a") as stream:
        if present and not present.endswith(b"\n"):
            stream.write("\n")
        stream.writelines(line + "\n" for line in missing)
