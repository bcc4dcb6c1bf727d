"""The job's machine: its name, hardware, memory and free ports, and what the scheduler can see of the job."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import RUN_STARTED_PREFIX
from . import report_channel

OWN_CGROUPS, CGROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"
_MEMORY_EVENTS = {"memory": "memory.oom_control", "": "memory.events"}  # by controller: cgroups version 1, and 2
LOOPBACK = "127.0.0.1"


def _read_machine_ad(name: str) -> str:
    with suppress(OSError), open(os.environ.get("_CONDOR_MACHINE_AD", "")) as ad:
        for line in ad:
            if line.startswith(name + " = "):
                return line.partition(" = ")[2].strip().strip('"')
    return ""


def machine_name() -> str:
    """Return the scheduler's name for this machine, which is the name that requirements use."""
    return _read_machine_ad("Machine") or os.environ.get("HTSWEEP_MACHINE") or os.uname().nodename


def cpu_model() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as stream:
        for line in stream:
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return os.uname().machine


def gpu_model() -> str:
    """Return the name of the job's GPUs, or nothing if neither the driver nor the scheduler gives one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
        rows = [line.split(", ", 2) for line in subprocess.check_output(query, text=True, timeout=20).splitlines()]
        own = [row for row in rows if visible and len(row) > 1 and (row[0] == visible or row[1].startswith(visible))]
        if rows:
            return (own or rows)[0][-1].strip()
    return _read_machine_ad("GPUs_DeviceName") or _read_machine_ad("CUDADeviceName")


def pool_platform() -> dict[str, str]:
    """Return the pool's names for this machine's architecture and system. Outside a pool the system is empty."""
    arch = _read_machine_ad("Arch") or os.uname().machine
    return {"pool_arch": arch, "pool_system": _read_machine_ad("OpSysMajorVer")}


def node_rank() -> int:
    """Return this node's number in a job on several nodes. Only node 0 returns files."""
    return int(os.environ.get("HTSWEEP_NODE") or os.environ.get("_CONDOR_PROCNO") or 0)


def slot_memory() -> float:
    """Return the slot's memory in bytes, or infinity if it is not known."""
    megabytes = _read_machine_ad("Memory") or os.environ.get("HTSWEEP_MEMORY_MB", "")
    return int(megabytes) * 1024**2 if megabytes.isdigit() else float("inf")


def count_memory_kills() -> int:
    """Return how many processes of this Slurm step the kernel has killed for lack of memory."""
    with suppress(OSError), open(OWN_CGROUPS) as stream:
        for line in stream:
            _, controller, path = line.rstrip("\n").split(":", 2)
            # Where Slurm makes no cgroups, the worker shares one with other users' jobs.
            if controller not in _MEMORY_EVENTS or "/step_" not in path:
                continue
            with suppress(OSError), open(f"{CGROUPS}/{controller}{path}/{_MEMORY_EVENTS[controller]}") as events:
                return sum(int(event.split()[1]) for event in events if event.startswith("oom_kill "))
    return 0


def log_run_start(run: int) -> None:
    """Write the current run's number to the job's event log, because a job that is killed returns no files."""
    with suppress(OSError, ValueError), report_channel.connect_chirp() as client:
        client.request(f"ulog {RUN_STARTED_PREFIX}{run}")


@contextmanager
def expose_logs(logs: tuple[str, str]) -> Iterator[None]:
    """Link the run's logs to the names of the job's own streams, the only files that condor_tail shows."""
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


def bind_address(host: str) -> str:
    """Return the address to bind in order to be reached as `host`: loopback, if that is enough."""
    if host == "localhost":
        return LOOPBACK
    return host if host.startswith("127.") else "0.0.0.0"


def find_free_port(host: str = LOOPBACK) -> int:
    import socket

    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]
