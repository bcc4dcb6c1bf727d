"""Calls to the site's HTCondor commands. Unlike the Python bindings from pip, they always match its scheduler."""

from __future__ import annotations

from pathlib import Path

from htsweep.backends import run_tool
from htsweep.model.errors import SchedulerError

MISSING_HINT = "log in to the access point, or use --backend local"


def call(argv: list[str], timeout: float, *, cwd: Path | None = None, lease_folder: Path | None = None) -> str:
    """Run an HTCondor command and return its stdout. Raise SchedulerError if it fails."""
    status, out, err = run_tool.run(argv, timeout, MISSING_HINT, cwd=cwd, lease_folder=lease_folder)
    if status:
        message = " ".join((err.strip() or out).split("Extra Info:")[0].split())
        hint = "`htsweep doctor` checks the scheduler and your set-up"
        if "Parse error" in message:
            hint = """check the keys under `submit`; a ClassAd string needs quotes of its own: '"my lab"'"""
        raise SchedulerError(f"{argv[0]} failed: {message}", hint)
    return out
