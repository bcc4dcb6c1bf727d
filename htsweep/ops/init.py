"""Writing a new project."""

from __future__ import annotations

import shutil
from pathlib import Path

from htsweep import assets

IGNORED = ("/results/", "/staging/", ".venv/", "__pycache__/", "/condor/job_packages.[leo]*")


def init(folder: str | Path = ".") -> tuple[list[str], list[str]]:
    """Copy the example project into a folder. Returns the files written, and those kept because they were there."""
    root = Path(folder)
    for name in ("commands", "results", "staging"):
        (root / name).mkdir(parents=True, exist_ok=True)
    written: list[str] = []
    kept: list[str] = []
    # The example's generator would overwrite commands/train.txt, so a project with its own work does not get it.
    under_way = (root / "train.py").exists() or any(root.glob("commands/*.txt"))
    for name in (name for name in assets.project_files() if not (under_way and name in assets.EXAMPLE)):
        target = root / name
        (kept if target.exists() else written).append(name)
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(assets.shipped() / name, target)
            if name.endswith(".sh"):
                target.chmod(0o755)
    ignore = root / ".gitignore"
    present = ignore.read_bytes() if ignore.exists() else b""
    if missing := [line for line in IGNORED if line.encode() not in present.splitlines()]:
        with ignore.open("a") as stream:
            stream.write("\n" * (present[-1:] not in (b"", b"\n")) + "\n".join(missing) + "\n")
    return written, kept
