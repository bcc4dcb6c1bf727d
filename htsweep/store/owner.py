"""Which processes are working on a batch, so that another command can tell a slow submit from a killed one."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.files import write_text
from htsweep.store import records
from htsweep.whoami import host as host

SILENCE = 900  # seconds after which an owner on another host, whose processes we cannot see, counts as gone


@dataclass
class Owner:
    host: str
    processes: list[tuple[int, Optional[str]]]  # each one's id and birth


def _birth(pid: int) -> str | None:
    """What tells this process from a later one with the same id; None once it has ended."""
    try:
        if not os.path.isdir("/proc/self"):
            os.kill(pid, 0)
            return ""
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields[19]


def claim(folder: Path, *helpers: int) -> None:
    pids = (os.getpid(), *helpers)
    write_text(folder / "owner.json", records.text(Owner(host(), [(pid, _birth(pid)) for pid in pids])), lasting=False)


def renew(folder: Path) -> None:
    os.utime(folder / "owner.json")


def release(folder: Path) -> None:
    (folder / "owner.json").unlink(missing_ok=True)


def await_release(folder: Path, patience: float = 10) -> None:
    deadline = time.monotonic() + patience
    while alive(folder) and time.monotonic() < deadline:
        time.sleep(0.1)


def alive(folder: Path) -> bool:
    path = folder / "owner.json"
    try:
        renewed = path.stat().st_mtime
    except FileNotFoundError:
        return False
    record = records.read_if_whole(path, Owner)
    if not record:  # a power cut that damaged it ended its owner too
        return False
    if record.host != host():
        return time.time() - renewed < SILENCE
    return any(birth is not None and _birth(pid) == birth for pid, birth in record.processes)
