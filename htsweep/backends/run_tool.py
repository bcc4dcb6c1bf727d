"""Running a scheduler's command-line tool, with a timeout."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from htsweep.model.errors import SchedulerError, SchedulerNoAnswer
from htsweep.store import lease


def run(
    argv: list[str],
    timeout: float | None,
    missing_hint: str,
    *,
    cwd: Path | None = None,
    lease_folder: Path | None = None,
    env: dict[str, str] | None = None,
) -> tuple[int, str, str]:
    """Run a tool and return its exit status, stdout and stderr.

    With `lease_folder`, the tool starts only after it is recorded as a holder of that folder's lease. If this process
    is then killed, the next command waits for the tool instead of submitting the same jobs again.
    """
    if not shutil.which(argv[0]):
        raise SchedulerError(f"{argv[0]} is not on PATH", missing_hint)
    gate = ["sh", "-c", 'read -r go && exec "$@"', "sh"] if lease_folder else []
    pipe = subprocess.PIPE
    with subprocess.Popen(gate + argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        try:
            if lease_folder:
                lease.acquire(lease_folder, process.pid)
            out, err = process.communicate(b"go\n" if lease_folder else b"", timeout)
        except subprocess.TimeoutExpired:
            problem = f"{argv[0]} had no answer after {timeout:g} s"
            raise SchedulerNoAnswer(problem, "try again in a few minutes") from None
        finally:
            process.kill()
    return process.returncode, out.decode(errors="replace"), err.decode(errors="replace")
