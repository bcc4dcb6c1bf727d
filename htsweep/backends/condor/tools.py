"""The site's own command-line tools. They always match its scheduler, which pip's bindings need not."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from htsweep.errors import NoAnswer, SchedulerError
from htsweep.store import owner


def call(argv: list[str], timeout: float, *, cwd: Path | None = None, owning: Path | None = None) -> str:
    """Run a tool and return what it printed.

    With `owning`, the tool starts only once it is on record as an owner of that batch folder. Were we then killed,
    the next command would wait for the tool instead of sending the batch a second time.
    """
    tool = argv[0]
    if not shutil.which(tool):
        raise SchedulerError(f"{tool} is not on PATH", "log in to the access point, or use --backend local")
    gate = ["sh", "-c", 'read -r go && exec "$@"', "sh"] if owning else []
    pipe = subprocess.PIPE
    with subprocess.Popen(gate + argv, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            if owning:
                owner.claim(owning, process.pid)
            out, err = process.communicate(b"go\n" if owning else b"", timeout)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{tool} had no answer after {timeout:g} s", "try again in a few minutes") from None
        finally:
            process.kill()
    if process.returncode:
        words = " ".join((err.strip() or out).decode(errors="replace").split("Extra Info:")[0].split())
        hint = "`htsweep doctor` checks the scheduler and your set-up"
        if "Parse error" in words:
            hint = """check the keys under `submit`; a ClassAd string needs quotes of its own: '"my lab"'"""
        raise SchedulerError(f"{tool} failed: {words}", hint)
    return out.decode(errors="replace")
