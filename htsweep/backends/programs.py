"""Running a scheduler's own command-line tool."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from htsweep.errors import NoAnswer, SchedulerError
from htsweep.store import owner


def run(
    argv: list[str],
    timeout: float | None,
    if_absent: str,
    *,
    cwd: Path | None = None,
    owning: Path | None = None,
    env: dict[str, str] | None = None,
) -> tuple[int, str, str]:
    """The tool's exit status, stdout and stderr.

    With `owning`, the tool starts only once it is on record as an owner of that folder. Were we then killed, the next
    command would wait for the tool instead of sending the same jobs a second time.
    """
    if not shutil.which(argv[0]):
        raise SchedulerError(f"{argv[0]} is not on PATH", if_absent)
    gate = ["sh", "-c", 'read -r go && exec "$@"', "sh"] if owning else []
    pipe = subprocess.PIPE
    with subprocess.Popen(gate + argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            if owning:
                owner.claim(owning, process.pid)
            out, err = process.communicate(b"go\n" if owning else b"", timeout)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{argv[0]} had no answer after {timeout:g} s", "try again in a few minutes") from None
        finally:
            process.kill()
    return process.returncode, out.decode(errors="replace"), err.decode(errors="replace")
