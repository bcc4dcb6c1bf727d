"""What the scheduler tells a job of its place, and what a job can show the scheduler while it runs."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress

from . import RUN_BEGAN, chirp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def _attribute(name: str) -> str:
    with suppress(OSError), open(os.environ.get("_CONDOR_MACHINE_AD", "")) as ad:
        for line in ad:
            if line.startswith(name + " = "):
                return line.partition(" = ")[2].strip().strip('"')
    return ""


def machine() -> str:
    """The scheduler's name for this machine, which is the one that requirements use."""
    return _attribute("Machine") or os.uname().nodename


def platform() -> dict[str, str]:
    """Outside a pool, its name for the system is not known."""
    return {"pool_arch": _attribute("Arch") or os.uname().machine, "pool_system": _attribute("OpSysMajorVer")}


def rank() -> int:
    """Which of its job's machines this is. Only 0 sends files home."""
    return int(os.environ.get("HTSWEEP_NODE") or os.environ.get("_CONDOR_PROCNO") or 0)


def memory() -> float:
    """In bytes."""
    megabytes = _attribute("Memory")
    return int(megabytes) * 1024**2 if megabytes.isdigit() else float("inf")


def announce(run: int) -> None:
    """A job that is killed returns no files, so this line in its event log says which run was under way."""
    with suppress(OSError, ValueError), chirp.connected() as line:
        line.ask(f"ulog {RUN_BEGAN}{run}")


@contextmanager
def tailable(logs: tuple[str, str]) -> Iterator[None]:
    """condor_tail shows only the job's own streams, so the run's logs borrow their names for a while."""
    names = [(name, log) for name, log in zip(("_condor_stdout", "_condor_stderr"), logs) if os.path.isfile(name)]
    for name, log in names:
        os.rename(name, name + ".own")
        with suppress(OSError):
            os.link(log, name)
    try:
        yield
    finally:
        for name, _ in names:
            os.replace(name + ".own", name)
