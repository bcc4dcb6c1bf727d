"""The site's own command-line tools. They always match its scheduler, which pip's bindings need not."""

from __future__ import annotations

from pathlib import Path

from htsweep.backends import programs
from htsweep.errors import SchedulerError

ELSEWHERE = "log in to the access point, or use --backend local"


def call(argv: list[str], timeout: float, *, cwd: Path | None = None, owning: Path | None = None) -> str:
    status, out, err = programs.run(argv, timeout, ELSEWHERE, cwd=cwd, owning=owning)
    if status:
        words = " ".join((err.strip() or out).split("Extra Info:")[0].split())
        hint = "`htsweep doctor` checks the scheduler and your set-up"
        if "Parse error" in words:
            hint = """check the keys under `submit`; a ClassAd string needs quotes of its own: '"my lab"'"""
        raise SchedulerError(f"{argv[0]} failed: {words}", hint)
    return out
