"""This machine's processes, read from /proc on Linux, and from `ps` on macOS, which has no /proc."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

# Fields of /proc/PID/stat, counted from the one after the name
_STATE, _PARENT, _GROUP, _SESSION, _USER_TICKS, _SYSTEM_TICKS, _STARTED, _PAGES = 0, 1, 2, 3, 11, 12, 19, 21
_PS_COLUMNS = ("pid", "ppid", "pgid", "state", "time", "etime", "rss", "ucomm")


class Process(NamedTuple):
    """A running process."""

    name: str
    parent: int
    group: int
    session: int
    waits_for_disk: bool
    cpu_seconds: float
    age: float  # in seconds; `ps` rounds it down
    memory: int  # in bytes


def has_proc() -> bool:
    return os.path.isdir("/proc/self")


def list_processes(pids: Iterable[int] | None = None) -> dict[int, Process]:
    """Return the running processes by pid: all of them, or those among `pids`. A zombie is not running."""
    if not has_proc():
        return _list_with_ps(["-A"] if pids is None else ["-p", ",".join(map(str, pids))])
    ticks, page_size = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    uptime, table = time.clock_gettime(time.CLOCK_BOOTTIME), {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if pids is None else pids:
        head, _, rest = _read_proc(pid, "stat").rpartition(b")")
        fields = rest.split()
        if fields and fields[_STATE] != b"Z":
            table[pid] = Process(
                name=head.partition(b"(")[2].decode(errors="replace"),
                parent=int(fields[_PARENT]),
                group=int(fields[_GROUP]),
                session=int(fields[_SESSION]),
                waits_for_disk=fields[_STATE] == b"D",
                cpu_seconds=(int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])) / ticks,
                age=uptime - int(fields[_STARTED]) / ticks,
                memory=int(fields[_PAGES]) * page_size,
            )
    return table


def read_environment(pid: int, process: Process) -> bytes:
    """Return text that holds a process's variables. `ps` is slow, so it is asked only about orphans."""
    if has_proc():
        return _read_proc(pid, "environ")
    return _run_ps("eww", "-o", "command=", "-p", str(pid)) if process.parent in (1, os.getpid()) else b""


def read_io_counters(pid: int) -> bytes:
    """Return text that changes whenever a process reads or writes a file. Without /proc it is empty."""
    return _read_proc(pid, "io")


def handles_sigterm(pid: int) -> bool:
    """Return whether a process has a handler for SIGTERM. Without /proc, the answer is no."""
    caught = _read_proc(pid, "status").partition(b"\nSigCgt:")[2].split()
    return bool(caught and int(caught[0], 16) >> (signal.SIGTERM - 1) & 1)


def exists(pid: int) -> bool:
    """Return whether this user has a process with this pid or, for a negative number, such a process group."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _read_proc(pid: int, file: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{file}", "rb") as stream:
            return stream.read()
    except OSError:
        return b""


def _run_ps(*arguments: str) -> bytes:
    try:
        env = {**os.environ, "LC_ALL": "C"}
        return subprocess.run(["ps", *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=env).stdout
    except OSError:
        return b""


def _list_with_ps(selection: list[str]) -> dict[int, Process]:
    table = {}
    for line in _run_ps("-ww", *selection, *(f"-o{column}=" for column in _PS_COLUMNS)).splitlines():
        with suppress(OSError, ValueError):  # the process has ended
            pid, parent, group, state, cpu_time, age, kilobytes, name = line.decode(errors="replace").split(None, 7)
            if state[0] != "Z":
                table[int(pid)] = Process(
                    name=name.strip(),
                    parent=int(parent),
                    group=int(group),
                    session=os.getsid(int(pid)),  # the `ps` of macOS does not show it
                    waits_for_disk=state[0] in "DU",
                    cpu_seconds=_parse_seconds(cpu_time),
                    age=_parse_seconds(age),
                    memory=int(kilobytes) * 1024,
                )
    return table


def _parse_seconds(text: str) -> float:
    """Parse a time of `ps`: [[DAYS-]HOURS:]MINUTES:SECONDS."""
    parts = reversed(text.replace("-", ":").split(":"))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400)))
