"""A lease on a batch's folder, by which other commands can tell a slow `submit` from a killed one."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from htsweep.store import records
from htsweep.util.files import write_text
from htsweep.util.whoami import host

_FILE = "owner.json"
EXPIRY_SECONDS = 900  # seconds without renewal after which a lease expires, if its processes are on another host


@dataclass
class LeaseHolder:
    """The processes that hold a lease."""

    host: str
    processes: list[tuple[int, Optional[str]]]  # process ID and start time


def _start_time(pid: int) -> str | None:
    """Return a process's start time, which tells it from a later one with the same ID, or None if it has ended."""
    try:
        if not os.path.isdir("/proc/self"):
            os.kill(pid, 0)
            return ""
        stat_fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if stat_fields[0] == "Z" else stat_fields[19]


def acquire(folder: Path, *helper_pids: int) -> None:
    """Take the lease on a folder, for this process and for the helper processes with the given IDs."""
    holder = LeaseHolder(host(), [(pid, _start_time(pid)) for pid in (os.getpid(), *helper_pids)])
    write_text(folder / _FILE, records.to_json(holder), durable=False)


def renew(folder: Path) -> None:
    os.utime(folder / _FILE)


def release(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)


def wait_for_release(folder: Path, timeout: float = 10) -> None:
    deadline = time.monotonic() + timeout
    while is_held(folder) and time.monotonic() < deadline:
        time.sleep(0.1)


def is_held(folder: Path) -> bool:
    """Return whether a process that is still running holds the lease."""
    path = folder / _FILE
    try:
        renewed = path.stat().st_mtime
    except FileNotFoundError:
        return False
    record = records.read_if_valid(path, LeaseHolder)
    if not record:  # a power cut that damaged the file also ended its processes
        return False
    if record.host != host():
        return time.time() - renewed < EXPIRY_SECONDS
    return any(started is not None and _start_time(pid) == started for pid, started in record.processes)
